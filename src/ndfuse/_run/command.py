"""`ndfuse run`: starting a program just as `python` would. It imports as little as it can."""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType

from ndfuse._run import frames, importing
from ndfuse._run.instrumenting import instrumented
from ndfuse._run.options import options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any

USAGE = """\
usage: ndfuse run [OPTIONS] SCRIPT [ARGS]
       ndfuse run [OPTIONS] -m MODULE [ARGS]

Run a Python program, and compile the parts of it that turn out to be hot.

options:
  --include PACKAGE     compile this installed package too (repeat it, or use commas)
  --report [FILE.html]  at exit, list the hot lines and say why any was not compiled
  --check               run each region's first executions as Python too, and compare
  --exact               leave to NumPy whatever would be rounded differently
  --force               compile all that is reached, hot or not, which is slow
  -h, --help            show this text
"""

_FLAGS = {"--exact": "is_exact", "--force": "is_forced", "--check": "is_checked"}


class _UsageError(Exception):
    pass


def _parse(arguments: list[str]) -> str | None:
    """Take our options from the front of the arguments. Return where a report should go."""
    report = None
    while arguments and arguments[0].startswith("--"):
        name, has_value, value = arguments.pop(0).partition("=")
        if name == "--":
            break
        if name in _FLAGS and not has_value:
            setattr(options, _FLAGS[name], True)
        elif name == "--report":
            is_next = (
                not has_value and arguments and arguments[0].lower().endswith((".html", ".htm"))
            )
            report = arguments.pop(0) if is_next else value
            if report and not os.path.isdir(os.path.dirname(os.path.abspath(report))):
                raise _UsageError(f"--report: needs a file in a folder that exists, got {report!r}")
        elif name == "--include":
            packages = value if has_value else arguments.pop(0) if arguments else ""
            for package in packages.split(","):
                if not all(x.isidentifier() for x in package.split(".")) or package.endswith(".py"):
                    raise _UsageError(f"--include: needs the name of a package, got {package!r}")
                importing.check_includable("--include", package)
                options.included.add(package)
        else:
            raise _UsageError(f"has no option {name}")
    if arguments in ([], ["-m"]):
        raise _UsageError("needs a script, or -m and a module")
    if arguments[0].startswith("-") and not arguments[0].startswith("-m"):
        raise _UsageError(f"has no option {arguments[0]}; Python's go before `-m ndfuse run`")
    return report


def _new_main() -> ModuleType:
    # The module that is running now must not be cleared.
    _launchers.append(sys.modules["__main__"])
    sys.modules["__main__"] = main = ModuleType("__main__")
    vars(main).update({"__annotations__": {}} if sys.version_info < (3, 14) else {})
    vars(main).update(__builtins__=builtins)
    return main


_launchers: list[ModuleType] = []


def _set_first_path(path: str, *, is_needed: bool = False) -> None:
    if sys.flags.safe_path and not is_needed:
        return
    sys.path[: not sys.flags.safe_path] = [path]
    # A file there would have hidden a standard module, had we not imported that already.
    for file in os.listdir(path) if os.access(path, os.R_OK) and os.path.isdir(path) else ():
        name = file.removesuffix(".py")
        is_module = name != file or os.path.exists(os.path.join(path, file, "__init__.py"))
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if name in sys.stdlib_module_names and spec and spec.has_location and is_module:
            del sys.modules[name]


def _set_arguments(arguments: list[str]) -> None:
    # Python's own options come before `-m ndfuse` or the path of our command.
    before = sys.orig_argv[: max(len(sys.orig_argv) - len(sys.argv), 1)]
    sys.orig_argv = [*before[: len(before) - (before[-1] == "-m")], *arguments]
    if arguments[0].startswith("-m") and arguments[0] != "-m":
        arguments[:1] = "-m", arguments[0][2:]
    sys.argv = ["-m", *arguments[2:]] if arguments[0] == "-m" else arguments


def _is_container(path: str) -> bool:
    """Whether a path names a folder or a zip file, whose `__main__` module is the program."""
    for hook in sys.path_hooks:
        try:
            return hook(path) is not None
        except ImportError:
            continue
    return False


def _make_room() -> None:
    """Let the program recurse as deeply as it could with none of our frames beneath it."""
    frame: FrameType | None = sys._getframe(1)
    # `exec` takes a level of its own before Python 3.12.
    count = int(sys.version_info < (3, 12))
    while frame is not None:
        frame, count = frame.f_back, count + 1
    sys.setrecursionlimit(sys.getrecursionlimit() + count)


def _start(arguments: list[str]) -> None:
    # Python tidies the path only on Windows, and follows its links only elsewhere.
    path = os.getcwd() if arguments[0] in ("", ".") else os.path.join(os.getcwd(), arguments[0])
    path = os.path.abspath(path) if sys.platform == "win32" else path
    _set_arguments(arguments)
    _make_room()
    if (is_module := arguments[0] == "-m") or _is_container(path):
        import runpy

        _set_first_path(os.getcwd() if is_module else path, is_needed=not is_module)
        _new_main()
        # This is what the interpreter itself calls.
        runpy._run_module_as_main(arguments[1] if is_module else "__main__", is_module)  # type: ignore[attr-defined]
        return
    is_compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise _UsageError(f"cannot open {arguments[0]!r}: {error.strerror}") from None
    _set_first_path(os.path.dirname(path if sys.platform == "win32" else os.path.realpath(path)))
    namespace = vars(_new_main())
    namespace.update(__file__=path, __cached__=None, __loader__=loader)
    code: Any = (
        loader.get_code("__main__")
        if is_compiled
        else instrumented(source, compile(source, path, "exec", dont_inherit=True))
    )
    exec(code, namespace)


def _show_as_python(traceback: TracebackType | None) -> None:
    """Have the interpreter report the exception that is on its way without our frames."""
    while traceback is not None and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    hook, mended = sys.excepthook, frames.mended(traceback)

    def show(kind: Any, error: BaseException, _: Any) -> None:
        sys.excepthook, sys.last_traceback = hook, mended
        hook(kind, error.with_traceback(mended), mended)

    sys.excepthook = show


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE, end="")
        return 0
    try:
        try:
            report = _parse(arguments)
        except ValueError as error:
            raise _UsageError(error) from None
        # At exit, what was set up last comes first.
        importing.watch_imports(takes_own=True)
        if report is not None:
            from ndfuse._run import reporting

            reporting.start(report)
        if options.is_checked:
            from ndfuse._run import checking

            checking.start()
        _start(arguments)
    except _UsageError as error:
        from ndfuse._run import endings

        endings.say_nothing()
        print(f"ndfuse run: {error}\nTry `ndfuse run --help`.", file=sys.stderr)
        return 2
    except SystemExit:
        raise
    except BaseException as error:
        _show_as_python(error.__traceback__)
        raise
    return 0
