"""The part of CuPy that ndfuse calls, over main memory, with CuPy's limits and its surprises.

As in CuPy, arrays do not convert to NumPy's, nor NumPy's to them; an index out of range wraps
round; of duplicate indices any may win; most results are in C order; and nothing but kernels may
run while a stream is captured. Fresh memory holds rubbish, and is fenced to catch stray writes. The
functions that are defined here say how else CuPy 14.2 and NVIDIA's libraries differ from NumPy.
"""

import ctypes
import operator
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import scipy.sparse

from cuda_emulator import toolchain
from ndfuse._ops.interchange.dlpack import _name_of, _pointer_in, _Tensor, _Versioned

GPUS = 2
LARGEST_BLOCK = 1 << 30
_FENCE, _ALIGNMENT, _RUBBISH = 256, 256, 0x01
_DL_CPU, _DL_CUDA = 1, 2

# How many kernels, graphs, uploads and downloads there have been, and calls of each function.
events = Counter()
_idle = {}


class _Thread(threading.local):
    device = 0
    stream = None


_this = _Thread()


def _not_capturing():
    assert _this.stream is None or _this.stream.captured is None, "the stream is being captured"


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Device:
    compute_capability = "90"
    mem_info = (80 << 30, 80 << 30)

    def __init__(self, number):
        self.id = number
        self._before = threading.local()

    def __enter__(self):
        vars(self._before).setdefault("ids", []).append(_this.device)
        _this.device = self.id

    def __exit__(self, *error):
        _this.device = self._before.ids.pop()

    def synchronize(self):
        events["synchronize"] += 1


class _Block:
    """As in CuPy's pool, a request gets the memory of the last one of its size that died."""

    def __init__(self, size):
        if size > LARGEST_BLOCK:
            self.bytes = None
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        self.size, self.device_id = size, _this.device
        idle = _idle.get((size, self.device_id))
        self.bytes = idle.pop() if idle else np.empty(size + 2 * _FENCE + _ALIGNMENT, np.uint8)
        self.bytes[:] = _RUBBISH
        self.start = _FENCE + -self.bytes.ctypes.data % _ALIGNMENT
        self.ptr = self.bytes.ctypes.data + self.start

    def check(self):
        fences = self.bytes[: self.start].tobytes() + self.bytes[self.start + self.size :].tobytes()
        assert not fences.strip(bytes([_RUBBISH])), "a kernel wrote outside its memory"

    def __del__(self):
        if self.bytes is not None:
            self.check()
            self.bytes[:] = _RUBBISH
            if self.size < 1 << 20:
                _idle.setdefault((self.size, self.device_id), []).append(self.bytes)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        assert 0 <= device_id < GPUS
        self.ptr, self.size, self.owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def alloc(size):
    return MemoryPointer(_Block(size), 0)


def _over(pointer, shape, dtype, strides):
    interface = {"shape": tuple(shape), "strides": strides, "typestr": f"|V{dtype.itemsize}"}
    interface |= {"data": (pointer.ptr, False), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=pointer)).view(dtype)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None
    # Only a view that CuPy itself makes has a base. An array over a given pointer has none.
    base = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        dtype = np.dtype(dtype)
        self.data = memptr or alloc(int(np.prod(shape)) * dtype.itemsize)
        self._host = host = _over(self.data, shape, dtype, strides)
        self.shape, self.dtype, self.strides = host.shape, dtype, host.strides
        self.ndim, self.size, self.flags = host.ndim, host.size, host.flags
        self.device = Device(self.data.device_id)
        low, high = np.lib.array_utils.byte_bounds(host)
        memory = self.data.mem
        assert not host.size or memory.ptr <= low <= high <= memory.ptr + memory.size

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._host)

    imag = property(fset=lambda self, value: setattr(_unwrapped(self), "imag", value))

    def get(self):
        _not_capturing()
        events["download"] += self.size > 1
        return self._host.copy()

    def __getitem__(self, key):
        return _computed(operator.getitem, self, self._wrapped(key))

    def __setitem__(self, key, value):
        # The first of duplicates wins here, where NumPy lets the last.
        places = np.arange(self.size).reshape(self.shape)[_unwrapped(self._wrapped(key))]
        values = np.broadcast_to(_unwrapped(value), np.shape(places))
        self._host.flat[np.ravel(places)[::-1]] = values.ravel()[::-1]

    def _wrapped(self, key):
        if type(key) is ndarray and key.dtype.kind in "iu":
            return key % len(self)
        return key

    @property
    def __cuda_array_interface__(self):
        return {**self._host.__array_interface__, "stream": 1, "device_for_tests": self.device.id}

    def __dlpack_device__(self):
        return _DL_CUDA, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("unsupported device requested, or a copy")
        return _relabelled(self._host.__dlpack__(max_version=max_version), _DL_CUDA, self.device.id)


