"""No kernel touches memory outside its arrays. `soak_faults.py` tries more lengths and dtypes."""

import numpy as np
import pytest
from fresh import run
from guard_pages import guarded_block, guarded_pool
from kernel_families import FAMILIES, compare_family

import ndfuse as nd


@pytest.fixture(autouse=True)
def _compiled():
    with nd.config(mode="compiled"):
        yield


@pytest.mark.parametrize("family", FAMILIES)
def test_inputs_results_and_temporaries_at_every_tail_length(family):
    for at_end in (True, False):
        with guarded_pool(at_end):
            # A loop takes up to four registers at a time.
            for n in range(257, 257 + (64 if at_end else 3)):
                compare_family(family, n, "float32")


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_shared_memory_at_every_tail_length(dtype):
    def accesses(xp, flat, rows, square):
        yield from (flat + 1, flat[::-1] * 2, flat[::2] + 1, flat[2::3] + 1, flat[::-5] + 1)
        yield from (flat.max(), flat.argmin(), xp.cumsum(flat % 2), xp.exp(flat % 2 * 0.0))
        yield from (rows.max(0), rows.max(1), rows * rows[0], square.T.copy(), square.max(0))
        yield from (square @ square.T, square[::-1].T @ square) if dtype != "uint8" else ()
        flat[::-1] = xp.arange(flat.size) % 7
        flat[2::3] = 1
        rows[...] = rows[:, ::-1] + 1
        yield flat

    for count in range(87, 87 + 66):
        size, side = 3 * count, 33 + count % 33
        for at_end in (False, True):
            whole = (np.arange(max(side * side, size)) % size % 5).astype(dtype)
            block = guarded_block(whole.nbytes, at_end)
            guarded = np.frombuffer(block.pages, dtype, whole.size, block.start)
            guarded[...] = whole
            results = []
            for xp, memory in ((nd, nd.asarray(guarded, copy=False)), (np, whole)):
                flat = memory[-size:] if at_end else memory[:size]
                square = memory[-side * side :] if at_end else memory[: side * side]
                views = flat, flat.reshape(-1, 3), square.reshape(side, side)
                results.append([np.array(x) for x in accesses(xp, *views)])
            for found, expected in zip(*results, strict=True):
                np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("width", [9, 17])
@pytest.mark.parametrize(
    ("wide", "narrow"),
    [("int64", "int32"), ("int64", "int16"), ("int32", "uint8"), ("float64", "int8")],
)
def test_a_narrowed_tail_of_one_element_overwrites_nothing(wide, narrow, width):
    """LLVM stores the whole wide element if it can see that a mask has one lane."""
    x = np.arange(5 * 70, dtype=wide).reshape(5, 70)
    with guarded_pool(True):
        for rows in (x, np.tile(x, (40, 1))):
            found = (nd.asarray(rows)[:, :width] % 99).astype(narrow)
            np.testing.assert_array_equal(found, (rows[:, :width] % 99).astype(narrow))


def test_the_guards_do_catch_a_stray_read():
    code = """
import numpy as np, ndfuse as nd, guard_pages, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with guard_pages.guarded_pool(True):
    x = nd.asarray(np.ones(100_001)) * 2
    np.lib.stride_tricks.as_strided(np.asarray(x), (x.size + 1,)).sum()
"""
    with pytest.raises(AssertionError, match=r"status -(11|10)"):
        run(code)
