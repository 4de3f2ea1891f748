"""What to differentiate: a case for every public function, and the check that each goes through.

A case is an expression in `a`, `b` and `c`, and the shapes of those. They are drawn from 0.2 to
0.9, with no two elements close, so that no kink lies within reach of a finite difference.
"""

from typing import NamedTuple

import numpy as np
from sources import defined

import ndfuse as nd


class Case(NamedTuple):
    text: str
    shapes: tuple
    is_complex: bool = False
    is_traceable: bool = True


def case(text, *shapes, z=False, jit=True):
    """`z` says that complex arguments work too, and `jit` that the shapes follow from shapes."""
    return Case(text, shapes or ((3, 4), (4,))[: 1 + ("b" in _names(text))], z, jit)


def _names(text):
    return compile(text, text, "eval").co_names


def assigned(x, key, value):
    x = x * 1
    x[key] = value
    return x


def hermitian(x):
    return x @ x.mT.conj() + nd.eye(x.shape[-1], dtype=x.dtype)


def projectors(v):
    """Return what is left of each column once its arbitrary phase is taken away."""
    return v[..., :, None, :] * v[..., None, :, :].conj()


def triplets(u, s, vh):
    count = s.shape[-1]
    return u[..., :, None, :count] * vh[..., :count, :].mT[..., None, :, :], s


def spectrum(values, vectors):
    return (nd.exp(values) * projectors(vectors)).sum(-1)


SCOPE = {
    "nd": nd,
    "np": np,
    "la": nd.linalg,
    "fft": nd.fft,
    "blas": nd.blas,
    "s_": np.s_,
    "rng": lambda: nd.random.Generator(0),
    "I": np.eye(3) * 2,
    "ROWS": np.array([2, 0, 2, -1]),
    "MASK": np.arange(12).reshape(3, 4) % 3 == 1,
    "CSR": lambda: nd.sparse.csr([1.0, 2.0, -3.0], [2, 0, 3], [0, 1, 1, 3], (3, 4)),
    **{f.__name__: f for f in (assigned, hermitian, projectors, triplets, spectrum)},
}

HOLOMORPHIC = """negative positive abs sign square sqrt reciprocal conj real imag exp exp2 expm1 log
    log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh sinc"""
BINARY = "maximum minimum fmax fmin hypot atan2 logaddexp nextafter"
REAL_ONLY = """cbrt erf erfc erfinv sigmoid degrees radians floor ceil trunc"""
SHAPING = """copy ravel flatten flip permute_dims matrix_transpose squeeze expand_dims diagonal
    atleast_1d atleast_2d atleast_3d ascontiguousarray asfortranarray asarray array unstack tril
    triu trace diag diagflat cumsum cumprod nancumsum nancumprod diff gradient trapezoid cov
    corrcoef nan_to_num from_dlpack"""
REDUCING = "sum prod mean var std nansum nanprod nanmean nanvar nanstd average"
ORDERING = "max min nanmax nanmin ptp median nanmedian logsumexp"
TRANSFORMS = "fft ifft irfft hfft"
TRANSFORMS_N = "fftn ifftn irfftn fft2 ifft2 irfft2"
M, STACK, TALL, WIDE = (3, 3), (2, 3, 3), (4, 3), (3, 4)

ELEMENTWISE = [
    *(case(f"nd.{name}(a)", z=True) for name in HOLOMORPHIC.split()),
    *(case(f"nd.{name}(a)") for name in REAL_ONLY.split()),
    *(case(f"nd.{name}(a * 4 - 2.1)") for name in ["relu", "softplus", "silu", "gelu", "abs"]),
    *(
        case(f"nd.{name}(a, b)", z=True)
        for name in ["add", "subtract", "multiply", "divide", "pow"]
    ),
    *(
        case(f"nd.{name}(a, b), nd.{name}(a, 0.511), nd.{name}(0.511, b)")
        for name in BINARY.split()
    ),
    *(case(f"nd.{name}(a * 3, -b)") for name in ["remainder", "fmod", "floor_divide", "divmod"]),
    *(
        case(f"a ** {power}", z=True)
        for power in [0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, -1.5, 2.5, -16]
    ),
    case("a ** 0.3, 2 ** a, a ** np.arange(4), a ** np.float32(3), nd.pow(a, 20)", z=True),
    case("nd.acosh(a + 1)", z=True),
    case("nd.rint(a * 3), nd.round(a, 1), nd.round(a * 100, -1)"),
    case("nd.gelu(a * 4 - 2, approximate=True), nd.sinc(a - 0.5)"),
    case("nd.copysign(a - 0.511, b - 0.511)"),
    case("nd.heaviside((a > 0.511) * a, b)"),
    case("nd.where(MASK, a, b), nd.where(a.real > 0.511, a, 1)", z=True),
    case("nd.clip(a, b * 0.8, 0.711)"),
    case("nd.linalg.vector_norm(a, axis=1)", z=True),
]

