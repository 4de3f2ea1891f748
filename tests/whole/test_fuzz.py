"""A few of the fuzzer's programs of each kind agree with NumPy. `tools/soak.py` runs many."""

import fuzzing
import pytest
from fuzzing import kinds, shrinking, words

import ndfuse as nd

SAMPLES = {
    "core": {"eager": 40, "interpreted": 80, "auto": 12, "compiled": 8, "guarded": 6, "large": 2},
    "surface": {"small": 100, "eager": 50, "interpreted": 150, "auto": 8, "guarded": 5},
    "starved": {"interpreted": 20, "auto": 4},
    "interrupted": {"interpreted": 20, "auto": 4},
    "handled": {"small": 10, "interpreted": 20, "auto": 4, "large": 1},
    "threads": {"small": 10, "interpreted": 20, "auto": 3, "large": 1},
    "counters": {"small": 20, "eager": 5, "interpreted": 30, "auto": 6, "large": 6},
    "resized": {"interpreted": 10, "auto": 8, "large": 2},
    "history": {"auto": 3},
    "jit": {"auto": 10, "compiled": 6},
    "complex": {"interpreted": 60, "auto": 6, "compiled": 4, "guarded": 4, "large": 1},
    "jit-complex": {"auto": 4},
    "grad": {"small": 40, "eager": 20, "interpreted": 40, "compiled": 2},
    "collector": {"small": 40, "interpreted": 40, "auto": 3},
    "jit-grad": {"auto": 3},
    "resized-grad": {"auto": 1},
}


@pytest.mark.parametrize(("kind", "path"), [(x, y) for x in fuzzing.KINDS for y in SAMPLES[x]])
def test_programs_agree_with_numpy(kind, path):
    first = 1000 * list(fuzzing.PATHS).index(path)
    for seed in range(first, first + SAMPLES[kind][path]):
        fuzzing.check(seed, kind, path)


def test_a_view_of_a_small_gradient_can_be_reshaped_in_a_trace():
    text = """a0 = start(numbers(56, (3, 12), 'float64', 'C'))
a7 = a0[:, numbers(48, (2, 1), 'int64')]
show(a7); del a7"""
    kinds.judge(text, "jit-grad", "auto")


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    def fails(text):
        try:
            kinds.judge(text, "core", "small")
        except (AssertionError, words.InvalidProgram) as error:
            return isinstance(error, AssertionError)
        return False

    monkeypatch.setattr(nd, "maximum", nd.minimum)
    text = next(filter(fails, (kinds.program(seed, "core", "small") for seed in range(20))))
    *_, shortest = shrinking.shrink(text, fails)
    assert "maximum" in shortest
    assert len(shortest) < len(text) / 4
