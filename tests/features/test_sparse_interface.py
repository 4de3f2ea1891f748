"""A sparse array has all of `NDArray`'s members: each works as that does, or says why not."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import ndfuse as nd
from ndfuse import sparse
from ndfuse.sparse import SparseArray

FORMATS = ["coo", "csr", "row_sparse"]
each_format = pytest.mark.parametrize("format", FORMATS)


def _each(call, names):
    return [call.format(name) for name in names.split()]


def _calls(text):
    return text.strip().replace("\n", ";").split(";")


X = np.array([[0, 0.5, 0, -0.25], [0, 0, 0, 0], [0.75, -0.5, 0.25, 0.5], [-0.5, -0.75, 0, 0]])
X = np.vstack([X, X[:2]])
Y = np.roll(X, 1, 0) * [1, 2, 0, 1]

# In each call `x` and `y` are sparse, `n` is a sparse array of integers, and the rest are dense.
SAME_FORMAT = [
    *_each("x.{}()", "abs neg square sqrt cbrt floor ceil trunc sin tan asin atan sinh tanh asinh"),
    *_each("x.{}()", "atanh degrees radians isnan isinf conj conjugate byteswap"),
    *_each("x.{}(y)", "add sub mul maximum minimum neq gt lt addi subi muli"),
    *(f"x.logical_{name}(y)" for name in ("and", "or", "xor")),
    *_each("x.{}(3)", "mul div mod pow minimum eq gt gte divi modi powi"),
    *_each("x.{}(full)", "mul div mod logical_and muli"),
    *_each("n.__{}__(3)", "floordiv and rand lshift rshift"),
    *_each("n.__{}__(n)", "or ror xor rxor"),
    *_calls("""
    x.lte(-0.5); x.minimum(row); x.pow(row * 2); x.negi(); x.round(1); x.clip(-0.3, 0.6); x.real
    x.imag; x.astype(nd.float32); x.copy(); x.zeros_like(); x.to_device(x.device)
    x.to_sparse(x.sparse_format) if x.is_sparse else x; x.sort(); x.sort(1, descending=True)
    x.create_mask(lambda v: 0 < v < 0.6); x.slice(1, 3); x.get("1:, {}:", 1)
    x.take([3, 0, 3], 1); x.take([9, -1], 0, mode="clip"); x.take([9, -1], 1, mode="wrap")
    x.boolean_mask([1, 0, 1, 1], 1); x.tile(2); x.tile((2, 0))
    x.sequence_mask([1, 0, 2, 9, 1, 0]); x.tile_to((12, 8)); x.repeat_to(8); x.repeat(2, 0)
    x.repeat([1, 0, 3, 2], 1); x.concat(y); x.concat([y, full, n], 1); x[:1].broadcast(3, 4)
    x.tensors_along(1); x.reshape_like(y); x.__getitem__((..., [0, 2])); x.__neg__()
    x.__pos__(); x.__abs__(); x.__round__(1); x.__add__(y); x.__radd__(0); x.__sub__(y)
    x.__rsub__(0); x.__mul__(2); x.__rmul__(row); x.__truediv__(2); x.__mod__(2); x.__pow__(2)
    x.__eq__(0.5); x.__ne__(y); x.__gt__(0); x.__lt__(0); x.__ge__(0.5); x.__le__(-1)
    x.__divmod__(2)[0]
    """),
]
SPARSE = _calls("""
    x.T; x.mT; x.transpose(); x.swapaxes(0, 1); x.reshape(3, -1); x.reshape((2, 3, 4))
    x.reshape(8, 3, order="F"); x.flatten(); x.ravel("F"); x.expand_dims((0, 2))
    x[:, :1].squeeze(); x.broadcast(2, 6, 4); x.tile((2, 1, 2)); x.repeat(2); x.stack(y)
    x.stack([y, full], -1); x.split(2, 1)[1]; x.split([1, 9])[1]; x.diagonal(); x.diagonal(-3)
    x.diagonal(1, 1, 0); x.sort(0); x.sort(None); x.tensors_along(0); x.take([[5, 1]])
    x.get(x > 0); x.boolean_mask(y); x[[0, -1, 2], [1, 1, 3]]; x[[], []]; x.diagonal(9)
    x.dot(y.T); x.matmul(y.T); x.__matmul__(y.T)
    """)
REDUCTIONS = _each(
    "{}", """sum mean max min prod var std any all none count_nonzero argmax argmin median"""
)
DENSE = [
    *(f"x.{name}({how})" for name in REDUCTIONS for how in ("", "0", "-1, keepdims=True")),
    *_each("x.{}(full)", "add sub maximum eq gte logical_or __rsub__"),
    *_each("x.__r{}__(full)", "truediv floordiv mod pow"),
    *_calls("""
    x.var(0, correction=1); x.std(ddof=1); x.percentile(30); x.percentile([0, 45, 100], 1)
    x.percentile(70, 0, method="lower"); x.trace(); x.trace(1); x.nonzero()[1]; x.argwhere()
    x.mul(row > 1).count_nonzero(1); x.mul(row > 1).argwhere(); x.to_dense(); x.ones_like()
    x.create_mask("1:, 0"); x.get(2, 1); x.__rmatmul__(full.T); x.__rdivmod__(full)[1]
    n.__rlshift__(n.ones_like()); n.__rrshift__(n.ones_like()); x[:1, 1:2].squeeze()
    nd.decode(x.encode()); (x.copy_to(full), full)[1]; next(x.__iter__()).sum()
    """),
]
PLAIN = _calls("""
    x.shape; x.ndim; x.size; x.dtype; x.device; x.itemsize; x.name; x.manager; x.is_empty
    x.is_scalar; x.is_view; x.is_closed; x.has_gradient; x.tolist(); x.tobytes(); x.tobytes("F")
    x.numpy().tolist(); x.to_numpy().tolist(); x.item(2, 1); x.item(9); x.item(-2); x.__len__()
    x.content_equals(y); x.content_equals(x.to_dense()); x.content_equals(x.copy())
    x.content_equals(0); x.zeros_like().content_equals(0); x.content_equals(x.T)
    x.shape_equals(y); x.allclose(x * 1.000001); x.allclose(y); x.allclose(0, atol=1)
    x.allclose(row); x.__contains__(0); x.__contains__(7); x[:1, 1:2].__float__()
    x[:1, 1:2].__int__(); x[:1, 1:2].__trunc__(); x[:1, 1:2].__complex__(); x.like().shape
    x.to_debug_string(max_rows=2).partition(chr(10))[2]
    """)
FILLING = [
    *_each("x.{}()", "exp log log2 log10 cos acos cosh acosh logical_not"),
    *_calls("""
    n.__invert__(); x.add(1); x.add(row); x.addi(full); x.eq(0); x.eq(y); x.gte(y); x.div(y)
    x.mod(y); x.pow(0); x.pow(-row); x.maximum(row); x.clip(1, 2); x.__rtruediv__(1); x.max(())
    x.sequence_mask([1] * 6, 2); x.create_mask(lambda v: v < 1)
    """),
]
REFUSED = _each(
    "{}",
    """set set_scalar fill put partition __setitem__ softmax log_softmax argsort
    argpartition searchsorted cumsum cumprod view setflags strides order flags flat
    attach_gradient gradient""",
)
# These have tests of their own, here or in test_sparse.py.
OTHERS = _each(
    "{}",
    """attach detach close uid nbytes is_sparse sparse_format tofile __enter__ __exit__
    __bool__ __array__ __array_ufunc__""",
)
# A sparse array is no strided memory to other libraries, and no integer. Python supplies the rest.
PROTOCOLS = (
    "__array_",
    "__cuda_",
    "__dlpack",
    "__buffer__",
    "__index__",
    "__copy__",
    "__deepcopy__",
)


def _run(call, convert):
    names = {"x": X, "y": Y, "n": (X * 4).astype(int)}
    names = {name: convert(nd.asarray(data)) for name, data in names.items()}
    names |= {"full": nd.asarray(Y + 3), "row": nd.asarray([1.0, 2, 3, 4]), "nd": nd}
    return eval(call.strip(), names)


def assert_matches(found, expected):
    """Also check that the indices are in range and in order."""
    if isinstance(found, SparseArray):
        is_rows = found.sparse_format == "row_sparse"
        indices = [x.numpy() for x in ([found.indices] if is_rows else found.coords)]
        if len(indices[0]):
            assert (np.diff(np.ravel_multi_index(indices, found.shape[: len(indices)])) > 0).all()
        found = found.to_dense()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    tolerance = 4 * nd.finfo(found.dtype).eps if nd.isdtype(found.dtype, "real floating") else 0
    wide = [np.asarray(x).astype(complex) for x in (found, expected)]
    np.testing.assert_allclose(*wide, rtol=float(tolerance))


def test_every_member_of_the_dense_class_is_accounted_for():
    calls = " ".join(SAME_FORMAT + SPARSE + DENSE + PLAIN + FILLING) + " "
    for name in set(dir(nd.NDArray)) - set(dir(object)):
        is_private = name.startswith("_") and not name.endswith("__")
        is_in_place = name.startswith("__i") and hasattr(nd.NDArray, f"__r{name[3:]}")
        if is_private or is_in_place or name.startswith(PROTOCOLS):
            continue
        assert name in dir(SparseArray)
        is_called = any(f".{name}{end}" in calls for end in "( ")
        is_pythons = name.startswith("__") and not callable(getattr(nd.NDArray, name))
        assert is_called or is_pythons or name in REFUSED + OTHERS, name


@each_format
def test_each_member_gives_what_the_dense_one_does(format, mode):
    for call in SAME_FORMAT + SPARSE + DENSE + PLAIN:
        try:
            found, expected = _run(call, lambda x: x.to_sparse(format)), _run(call, lambda x: x)
            if call in PLAIN:
                assert (type(found), found) == (type(expected), expected)
                continue
            assert type(found) is (nd.NDArray if call in DENSE else SparseArray)
            assert call not in SAME_FORMAT or found.sparse_format == format
            assert_matches(found, nd.stack(list(expected)) if "tensors" in call else expected)
        except Exception as error:
            error.add_note(call)
            raise


@each_format
def test_the_rest_say_why_not(format):
    for call in FILLING:
        with pytest.raises(ValueError, match=r"\w+: .* would fill in the zeros; call to_dense"):
            _run(call, lambda x: x.to_sparse(format))
    for name in REFUSED:
        with pytest.raises((TypeError, AttributeError), match=rf"^{name.strip('_')}: .+; \w+"):
            getattr(sparse.to_sparse(X, format), name)()


def _random_item(generator, extent):
    positions = generator.integers(-extent, extent, 6) if extent else np.zeros(0, int)
    start, stop = (generator.choice([None, *range(-extent - 1, extent + 2)]) for _ in range(2))
    run = slice(start, stop, generator.choice([None, 2, -1, -3]))
    items = [
        run,
        run,
        slice(None),
        None,
        ...,
        generator.random(extent) < 0.5,
        positions[:3].tolist(),
    ]
    items += [positions[:2, None], int(positions.sum() // 6), generator.random((extent, 3)) < 0.5]
    # NumPy lets an empty mask stand for an axis of any extent.
    items = items if extent else items[:5]
    return items[generator.integers(len(items))]


@pytest.mark.parametrize("shape", [(5,), (4, 3), (3, 0), (4, 3, 3)], ids=str)
def test_any_index_selects_what_numpys_does(shape):
    generator = np.random.default_rng(0)
    data = generator.integers(1, 99, shape) * (generator.random(shape) < 0.5)
    data[1] = 0
    arrays = [sparse.to_sparse(data, x) for x in FORMATS if x != "csr" or len(shape) == 2]
    for _ in range(300):
        extents = (*shape, 1)[: generator.integers(len(shape) + 2)]
        key = tuple(_random_item(generator, extent) for extent in extents)
        try:
            expected = data[key]
        except IndexError:
            expected = None
        for s in arrays:
            if expected is None:
                with pytest.raises(IndexError, match="getitem: "):
                    s[key]
            else:
                assert_matches(s[key], expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32"])
@pytest.mark.parametrize("format", ["coo", "row_sparse"])
def test_statistics_count_the_zeros_on_any_axes(format, dtype):
    generator = np.random.default_rng(1)
    data = generator.integers(-2, 3, (4, 3, 5)) * (generator.random((4, 1, 5)) < 0.6)
    data[0], data[1, 0], data[2] = -1 - abs(data[0]), 2, 0
    x = nd.asarray(data).astype(nd.bfloat16 if dtype == "bfloat16" else dtype)
    if "float" in dtype:
        x[3, 1, 2] = nd.nan
    for s, dense in ((x.to_sparse(format), x), (x[:, 1].to_sparse("csr"), x[:, 1])):
        for axis in (None, 0, 1, -1, (0, -1)):
            for name in REDUCTIONS:
                if not (name.startswith("arg") and axis == (0, -1)):
                    assert_matches(getattr(s, name)(axis), getattr(dense, name)(axis))
            if axis != (0, -1):
                for descending in (False, True):
                    options = {"axis": axis, "descending": descending}
                    assert_matches(s.sort(**options), dense.sort(**options))
        assert_matches(s.maximum(s[::-1]), dense.maximum(dense[::-1]))
        assert_matches(s[:, [2, 0]].concat(s, 1), dense[:, [2, 0]].concat(dense, 1))


@each_format
def test_a_huge_array_is_never_made_dense(format):
    shape = {"coo": (10**9, 10**9), "csr": (100, 10**15), "row_sparse": (10**15, 100)}[format]
    s = sparse.coo([2.0, -3.0], [[1, 99], [70, 5]], shape).to_sparse(format)
    tracemalloc.start()
    try:
        assert [s[:, 5:].sum(), s[::-1, ::2].sum(), s[:, [5, 5]].sum()] == [-1, 2, -6]
        assert [s.max(), s.min(), s.median(), s.prod(), s.trace(69)] == [2, -3, 0, 0, 2]
        assert [s.argmax(), s.item(99, 5), s[s < 0].tolist()] == [shape[1] + 70, -3, [-3]]
        assert s.reshape(-1, 1).sparse_format == "coo"
        assert s.concat(s, 1).repeat(2, 0).sort(None)[:5].tolist() == [-3, -3, -3, -3, 0]
        assert s.maximum(s.zeros_like()).content_equals(s.clip(0))
        assert "over max_size" in s.to_debug_string()
        for name in ("tolist", "numpy", "tobytes", "encode", "ones_like"):
            with pytest.raises(ValueError, match=f"{name}: would store .* call to_dense"):
                getattr(s, name)()
        for costly in (
            lambda: s.max(int(format != "csr")),
            lambda: s[:2, :99].broadcast(10**9, 2, 99),
        ):
            with pytest.raises(ValueError, match="would store"):
                costly()
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@each_format
def test_a_method_in_place_changes_that_array_alone(format):
    with nd.NDManager() as manager:
        s = sparse.to_sparse(X.astype(np.float32), format)
        others = s[1:], s.T, s.data
        assert s.addi(manager.create(Y).astype(nd.float64).to_sparse("coo")) is s
    assert (s.dtype, s.sparse_format, s.manager) == (nd.float32, format, None)
    assert [s.tolist(), others[0].tolist()] == [(X + Y).tolist(), X[1:].tolist()]
    with pytest.raises(TypeError, match="divi: cannot store a float64 result in a int64"):
        s.astype(nd.int64).divi(2)

    @nd.jit
    def step(v):
        s.muli(2)
        return s @ v

    for factor in (2, 4, 8):
        assert step(nd.ones(4)).tolist() == (factor * (X + Y).sum(1)).tolist()


@each_format
def test_identity_and_lifetime(format, tmp_path):
    with nd.NDManager() as manager, manager.create(X).to_sparse(format) as s:
        s.name = "s"
        copies = copy.copy(s), pickle.loads(pickle.dumps(s))
        assert len({s.uid, s.uid, *(x.uid for x in copies)}) == 3
        assert nd.decode(nd.NDList(s).encode()).names == ["s"]
        s.tofile(tmp_path / "s")
        assert (tmp_path / "s").read_bytes() == s.to_dense().tobytes()
        results = s.zeros_like(), s.ones_like(), s[:, 1:], s.max(0), s.maximum(s), s.tile(2)
        assert all(x.manager is manager and not x.is_closed for x in results)
    assert all(x.is_closed for x in (s, *results))


@each_format
def test_gradients_pass_through_slices_and_elementwise_work(format):
    pattern = sparse.to_sparse(X, format)

    def loss(x):
        return (x[1:, 1::2].tanh() * 3).sum() + x[2, 0] + x.maximum(x * 2).max()

    found = nd.grad(lambda scale: loss(pattern * scale))(nd.asarray(Y + 3))
    assert_matches(found, nd.grad(lambda scale: loss(X * scale))(nd.asarray(Y + 3)))
    with pytest.raises(nd.GradientError, match="max: has no derivative"):
        nd.grad(lambda scale: (pattern * scale).max(0).sum())(nd.ones(4))


def test_dense_comparisons_take_a_sparse_array():
    x, s = nd.asarray(X), sparse.to_sparse(X)
    assert (x.content_equals(s), x.content_equals(s * 2)) == (True, False)
    nd.testing.assert_equal(s, x)
