"""Turning CUDA source into machine code with NVRTC. It needs no GPU.

CuPy's own compiler is not used, because it always asks for subnormal numbers to be flushed to zero.
"""

import hashlib
from importlib import import_module
from typing import Any

from ndfuse._backends.cpu import cache
from ndfuse._basics.errors import DeviceError

_STRICT = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise DeviceError(f"NVRTC failed with {result[0].name}")
    return result[1:]


def _read(measure: Any, copy: Any, program: Any) -> bytes:
    (size,) = _checked(measure(program))
    buffer = bytearray(size)
    _checked(copy(program, buffer))
    return bytes(buffer)


def compiled(source: str, architecture: str) -> bytes:
    """Return the cubin for an architecture such as `sm_90`, from the disk cache if it is there."""
    nvrtc = import_module("cuda.bindings.nvrtc")
    options = [option.encode() for option in (*_STRICT, f"--gpu-architecture={architecture}")]
    identity = repr((source, options, _checked(nvrtc.nvrtcVersion())))
    key = hashlib.blake2b(identity.encode(), digest_size=20).hexdigest()
    if code := cache.read(key):
        return code
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = _read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
            raise DeviceError(f"NVRTC could not compile a kernel:\n{log[:-1].decode()}")
        code = _read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    cache.write(key, code)
    return code