def _relabelled(capsule, *device):
    name = _name_of(capsule)
    address = _pointer_in(capsule, name)
    is_versioned = name == b"dltensor_versioned"
    tensor = (
        _Versioned.from_address(address).tensor if is_versioned else _Tensor.from_address(address)
    )
    tensor.device = (ctypes.c_int32 * 2)(*device)
    return capsule


def _sharing(host, device):
    low, high = np.lib.array_utils.byte_bounds(host)
    pointer = MemoryPointer(UnownedMemory(low, high - low, host, device), host.ctypes.data - low)
    return ndarray(host.shape, host.dtype, pointer, host.strides)


def from_dlpack(array):
    kind, device = array.__dlpack_device__()
    assert kind == _DL_CUDA
    capsule = _relabelled(array.__dlpack__(stream=1, max_version=(1, 0), copy=None), _DL_CPU, 0)
    return _sharing(np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)), device)


def asarray(a, *, blocking=False):
    if type(a) is ndarray:
        return a
    if interface := getattr(a, "__cuda_array_interface__", None):
        interface = {**interface, "data": (interface["data"][0], False)}
        host = np.asarray(SimpleNamespace(__array_interface__=interface, owner=a))
        return _sharing(host, interface["device_for_tests"])
    events["upload"] += 1
    return _fresh(np.asarray(a))


def _fresh(host):
    _not_capturing()
    array = ndarray(host.shape, host.dtype)
    array._host[...] = host
    return array


def _unwrapped(value):
    if type(value) is ndarray:
        assert value.device.id == _this.device, "the array is not on the current device"
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else value


def _computed(function, *args, **options):
    """Call NumPy. A result that is a view of the first argument stays one."""
    _not_capturing()
    with np.errstate(all="ignore"):
        found = function(*_unwrapped(args), **{k: _unwrapped(v) for k, v in options.items()})

    def wrapped(result):
        if isinstance(result, tuple):
            return tuple(map(wrapped, result))
        if not isinstance(result, np.ndarray | np.generic):
            return result
        source = options.get("out", args[0])
        if type(source) is ndarray and np.may_share_memory(result, source._host):
            start = MemoryPointer(source.data.mem, result.ctypes.data - source.data.mem.ptr)
            view = ndarray(result.shape, result.dtype, start, result.strides)
            view.base = source
            return view
        return _fresh(result)

    return wrapped(found)


def _function(function):
    def counted(*args, **options):
        events[function.__name__] += 1
        return _computed(function, *args, **options)

    return counted


def _namespace(module, names):
    return {name: _function(getattr(module, name)) for name in names.split()}


_METHODS = "all any astype copy item max min ravel reshape swapaxes view"
_OPERATORS = "add and bool eq ge gt int invert le lt mod mul ne neg or sub"
for _name in [*_METHODS.split(), *(f"__{name}__" for name in _OPERATORS.split())]:
    setattr(ndarray, _name, _function(getattr(np.ndarray, _name)))


class Stream:
    captured = None

    def __init__(self, non_blocking=False):
        assert non_blocking, "a capture on a blocking stream would forbid the default stream's use"

    def __enter__(self):
        _this.stream = self
        return self

    def __exit__(self, *error):
        _this.stream = None

    def begin_capture(self):
        self.captured = []

    def end_capture(self):
        captured, self.captured = self.captured, None

        def launch():
            events["graph"] += 1
            for kernel in captured:
                kernel()

        return SimpleNamespace(launch=launch)


class Module:
    def load(self, cubin):
        assert type(cubin) is bytes
        self._kernel, self._device = toolchain.Kernel(cubin), _this.device

    def get_function(self, name):
        assert name == "kernel"
        return self._launch

    def _launch(self, grid, block, args):
        (parameter,) = args
        assert parameter.size == 1 and self._device == _this.device
        run = partial(self._kernel.run, *grid, *block, parameter.tobytes())
        if _this.stream is not None and _this.stream.captured is not None:
            _this.stream.captured.append(run)
        else:
            events["kernel"] += 1
            run()


class csr_matrix:
    def __init__(self, arrays, shape, copy=False):
        assert copy, "CuPy would sort the caller's own arrays"
        self._host = scipy.sparse.csr_array(_unwrapped(arrays), shape, copy=True)

    @property
    def T(self):
        turned = object.__new__(csr_matrix)
        turned._host = self._host.T
        return turned

    def __matmul__(self, other):
        events["spmm"] += 1
        assert other.dtype == self._host.dtype and other.dtype.char in "fdFD"
        return _fresh((self._host @ _unwrapped(other)).T).swapaxes(0, 1)