OTHERS = [
    *(case(f"nd.{name}(a)", z=True) for name in SHAPING.split()),
    *(
        case(f"nd.{name}(a), nd.{name}(a, (2, 0)), nd.{name}(a, 1, keepdims=True)", (2, 3, 4), z=z)
        for names, z in [(REDUCING, True), (ORDERING, False)]
        for name in names.split()
    ),
    case("nd.fliplr(a), nd.flipud(a), nd.rot90(a), nd.r_[b, 1, a[0]], nd.c_[b, a.T]", z=True),
    case("nd.delete(a, 1, 0), nd.delete(a, [0, 2], 1), nd.insert(a, 1, b, 0)", z=True),
    case("nd.insert(a, [0, 2], b, 0), nd.vander(b), nd.angle(a - 0.5j)", z=True),
    case("nd.fabs(a - 0.55), nd.select([a < 0.3, a < 0.6], [a * a, b], a), nd.partition(a, 1)"),
    case("(x := a * 1, nd.copyto(x, b * b, where=a > 0.5), nd.fill_diagonal(x, b[:2]))[0]"),
    case("(x := a * 1, nd.put_along_axis(x, [[1], [0], [3]], b[:3, None], 1))[0]"),
    case("nd.softmax(a), nd.softmax(a, (0, 1), temperature=0.5)"),
    case("nd.log_softmax(a), nd.log_softmax(a, 0, temperature=3)"),
    case("nd.var(a, 0, ddof=1), nd.std(a, -1, correction=1)"),
    case("nd.nanmean(nd.where(MASK, nd.nan, a)), nd.nanmax(nd.where(MASK, nd.nan, a), 1)"),
    case("nd.nanvar(nd.where(MASK, nd.nan, a)), nd.nanmedian(nd.where(MASK, nd.nan, a), 1)"),
    case("nd.prod(a * ~MASK, 1), nd.cumulative_prod(a * ~MASK, axis=1)"),
    case("nd.cumulative_sum(a, axis=0, include_initial=True), nd.cumprod(a, 0)", z=True),
    case("nd.cumulative_max(a, 1), nd.cumulative_min(a, 0)"),
    case("nd.quantile(a, b, 1), nd.percentile(a, b * 90, method='hazen')"),
    case("nd.nanquantile(a, b, 0), nd.nanpercentile(a, 30, method='lower')"),
    case("nd.average(a, 1, b), nd.cov(a, aweights=b)"),
    case("nd.astype(a, nd.complex128), nd.full((2, 3, 4), a), nd.full_like(a, b)", z=True),
    case("nd.asarray([a[0], b, [a[1, 1], 1, 2, 3]])", z=True),
    # Views
    case("a[1], a[::-1, 1::2], a[1, 2], a[None, ..., -1], a.T[1:] * a[0, :3]", z=True),
    case("nd.reshape(a.T, (2, 6)), nd.reshape(a, (6, 2), 'F'), nd.swapaxes(a, 0, 1)"),
    case("nd.moveaxis(a, 0, 1), nd.broadcast_to(a[:, None], (2, 3, 2, 4))"),
    case("nd.broadcast_arrays(a, b), nd.meshgrid(a[0], b)"),
    case("nd.sliding_window_view(a, (2, 2)), nd.as_strided(b, (2, 3), (1, 1), unit='elements')"),
    case("nd.split(a, 2, 1), nd.array_split(a, 2), nd.hsplit(a, 2), nd.vsplit(a, 3)"),
    case("list(nd.tensors_along(a, 0))"),
    # Joins
    case("nd.concat([a, b[None], a * a]), nd.concat([a, b], None)", z=True),
    case("nd.stack([a, a * b], 1), nd.stack([*a, b] * 5)", z=True),
    case("nd.vstack([a, b]), nd.hstack([b, b]), nd.dstack([a, a]), nd.append(a, b)"),
    case("nd.column_stack([a.T, b])"),
    case("nd.roll(a, 1), nd.roll(a * a, (1, -2), (0, 1)), nd.tile(a, (2, 1, 2))", z=True),
    case("nd.repeat(a, 2, 0), nd.repeat(a, 2)"),
    case("nd.repeat(a, [2, 0, 1], 0)", z=True, jit=False),
    case("nd.pad(a, 1, constant_values=b[:2]), nd.diag(b, 1)"),
    case("[nd.pad(a, (2, 4), way) for way in ('edge', 'wrap', 'reflect', 'symmetric')]"),
    # Positions
    case("nd.take(a, ROWS), nd.take(a, ROWS, 0), nd.take(a, ROWS.reshape(2, 2), 1)", z=True),
    case("nd.take(a, 1, 1), nd.take(a.T, [9, -7], 0, mode='wrap'), nd.take(a, [], 0)"),
    case("nd.take_along_axis(a, ROWS[:3, None]), nd.take_along_axis(a, ROWS[None], 0)", z=True),
    case("nd.take_along_axis(a[:1], np.array([[0, 0], [3, 0]]))"),
    case("a[ROWS], a[ROWS, :], a[ROWS.reshape(2, 2).T], a[:, ROWS], a.T[ROWS]", z=True),
    case("a[ROWS, ROWS], a[np.arange(3), ROWS[:3]], a[ROWS[:, None], ROWS], a[1, ROWS]"),
    case("a[ROWS % 2, :, ROWS], a[:, ROWS, None, 1:], a.reshape(6, 4)[ROWS]", (2, 3, 4)),
    case("a[MASK], a[MASK[:, 1]], a[:, MASK[0]]", z=True),
    case("a[a.real > 0.511]", z=True, jit=False),
    case("assigned(a, ROWS, b), assigned(a, s_[ROWS, ROWS], b), assigned(a, (1, 2), b[0])", z=True),
    case("assigned(a, MASK, b[0]), assigned(a, s_[:, ROWS], a), assigned(a, s_[1:], a[:-1])"),
    case("assigned(a, MASK, b), assigned(a, MASK[:, 1], b)", jit=False),
    *(
        case(f"nd.scatter_update(a * 1, ROWS, b, '{op}', {axis})", (3, 4), shape, z=op < "max")
        for op in ["assign", "add", "sub", "mul", "div", "min", "max"]
        for axis, shape in [(0, (4, 4)), (1, (3, 4))]
    ),
    case("nd.sort(a), nd.sort(a, 0, descending=True), nd.topk(a, 2).values"),
    case("nd.unique_values(a), nd.unique_counts(a), nd.unique_inverse(a)", jit=False),
    case("nd.unique_all(a), nd.unique(a), nd.unique(a, return_counts=True, axis=0)", jit=False),
    case("nd.bincount([2, 0, 2, 5], b) + a[0, 0]", jit=False),
    case("nd.interp(a, nd.sort(b), b**2, left=b[0]), nd.interp(a * 3, b, b**2, period=1)"),
    case("a.boolean_mask([1, 0, 1]), a.sequence_mask([1, 4, 0]), a.get('1:, 2')", jit=False),
    # Products
    *(
        case("nd.matmul(a, b)", *shapes, z=True)
        for shapes in [
            (WIDE, TALL),
            (WIDE, (4,)),
            ((4,), TALL),
            ((4,), (4,)),
            ((2, 3, 4), TALL),
            ((2, 3, 4), (4,)),
            ((4,), (2, 4, 3)),
            (WIDE, (2, 4, 3)),
            ((2, 1, 3, 4), (3, 4, 2)),
            ((9, 10), (10, 11)),
        ]
    ),
    case("nd.dot(a, b), nd.inner(a, b), nd.vdot(a[0], b), nd.vecdot(a, b)", z=True),
    case("nd.outer(a, b), nd.kron(a, b), nd.tensordot(a, a, (0, 0)), la.outer(b, b)", z=True),
    case("nd.einsum('ij,j,kj->ik', a, b, a), nd.einsum('ii', a[:, 1:])", z=True),
    case("nd.cross(a, b), la.diagonal(a), la.trace(a), la.multi_dot([b, a, a])", M, (3,)),
    case("nd.polyval(b, a)", z=True),
    *(
        case(f"nd.convolve(a, b, '{way}'), nd.correlate(b, a, '{way}')", (7,), (4,), z=True)
        for way in ["full", "same", "valid"]
    ),
    case("nd.convolve(a, b, 'valid'), nd.convolve(b, a, 'same')", (6,), (5,)),
    case("blas.axpy(b[0], a, a), blas.dot(b, b, conjugate=True), blas.nrm2(b)", z=True),
    case("blas.gemv(2, a, b), blas.ger(b[0], b, b), blas.gemm(1, a, a, trans_b='C')", z=True),
    case("blas.syrk(2, a, b[0], a[:, 1:])"),
    case("blas.trsv(a + I, b, lower=True), blas.trsv(a, b, unit_diagonal=True)", M, (3,), z=True),
    case("blas.trsm(2, a + I, b, side='right', trans_a='C')", M, TALL, z=True),
    case("CSR() @ b, CSR() @ a.T, a.T @ CSR(), CSR().T @ a", z=True, jit=False),
    case("CSR().to_sparse('coo') @ b, CSR().to_sparse('row_sparse') @ a.T", jit=False),
    case("(CSR() * a) @ b, (CSR() * a).to_dense(), a.T @ (CSR() * b)", jit=False),
    # Linear algebra
    case("la.inv(a + I), la.det(a), la.slogdet(a), la.matrix_power(a + I, -2)", STACK, z=True),
    *(case("la.solve(a + I, b)", STACK, shape, z=True) for shape in [(3,), (3, 2), (2, 1, 3, 2)]),
    case("la.tensorinv(a + I, 1), la.tensorsolve(a + I, b)", M, (3,)),
    case("la.cholesky(hermitian(a)), la.cholesky(hermitian(a), upper=True)", STACK, z=True),
    case("la.cholesky(a + I), la.cholesky(a + I, upper=True)", M),
    case("la.eigvalsh(a), la.eigvalsh(a, 'U'), projectors(la.eigh(a)[1])", STACK, z=True),
    case("spectrum(*la.eigh(hermitian(a), 'U'))", M, z=True),
    case("nd.exp(la.eigvals(a)).sum(), spectrum(*la.eig(a))", M, z=True),
    *(
        case(text, shape, z=True)
        for shape in [STACK, TALL, WIDE]
        for text in [
            "triplets(*la.svd(a, full_matrices=False)), la.svdvals(a)",
            "triplets(*la.svd(a)), projectors(la.svd(a).U[..., :2])",
            "la.qr(a), la.qr(a, 'r'), la.qr(a, 'complete').Q[..., :3]",
            "la.pinv(a)",
        ]
    ),
    case("la.lstsq(a, b)", TALL, (4,), z=True, jit=False),
    case("la.lstsq(a, b)", WIDE, (3, 2), jit=False),
    case("la.cond(a), la.cond(a + I, 1), la.cond(a, -2)", M),
    case("[la.vector_norm(a, ord=p) for p in (1, 2, 3, -1, nd.inf, -nd.inf)]", z=True),
    case("[la.matrix_norm(a, ord=p) for p in ('fro', 'nuc', 1, 2)], la.norm(a, axis=0)", z=True),
    # Transforms
    *(
        case(f"fft.{name}(a), fft.{name}(a, 7, 0, 'ortho'), fft.{name}(a, 2, 1, 'forward')", z=z)
        for names, z in [(TRANSFORMS, True), ("rfft ihfft", False)]
        for name in names.split()
    ),
    *(case(f"fft.{name}(a)", z=True) for name in [*TRANSFORMS_N.split(), "fftshift", "ifftshift"]),
    case("fft.rfftn(a), fft.rfft2(a, (4, 3))"),
    # NumPy's keywords, ufunc methods and rarer names.
    case("nd.divide(a, b, a * a, where=MASK), nd.multiply(a, b, dtype=complex)", z=True),
    case(
        "a.sum(0, where=MASK, initial=b[0]), a.prod(1, where=MASK), a.var(1, where=~MASK)", z=True
    ),
    case("a.max(1, where=MASK, initial=b[0]), a.min(initial=0.511), a.mean(where=MASK)"),
    case("nd.maximum.reduce([a, a[::-1] * 0.9]), nd.logaddexp.reduce(a), nd.minimum.accumulate(a)"),
    case("nd.add.reduceat(a, [0, 2, 2, 3, 1], 1), nd.divide.outer(a, b)", z=True),
    case("nd.add.at(x := a * 1, ([0, 0], [1, 1]), b[:2]) or nd.multiply.at(x, ROWS, b) or x"),
    case("nd.put(x := a.T * 1, [1, 7, 2], b[:2]) or (x, a.T.flat[1::3])", z=True),
    case("nd.putmask(x := a * 1, MASK, b) or x, nd.resize(b, (3, 3))", z=True),
    case(
        "nd.place(x := a * 1, MASK, b[:3]) or nd.trim_zeros(x[0]), nd.extract(MASK, a)", jit=False
    ),
    case("nd.compress([1, 0, 1], a, 0), nd.piecewise(a, [MASK], [nd.exp, nd.sin])", jit=False),
    case("nd.block([[a], [b]]), nd.choose(MASK, [a, b]), nd.polyder(b)", z=True),
    case("nd.apply_along_axis(nd.cumprod, 0, a), nd.fromfunction(b.pow, (4,))", z=True),
    case("nd.modf(a * 3)[0], nd.frexp(a * 1.1)[0], nd.ldexp(a, ROWS), nd.float_power(a, b)"),
    case("nd.unwrap(a * 9), nd.spacing(a * 1.1) * a"),
    case("[x for _, x in nd.ndenumerate(b)]")._replace(is_traceable=False),
    case("rng().triangular(-a, b, a + 1)"),
    # Draws move with their parameters.
    case("rng().normal(a, b), rng().uniform(a, b + 1), rng().exponential(a)"),
    case("rng().truncated_normal(a, b, lower=-a, upper=b), rng().truncated_normal(lower=b + 1)"),
    case("rng().truncated_normal(lower=-nd.inf, upper=a), rng().bernoulli(a) * a"),
    case("rng().permutation(a), rng().choice(a, 5, p=b / b.sum(), axis=1)"),
]


