"""What NumPy's functions cost beyond what a region would, and the shapes of their results.

These are rough, in nanoseconds of a modest processor, and only decide when to compile. A function
that is not named here is taken not to compile. A test holds the names to those that regions know.
"""

# One operation on numbers, reading or writing one element, and making a view.
NUMBER, ELEMENT, VIEW, CALL = 50, 110, 220, 100

# One operation on arrays, a reduction, and one draw.
OPERATION, REDUCTION, DRAW = 700, 3000, 400

# For each element: of arithmetic, of that beyond the cache, of that into pages which the system has
# to map, of `exp` or the like, and of a power.
ARITHMETIC, UNCACHED, UNMAPPED, FUNCTION, POWER = 0.5, 1.0, 3.0, 4.0, 10.0
CACHED_ELEMENTS, MAPPED_ELEMENTS = 50_000, 1_000_000

# For each number in an array that is drawn.
DRAWN = 8.0

# What a region adds to a call that Python makes for it.
DELEGATION = 2000

# For each element of a column, since NumPy reads its cache lines again in each operation.
STRIDED = 1.5

# Entering a region from Python, reading one more variable there, and handing back an array.
ENTRY, INPUT, RESULT = 6000, 300, 1200

# Moving a frame's variables to where regions can reach them, and back, and starting a shell for the
# statements that stay in Python.
TAKEOVER, SHELL = 8000, 12000

ARITHMETIC_UFUNCS = frozenset(
    [
        "add",
        "subtract",
        "multiply",
        "divide",
        "negative",
        "positive",
        "absolute",
        "fabs",
        "square",
        "sqrt",
        "maximum",
        "minimum",
        "logical_and",
        "logical_or",
        "logical_not",
        "less",
        "greater",
        "equal",
        "not_equal",
        "isnan",
        "sign",
        "floor",
        "ceil",
    ]
)

# The result has the broadcast shape of the arguments.
ELEMENTWISE = frozenset(
    [
        "where",
        "clip",
        "round",
        "astype",
        "copy",
        "array",
        "asarray",
        "real",
        "imag",
        "conj",
        "conjugate",
        "around",
        "isclose",
        "roll",
        "flip",
        "flipud",
        "fliplr",
        "cumsum",
        "cumprod",
        "diff",
        "triu",
        "tril",
        "cross",
        "fill",
        "zeros_like",
        "ones_like",
        "full_like",
        "empty_like",
    ]
)

# The result lacks the axis `axis`, or all of them.
REDUCTIONS = frozenset(
    [
        "sum",
        "prod",
        "max",
        "min",
        "amax",
        "amin",
        "any",
        "all",
        "argmax",
        "argmin",
        "mean",
        "var",
        "std",
        "count_nonzero",
        "norm",
        "trace",
        "item",
        "reduce",
        "allclose",
        "array_equal",
        "ptp",
        "searchsorted",
    ]
)

PRODUCTS = frozenset(["dot", "matmul", "vdot", "inner"])

# The first argument is the result's shape.
CREATION = frozenset(["zeros", "ones", "empty", "full", "ndarray"])

# The result is about as large as the arguments together.
OTHERS = frozenset(
    [
        "transpose",
        "swapaxes",
        "reshape",
        "ravel",
        "flatten",
        "expand_dims",
        "diagonal",
        "nonzero",
        "repeat",
        "tile",
        "meshgrid",
        "outer",
        "concatenate",
        "stack",
        "hstack",
        "vstack",
        "column_stack",
        "arange",
        "linspace",
        "eye",
        "identity",
        "histogram",
        "bincount",
        "shape",
        "size",
        "ndim",
        "errstate",
        "finfo",
        "iinfo",
        "dtype",
        "result_type",
        "promote_types",
        "append",
        "asanyarray",
        "at",
        "atleast_1d",
        "atleast_2d",
        "diag",
        "fill_diagonal",
        "flatnonzero",
        "isscalar",
        "moveaxis",
        "squeeze",
        "take",
        "extract",
        "place",
    ]
)

# Methods of NumPy's generators, each with the place of its argument `size`, and its cost.
DRAWS = {
    "random": (0, DRAW), "random_sample": (0, DRAW), "rand": (0, DRAW), "randn": (0, DRAW),
    "standard_normal": (0, DRAW), "standard_exponential": (0, DRAW), "exponential": (1, DRAW),
    "poisson": (1, DRAW), "uniform": (2, 2 * DRAW), "normal": (2, DRAW), "gamma": (2, DRAW),
    "beta": (2, DRAW), "randint": (2, 5 * DRAW), "random_integers": (2, 5 * DRAW),
    "integers": (2, 4 * DRAW), "choice": (1, 15 * DRAW), "permutation": (0, 8 * DRAW),
    "shuffle": (1, 4 * DRAW), "binomial": (2, DRAW), "multinomial": (1, 2 * DRAW),
}  # fmt: skip

PYTHON_DRAWS = frozenset(
    ("random", "uniform", "randrange", "randint", "choice", "gauss", "normalvariate", "expovariate")
)

# Those of lists, dicts, sets and deques, and the functions of `heapq` and `bisect`.
CONTAINER_METHODS = frozenset((
    "append", "appendleft", "pop", "popleft", "get", "copy", "insert", "add", "remove", "discard",
    "sort", "reverse", "clear", "index", "count", "heappush", "heappop", "heapify", "bisect_left",
    "bisect_right", "extend",
))  # fmt: skip

BUILT_INS = frozenset(
    [
        "set",
        "deque",
        "sorted",
        "abs",
        "min",
        "max",
        "int",
        "float",
        "complex",
        "bool",
        "round",
        "pow",
        "divmod",
        "len",
        "range",
        "enumerate",
        "zip",
        "reversed",
        "sum",
        "any",
        "all",
        "tuple",
        "list",
        "isinstance",
        "type",
        "slice",
        "getattr",
        "hasattr",
        "super",
        "ord",
    ]
)
