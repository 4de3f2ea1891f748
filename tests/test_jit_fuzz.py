"""The fuzzer's programs, with a stretch of each under `nd.jit`, against NumPy.

The stretch gets the arrays so far as arguments or as globals, and is run twice: a trace, then a
replay on what the first run left. Run this file for a long search:
`python tests/test_jit_fuzz.py FIRST_SEED COUNT`.
"""

import random
import re
import sys

import numpy as np
import pytest
from fuzzing import numbers, program, shrunk

import ndfuse as nd

# Lines that hand elements to NumPy, which a traced function may not do.
UNTRACEABLE = re.compile(r"seen\.|export\(|share\(|//= 2|^a\d+ = numbers|^del ")


def source(seed):
    """Return a program that defines `stretch`, calls it twice, and shows every array."""
    lines, choices = program(seed)[0], random.Random(seed)
    lines = [line for line in lines if not line.startswith(("seen", "del "))]
    start = choices.randrange(1, len(lines) // 2)
    last_source = max((n for n, x in enumerate(lines) if "share(" in x), default=0)
    start = max(start, last_source + 1)
    before, inside = lines[:start], [x for x in lines[start:] if not UNTRACEABLE.search(x)]

    def bound(part):
        return [found[1] for line in part if (found := re.match(r"(a\d+) = ", line))]

    arrays = bound(x for x in before if not UNTRACEABLE.search(x) or "share(" in x)
    arguments = ", ".join(x for x in arrays if choices.random() < 0.6)
    results = ", ".join(x for x in bound(inside) if choices.random() < 0.6)
    body = "".join(f"    {line}\n" for line in inside)
    call = f"seen += [np.array(x) for x in stretch({arguments}) + [{', '.join(bound(before))}]]"
    return "\n".join(
        [*before, f"@jit\ndef stretch({arguments}):\n{body}    return [{results}]", call, call]
    )


def check(seed):
    text = source(seed)
    common = {"np": np, "numbers": numbers, "export": np.asarray}
    expected = common | {"xp": np, "jit": lambda x: x, "share": np.asarray, "fresh": np.copy}
    found = common | {"xp": nd, "jit": nd.jit, "fresh": lambda x: x}
    found["share"] = lambda x: nd.asarray(x, copy=False)
    try:
        for scope in (expected, found):
            scope["seen"] = []
            exec(text, scope)
        for a, b in zip(found["seen"], expected["seen"], strict=True):
            np.testing.assert_array_equal(a, b, strict=True)
        assert found["stretch"].traces == 1
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{text}")
        raise


@pytest.mark.parametrize("seed", range(30))
def test_a_traced_stretch_agrees_with_numpy(seed):
    with shrunk("auto" if seed % 2 else "compiled"):
        check(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        test_a_traced_stretch_agrees_with_numpy(seed)
    print(f"{count} programs agree with NumPy")
