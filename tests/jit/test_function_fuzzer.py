"""The fuzzer of functions raises no false alarm, and notices decorators that are wrong."""

import functools

import pytest
from fuzzing_functions import faults
from fuzzing_functions.comparing import check, identity
from fuzzing_functions.programs import Program, generate
from fuzzing_functions.shrinking import shrink
from fuzzing_functions.workers import Worker


def first_failure(decorator):
    for program in map(generate, range(300)):
        if (verdict := check(program, decorator)).kind:
            return program, verdict
    pytest.fail("the fault was not noticed")


def test_plain_python_agrees_with_itself_and_mostly_finishes():
    verdicts = [check(generate(seed), identity) for seed in range(100)]
    assert [verdict.difference for verdict in verdicts if verdict.kind] == []
    assert sum(v.raised for v in verdicts) < sum(v.calls for v in verdicts) / 3


@pytest.mark.parametrize(
    "fault",
    [
        "unboxes_scalars",
        "wraps_integers",
        "is_off_by_one_bit",
        "copies_views",
        "returns_borrowed_memory",
        "ignores_subclasses",
        "ignores_overlap",
        "loses_the_line",
        "swallows_exceptions",
        "draws_too_much",
        "freezes_globals",
    ],
)
def test_a_wrong_decorator_is_noticed(fault):
    first_failure(getattr(faults, fault))


def test_an_overlapping_assignment_may_copy_its_source_first():
    source = "@jit\ndef run(a, n):\n    a[::2] = a[: (n + 1) // 2]\n"
    program = Program(0, source, ("a", "n"), False, False, False, deepest_loop=0)

    def copying(_):
        return lambda a, n: a.__setitem__(slice(None, None, 2), a[: (n + 1) // 2].copy())

    assert check(program, copying).difference == ""


def test_a_failure_shrinks():
    program, verdict = first_failure(faults.unboxes_scalars)
    checker = functools.partial(check, decorator=faults.unboxes_scalars)
    smaller, outcome = shrink(program, verdict, checker, seconds=60)
    assert outcome.kind == verdict.kind
    assert len(smaller.source) < len(program.source)


@pytest.mark.parametrize(
    ("fault", "timeout", "kind"), [("dies", 60, "crash"), ("hangs", 0.1, "hang")]
)
def test_a_lost_worker_is_a_failure_and_is_replaced(fault, timeout, kind):
    with Worker(f"fuzzing_functions.faults:{fault}", timeout) as worker:
        assert [worker.check(generate(seed)).kind for seed in range(2)] == [kind, kind]