@contextmanager
def errstate(*, linalg):
    assert linalg == "raise"
    yield


def _solve(a, b):
    assert b.ndim == 1 or a.shape[:-1] == b.shape[:-1], "CuPy does not broadcast stacks"
    return np.linalg.solve(a, b)


def _with_axis_last(result, axis):
    """Return an equal array whose `axis` is the contiguous one."""
    return result.swapaxes(axis, -1).copy().swapaxes(axis, -1)


def _transform(function):
    return lambda a, n, axis, norm: _with_axis_last(function(a, n, axis, norm), axis)


def _scan(function):
    def scan(a, axis, dtype):
        assert a.size < 1 << 31, "the kernel counts in 32 bits"
        return _with_axis_last(_function(function)(a, axis, dtype), axis)

    return scan


def _order(a, axis):
    """A vector of floats has a radix sort, in which NaNs with a sign come first."""
    if a.ndim == 1 and a.dtype.char in "fd":
        bits = np.where(a == 0, 0, a).view(f"i{a.itemsize}")
        a = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return np.argsort(a, axis, kind="stable")


def argsort(a, axis=-1):
    events["argsort"] += 1
    return _with_axis_last(_computed(_order, a, axis), axis)


@_function
def sort(a, axis):
    return np.take_along_axis(a, _order(a, axis), axis)


def _by_columns(function):
    """cuSOLVER leaves its matrices in Fortran's order."""

    def factorise(a, *args, **options):
        found = _function(function)(a, *args, **options)
        parts = found if isinstance(found, tuple) else [found]
        turned = tuple(_with_axis_last(x, -2) if x.ndim == a.ndim else x for x in parts)
        return turned if isinstance(found, tuple) else turned[0]

    return factorise


def rfft(a, n, axis, norm):
    """cuFFT needs the alignment of a complex number, unless CuPy has a reason to copy first."""
    is_whole = a.base is None and a.flags.c_contiguous and (axis, n) == (a.ndim - 1, a.shape[-1])
    if is_whole and a.dtype.char in "fd" and a.data.ptr % (2 * a.dtype.itemsize):
        raise RuntimeError("CUFFT_INVALID_VALUE")
    return _function(np.fft.rfft)(a, n, axis, norm)


@_function
def irfft(a, n, axis, norm):
    """The result is undefined unless the first and Nyquist terms are real."""
    ends = [k for k in range(a.shape[axis]) if 2 * k in (0, n)]
    found = np.fft.irfft(a, n, axis, norm)
    return found + a.take(ends, axis).imag.sum(axis, found.dtype, keepdims=True)


@_function
def searchsorted(a, v, side):
    """All NaNs are equal, whatever the other part of a complex number is."""
    return np.searchsorted(
        *(np.where(x != x, np.nan, x) if x.dtype.kind == "c" else x for x in (a, v)), side
    )


@_function
def concatenate(arrays, axis):
    if len(arrays) > 8:
        assert all(abs(n) < 1 << 31 for x in arrays for n in x.strides), (
            "strides are cut to 32 bits"
        )
    return np.concatenate(arrays, axis)


_FUNCTIONS = """absolute add arange ascontiguousarray broadcast_to conjugate copyto divide isfinite
isnan matmul maximum minimum multiply negative nonzero subtract take_along_axis where zeros"""
_TRANSFORMS = _namespace(np.fft, "fft ifft") | {"irfft": irfft, "rfft": rfft}
_CUDA = (alloc, Device, MemoryPointer, Module, Stream, UnownedMemory)

NAMES = {
    **_namespace(np, _FUNCTIONS),
    **{item.__name__: item for item in (argsort, asarray, from_dlpack, ndarray)},
    "concatenate": concatenate,
    "searchsorted": searchsorted,
    "sort": sort,
    **{x.__name__: _scan(x) for x in (np.cumprod, np.cumsum)},
    "fft": SimpleNamespace(**{name: _transform(x) for name, x in _TRANSFORMS.items()}),
    "linalg": SimpleNamespace(
        **_namespace(np.linalg, "cholesky det eigvalsh inv slogdet"),
        **{x.__name__: _by_columns(x) for x in (np.linalg.eigh, np.linalg.qr, np.linalg.svd)},
        solve=_function(_solve),
    ),
    "cuda": SimpleNamespace(
        **{item.__name__: item for item in _CUDA},
        runtime=SimpleNamespace(CUDARuntimeError=CUDARuntimeError, getDeviceCount=lambda: GPUS),
    ),
}

MODULES = {
    "cupy": NAMES,
    "cupyx": {"errstate": errstate},
    "cupyx.scipy.sparse": {"csr_matrix": csr_matrix},
}
