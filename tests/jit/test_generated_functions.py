"""Generated functions do under `nd.jit` what they do in Python. `tools/fuzz_jit.py` runs more."""

import pytest
from fuzzing_functions.comparing import check, listing
from fuzzing_functions.programs import generate

import ndfuse as nd

FUNCTIONS = 300
BATCH = 20


@pytest.mark.parametrize("first", range(0, FUNCTIONS, BATCH))
def test_generated_functions_agree_with_python(first):
    compiled = 0
    for seed in range(first, first + BATCH):
        program = generate(seed)
        verdict = check(program, nd.jit)
        if verdict.kind:
            advice = f"Shrink it with: python tools/fuzz_jit.py --shrink {seed}"
            pytest.fail(f"{listing(program)}\n{verdict.difference}\n{advice}", pytrace=False)
        compiled += verdict.compiled
    assert compiled >= BATCH // 2, "agreement means little if most functions ran as Python"
