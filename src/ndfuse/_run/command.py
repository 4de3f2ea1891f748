"""`ndfuse run`: starting a program just as `python` would. It imports as little as it can."""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType
from typing import Any

from ndfuse._run import frames, importing
from ndfuse._run.instrumenting import instrumented
from ndfuse._run.options import options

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
    if arguments and arguments[0].startswith("-m") and arguments[0] != "-m":
        arguments[:1] = "-m", arguments[0][2:]
    if arguments in ([], ["-m"]):
        raise _UsageError("needs a script, or -m and a module")
    if arguments[0].startswith("-") and arguments[0] != "-m":
        raise _UsageError(f"has no option {arguments[0]}; Python's go before `-m ndfuse run`")
    return report


def _new_main() -> ModuleType:
    # The module that is running now must not be cleared.
    _launchers.append(sys.modules["__main__"])
    sys.modules["__main__"] = main = ModuleType("__main__")
    vars(main).update(__annotations__={}, __builtins__=builtins)
    return main


_launchers: list[ModuleType] = []


def _set_first_path(path: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = path


def _start(arguments: list[str]) -> None:
    sys.orig_argv = [sys.orig_argv[0], *arguments]
    path = os.path.abspath(arguments[0])
    if arguments[0] == "-m" or os.path.isdir(path) or path.endswith((".zip", ".pyz")):
        import runpy

        is_module = arguments[0] == "-m"
        sys.argv = ["-m", *arguments[2:]] if is_module else arguments
        _set_first_path(os.getcwd() if is_module else path)
        _new_main()
        # This is what the interpreter itself calls.
        runpy._run_module_as_main(arguments[1] if is_module else "__main__", is_module)  # type: ignore[attr-defined]
        return
    loader = SourceFileLoader("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        raise _UsageError(f"cannot open {arguments[0]!r}: {error.strerror}") from None
    sys.argv = arguments
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    namespace = vars(_new_main())
    namespace.update(__file__=path, __cached__=None, __loader__=loader)
    exec(instrumented(source, compile(source, path, "exec", dont_inherit=True)), namespace)


def _show_as_python(traceback: TracebackType | None) -> None:
    """Have the interpreter report the exception that is on its way without our frames."""
    hook = sys.excepthook

    def show(kind: Any, error: BaseException, _: Any) -> None:
        sys.excepthook, sys.last_traceback = hook, traceback
        hook(kind, error.with_traceback(traceback), traceback)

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
        if report is not None:
            from ndfuse._run import reporting

            reporting.start(report)
        if options.is_checked:
            from ndfuse._run import checking

            checking.start()
        importing.watch_imports(takes_own=True)
        _start(arguments)
    except _UsageError as error:
        print(f"ndfuse run: {error}\nTry `ndfuse run --help`.", file=sys.stderr)
        return 2
    except SystemExit:
        raise
    except BaseException as error:
        _show_as_python(frames.mended(error.__traceback__))
        raise
    return 0
