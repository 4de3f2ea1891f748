"""Finds the first difference between a decorated program and the plain one."""

from dataclasses import dataclass

import numpy as np

import ndfuse as nd

from .arguments import plan_calls
from .observing import observe

ROUGH_ULPS = 8
MOST_REPORTED = 6


@dataclass(frozen=True)
class Verdict:
    """What a program's calls showed. A `kind` of failure stays the same while it is shrunk."""

    calls: int = 0
    raised: int = 0
    compiled: bool = False
    kind: str | None = None
    difference: str = ""


def identity(function):
    return function


def exact_jit(function, strict=False):
    """Do as `nd.jit` does, with the bits that `ndfuse run --exact` asks for."""
    jitted = nd.jit(function, strict=strict)
    jitted._project.lessons.is_exact = True
    return jitted


def unequal(expected, actual, ulps, signed_zeros):
    """Return which elements differ. All NaNs are equal."""
    if expected.dtype.kind == "c":
        real = unequal(expected.real, actual.real, ulps, signed_zeros)
        return real | unequal(expected.imag, actual.imag, ulps, signed_zeros)
    if expected.dtype.kind != "f":
        return expected != actual
    equal = expected == actual
    if ulps:
        with np.errstate(all="ignore"):
            equal |= np.abs(expected - actual) <= ulps * np.spacing(np.abs(expected))
    elif signed_zeros:
        equal &= np.signbit(expected) == np.signbit(actual)
    return ~(equal | (np.isnan(expected) & np.isnan(actual)))


def describe(label, expected, actual, signed_zeros, rough_ulps):
    """Say how two facts differ, if they do."""
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        if type(expected) is type(actual) and expected == actual:
            return None
        return f"{label}: expected {expected!r}, got {actual!r}"
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        layouts = [f"{each.dtype}{list(each.shape)}" for each in (expected, actual)]
        return f"{label}: expected {layouts[0]}, got {layouts[1]}"
    ulps = rough_ulps if label.endswith(" of rough") else 0
    wrong = unequal(expected, actual, ulps, signed_zeros)
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    where = f" at {list(first)} ({wrong.sum()} of {wrong.size} differ)" if first else ""
    return f"{label}{where}: expected {expected[first]!r}, got {actual[first]!r}"


def differences(expected, actual, program):
    """Return the facts that differ, by label. An exception comes first, as it explains the rest."""
    labels = sorted(expected | actual, key=lambda label: "exception" not in label)
    strictness = program.fixes_signs_of_zeros, 0 if program.is_exact else ROUGH_ULPS
    found = {
        label: describe(label, expected.get(label), actual.get(label), *strictness)
        for label in labels
    }
    return {label: text for label, text in found.items() if text}


def first_failure(program, reference, decorated):
    """Return the kind and the description of the first disagreement, if there is one."""
    pairs = zip(reference.facts, decorated.facts, strict=True)
    for position, (expected, actual) in enumerate(pairs):
        if found := differences(expected, actual, program):
            kind = next(iter(found)).split()[0]
            is_call = position < len(reference.facts) - 1
            lines = [f"In call {position}:" if is_call else "After all the calls:"]
            lines += [f"  {text}" for text in found.values()][:MOST_REPORTED]
            if kind in ("exception", "line"):
                kind += f" {actual.get('exception')}"
                lines.append(decorated.tracebacks.get(position) or reference.tracebacks[position])
            return kind, "\n".join(lines)
    return ()


def check(program, decorator):
    """Run a program plainly and under a decorator, and return the verdict."""
    calls = plan_calls(program)
    plain, decorated = observe(program, calls, identity), observe(program, calls, decorator)
    failure = first_failure(program, plain, decorated)
    if failure:
        copying = observe(program, calls, identity, copies_sources=True)
        failure = first_failure(program, copying, decorated)
    return Verdict(len(calls), len(plain.tracebacks), decorated.traces > 0, *failure)


def listing(program):
    """Return a program's numbered source, and the plans of its calls."""
    lines = [f"{n:3} {line}" for n, line in enumerate(program.source.splitlines(), 1)]
    for position, call in enumerate(plan_calls(program)):
        scalars = [f"{k}={v!r}" for k, v in call.scalars.items() if k in program.parameters]
        changes = [f"{k}={v!r}" for k, v in call.changes.items() if k in program.source]
        after = f", after setting {', '.join(changes)}" if changes else ""
        lines.append(f"call {position}: {', '.join(scalars)}{after}")
        lines += [f"    {name}: {plan}" for name, plan in call.arrays.items()]
    return "\n".join(lines)
