"""The rest of the Array API standard: sets, dtypes, inspection, and special values NumPy lacks."""

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

pytestmark = pytest.mark.usefixtures("mode")


@pytest.mark.parametrize("shape", [(), (0,), (4, 5), (211, 403)])
@pytest.mark.parametrize("dtype", ["bool", "int16", "float16", "float64", "complex64"])
def test_unique(shape, dtype):
    data = sample(shape, dtype)
    expected = np.unique_all(data)
    assert_same(nd.unique_all(data), expected)
    assert_same(nd.unique_counts(data), (expected.values, expected.counts))
    assert_same(nd.unique_inverse(data), (expected.values, expected.inverse_indices))
    assert_same(nd.unique_values(data), expected.values)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_each_nan_is_distinct_and_zeros_are_not(dtype):
    x = nd.asarray([nd.nan, 0.0, 2.0, -0.0, nd.nan], dtype)
    assert nd.unique_counts(x).counts.tolist() == [2, 1, 1, 1]
    assert nd.unique_inverse(x).inverse_indices.tolist() == [2, 0, 1, 0, 3]


@pytest.mark.parametrize("size", [5, 301])
def test_isin_and_meshgrid(size):
    data = sample(size, np.int32)
    check(lambda xp, x: (xp.isin(x, x[:2]), xp.isin(3, x, invert=True)), data)
    check(lambda xp, x: xp.meshgrid(x, x[::2] * 0.5, x[:2]), data)
    check(lambda xp, x: xp.meshgrid(x, x[:2], indexing="ij", sparse=True), data)


@pytest.mark.parametrize("copies", [1, 9001])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floor_division_with_infinities(copies, dtype):
    inf = np.inf
    cases = np.tile([[inf, -inf, 1, -1, -7, inf], [2, 2, -inf, inf, 2, inf]], copies)
    a, b = nd.asarray(cases).astype(dtype)
    found = (a // b).astype(nd.float64)
    assert_same(found, np.tile([inf, -inf, -0.0, -0.0, -4, np.nan], copies))
    assert nd.signbit(found[2::6]).all()


def test_complex_expm1_has_the_special_values():
    inf = np.inf
    found = nd.expm1([complex(inf, 0), complex(-inf, inf), complex(-0.0, 0), 1e-20 + 1e-20j])
    assert found.tolist() == [complex(inf, 0), -1, 0, 1e-20 + 1e-20j]


def test_a_write_to_a_complex_part_is_not_lost():
    z = nd.asarray([1 + 2j])
    assert (z.real.tolist(), z.imag.tolist(), z.conj().tolist()) == ([1], [2], [1 - 2j])
    z.real[0] = 5
    assert z.tolist() == [5 + 2j]


@pytest.mark.parametrize("first", ["bool", "uint8", "int64", "float16", "bfloat16", "complex64"])
def test_result_type_is_what_operations_give(first):
    x = nd.ones(1, first)
    for other in (1, 1.0, 1j, *(nd.ones(1, each) for each in ("int8", "float16", "bfloat16"))):
        assert nd.result_type(other, x) == (x + other).dtype
    for other in (nd.ones(1, each) for each in ("int8", "float16", "bfloat16")):
        assert nd.concat([x, other]).dtype == nd.stack([x, other]).dtype == (x + other).dtype


def test_dtype_questions():
    assert nd.isdtype(nd.bfloat16, "real floating")
    assert not nd.isdtype(nd.bool, ("numeric", nd.int8))
    assert (nd.finfo(nd.bfloat16).eps, nd.finfo(nd.complex64).dtype) == (2**-7, nd.float32)
    assert nd.iinfo(nd.ones(1, nd.uint8)).max == 255
    assert nd.can_cast(nd.bfloat16, nd.float32)
    with pytest.raises(ValueError, match="finfo: needs a floating-point"):
        nd.finfo(nd.int8)
    with pytest.raises(TypeError, match="astype: cannot cast"):
        nd.ones(1).astype(dtype=nd.int8, casting="safe")


def test_inspection():
    info = nd.ones(1).__array_namespace__().__array_namespace_info__()
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert info.devices() == (nd.cpu(),)
    with nd.config(default_float=nd.float32):
        assert info.default_dtypes()["complex floating"] == nd.asarray(1j).dtype == nd.complex64


@pytest.mark.parametrize("is_watched", [False, True])
def test_lists_may_hold_arrays(is_watched):
    x = nd.arange(3)
    with nd.config(check_finite=is_watched):
        assert_same(nd.asarray([[0.5, x[1], 7], x]), [np.array([0.5, 1, 7]), np.arange(3.0)])


def test_far_diagonals_are_empty():
    for k in (2**70, -(2**70)):
        assert not nd.eye(2, k=k).any()
        assert nd.diagonal(nd.eye(2), k).size == nd.trace(nd.eye(2), k) == 0
        assert nd.tril(nd.eye(2), k).any() == (k > 0)


def test_python_protocols():
    x = nd.asarray([1.26, 3.0])
    assert (3 in x, 2 in x, "3" in x) == (True, False, False)
    assert (round(x[0]), float(round(x[0], 1))) == (1, 1.3)
    x.fill(2)
    assert x.to_device(nd.cpu()).tobytes() == np.full(2, 2.0).tobytes()