def leaves(tree):
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [tree]


def function_of(text, **names):
    return defined(f"def function(a, b=None): return ({text})", SCOPE | names)["function"]


def loss_of(text, **names):
    """Return a real function that depends, not linearly, on all that the expression gives."""
    function = function_of(text, **names)

    def loss(*args):
        total = 0
        for y in leaves(function(*args)):
            weights = np.cos(np.arange(1.0, y.size + 1)).reshape(y.shape)
            if y.dtype.kind == "c":
                y = y.real + y.imag * weights
            total = total + (y * weights + y * y * 0.1).sum()
        return total

    return loss


def points(shapes, is_complex, seed):
    rng = np.random.default_rng(seed)
    sizes = [int(np.prod(shape)) for shape in shapes]
    numbers = np.linspace(0.2, 0.9, sum(sizes)) + rng.uniform(0, 0.2 / sum(sizes), sum(sizes))
    numbers = rng.permutation(numbers)
    if is_complex:
        numbers = numbers + 1j * rng.uniform(0.1, 0.5, numbers.size)
    parts = np.split(numbers, np.cumsum(sizes)[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def along(gradients, directions):
    return sum((g.conj() * v).real.sum() for g, v in zip(gradients, directions, strict=True))


def check(loss, at, *, order=2, wrap=lambda f: f, step=1e-6):
    """Compare derivatives with central differences along a random direction, and so on upwards."""
    rng = np.random.default_rng(order)
    directions = [rng.normal(size=x.shape) for x in at]
    directions = [
        v * np.exp(6j * v) if np.iscomplexobj(x) else v for v, x in zip(directions, at, strict=True)
    ]
    gradient = nd.grad(loss, tuple(range(len(at))))
    found = wrap(gradient)(*map(nd.asarray, at))
    assert [(g.shape, g.dtype) for g in found] == [(x.shape, x.dtype) for x in at]
    with nd.config(mode="eager"):
        ahead, behind = (
            float(loss(*(nd.asarray(x + h * v) for x, v in zip(at, directions, strict=True))))
            for h in (step, -step)
        )
    rounding = 1e-14 * max(abs(ahead), 1) / step
    slope = float(along(found, directions))
    np.testing.assert_allclose(slope, (ahead - behind) / (2 * step), rtol=1e-6, atol=rounding)
    if order > 1:
        check(lambda *x: along(gradient(*x), directions), at, order=order - 1, wrap=wrap, step=step)
