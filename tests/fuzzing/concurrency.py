"""Running programs while other code uses the same arrays: signal handlers, and other threads."""

import ast
import contextlib
import random
import sys
import threading

import numpy as np

import ndfuse as nd
from fuzzing.words import assert_same, run

NEXT_THREAD = "\n# on another thread\n"


@contextlib.contextmanager
def handling(handler, choices):
    """Call `handler` inside ndfuse now and then, at points where Python would run a signal's."""
    left, calls = int(2 ** choices.uniform(0, 9)), 0

    def count(frame, event, argument):
        nonlocal left, calls
        is_inside = frame.f_globals.get("__name__", "").startswith("ndfuse")
        if is_inside and event in ("call", "c_return") and (left := left - 1) == 0:
            # Longer and longer pauses let the interrupted work end.
            calls += 1
            left = int(2 ** choices.uniform(0, 4 + 2 * calls))
            handler()

    before = sys.getprofile()
    sys.setprofile(count)
    try:
        yield
    finally:
        sys.setprofile(before)


def _meddle(scope, choices, kept):
    """Read an array, or write to it and undo that."""
    arrays = [x for x in scope.values() if isinstance(x, nd.NDArray) and x.size]
    if not arrays:
        return
    x, kind = choices.choice(arrays), choices.randrange(6)
    corner = (0,) * x.ndim
    if kind == 0:
        kept.append((x * 1, x.tolist()))
    elif kind == 1:
        kept.append((x.copy(), np.array(x).tolist()))
    elif kind == 2 or not x.flags.writeable:
        nd.evaluate(x)
    elif kind == 3:
        x[corner] += 1
        x[corner] -= 1
    elif kind == 4:
        x += 1
        kept.append((x - 1, (np.array(x) - 1).tolist()))
        x -= 1
    else:
        x += 1
        nd.evaluate(x)
        x -= 1


def compare_with_handlers(text):
    kept = []

    def execute(text, scope):
        for statement in ast.parse(text).body:
            code = compile(ast.Module([statement], []), "<program>", "exec")
            choices = random.Random(ast.unparse(statement))
            with handling(lambda: _meddle(scope, choices, kept), choices):  # noqa: B023
                exec(code, scope)

    expected = run(text, np)
    assert_same(run(text, nd, execute), expected)
    assert all(x.tolist() == then for x, then in kept)


def on_threads(jobs):
    """Run the jobs side by side, with Python switching between them as often as it can."""
    errors, start = [], threading.Barrier(len(jobs))

    def work(job):
        start.wait()
        try:
            job()
        except BaseException as error:
            errors.append(error)

    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        threads = [threading.Thread(target=work, args=[job]) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(before)
    if errors:
        raise errors[0]


class _WithArray:
    """A namespace that makes its arrays in another way."""

    def __init__(self, xp, array):
        self._xp, self.array = xp, array

    def __getattr__(self, name):
        return getattr(self._xp, name)


def compare_on_threads(text):
    """Each thread's arrays are parts of arrays that all the threads share, one for each dtype."""
    programs, needs = text.split(NEXT_THREAD), []

    def noting(data):
        needs[-1].append(data)
        return np.array(data)

    expected = []
    for program in programs:
        needs.append([])
        expected.append(run(program, np, xp=_WithArray(np, noting)))
    totals, starts = {}, []
    for need in needs:
        starts.append([])
        for data in need:
            starts[-1].append(totals.get(data.dtype, 0))
            totals[data.dtype] = starts[-1][-1] + data.size
    wholes = {dtype: nd.zeros(size, dtype) for dtype, size in totals.items()}
    if len(text) % 2:
        nd.evaluate(wholes)

    def job(program, places, wanted):
        def part(data):
            start, order = next(places), "F" if np.isfortran(data) else "C"
            x = wholes[data.dtype][start : start + data.size].reshape(data.shape, order=order)
            x[...] = data
            return x

        assert_same(run(program, nd, xp=_WithArray(nd, part)), wanted)

    given = zip(programs, map(iter, starts), expected, strict=True)
    on_threads([lambda each=each: job(*each) for each in given])


def counting_program(seed, scale):
    """Return lines that add to parts of `x` and read them. Threads get parts that are apart."""
    choices = random.Random(seed)
    size = choices.choice([5, 40, 300, 3000] if scale.smallest < 100 else [9000, 40_000, 200_000])
    is_threaded = choices.random() < 0.5
    edge = choices.choice([size // 2, size - max(size // 20, 1)])
    start = choices.choice([f"xp.zeros({size})", f"xp.array(np.zeros({size}))"])
    programs = []
    for low, high in [(0, edge), (edge, size)] if is_threaded else [(0, size)] * 2:
        whole, middle = f"x[{low}:{high}]", (low + high) // 2
        lines = [f"{whole} += 1", f"{whole} -= step[{low}:{high}] * 2", f"x[{low}:{middle}] += 3"]
        lines += [f"x[{low}:{high}:2] += 1", f"x[{low}].item()", f"evaluate({whole})"]
        lines += [f"t = export(x)[{low}:{high}]; t += 1; del t", f"others.append({whole} * 2)"]
        lines += [f"others.append(x[{low}:{low + 1}])", "others.clear()", f"{whole}.sum().item()"]
        lines += [f"x[{low}] += 5"] if is_threaded else ["x += 1", "x *= 1"] * 2
        programs.append("\n".join(choices.choices(lines, k=25)))
    first = f"x, step, others, is_threaded = {start}, xp.ones({size}), [], {is_threaded}"
    return NEXT_THREAD.join([first, *programs])


def compare_counts(text):
    """The second program runs on a thread of its own, or a line at a time in a signal handler."""
    first, main, other = (text.split(NEXT_THREAD) + [""] * 2)[:3]

    def execute(_text, scope):
        exec(first, scope)
        if scope["is_threaded"]:
            on_threads([lambda lines=lines: exec(lines, dict(scope)) for lines in (main, other)])
        else:
            lines, choices, own = other.split("\n"), random.Random(text), dict(scope)
            for line in main.split("\n"):
                code = compile(line, "<program>", "exec")
                with handling(lambda: lines and exec(lines.pop(), own), choices):
                    exec(code, scope)
            exec("\n".join(lines), own)
        scope["show"](scope["x"])

    expected = run(f"{text}\nshow(x)", np)
    assert_same(run(text, nd, execute), expected)
