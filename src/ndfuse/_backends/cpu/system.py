"""What native code needs from the operating system: executable pages, and C functions by name."""

import ctypes
import mmap
import os
import sys
from ctypes import c_int, c_int64, c_size_t, c_ssize_t, c_uint32, c_void_p
from functools import cache

if sys.platform == "win32":
    YIELD = "SwitchToThread"

    _COMMIT_AND_RESERVE, _RELEASE = 0x3000, 0x8000
    _READ_WRITE, _READ_EXECUTE = 0x04, 0x20

    @cache
    def _libraries() -> tuple[ctypes.CDLL, ...]:
        kernel = ctypes.CDLL("kernel32", use_last_error=True)
        kernel.VirtualAlloc.argtypes = c_void_p, c_size_t, c_uint32, c_uint32
        kernel.VirtualAlloc.restype = c_ssize_t
        kernel.VirtualProtect.argtypes = c_void_p, c_size_t, c_uint32, c_void_p
        kernel.VirtualFree.argtypes = c_void_p, c_size_t, c_uint32
        # A function with a large frame calls `__chkstk`, which is in ntdll.
        return kernel, ctypes.CDLL("ucrtbase"), ctypes.CDLL("ntdll")

    def _checked(result: int) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    def allocate(size: int) -> int:
        return _checked(_libraries()[0].VirtualAlloc(None, size, _COMMIT_AND_RESERVE, _READ_WRITE))

    def make_executable(address: int, size: int) -> None:
        before = ctypes.byref(c_uint32())
        _checked(_libraries()[0].VirtualProtect(address, size, _READ_EXECUTE, before))

    def free(address: int, size: int) -> None:
        _libraries()[0].VirtualFree(address, 0, _RELEASE)

else:
    YIELD = "sched_yield"

    @cache
    def _libraries() -> tuple[ctypes.CDLL, ...]:
        process = ctypes.CDLL(None, use_errno=True)
        process.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_int64
        process.mmap.restype = c_ssize_t
        process.mprotect.argtypes = c_void_p, c_size_t, c_int
        process.munmap.argtypes = c_void_p, c_size_t
        return (process,)

    def _checked(result: int) -> int:
        if result == -1:
            error = ctypes.get_errno()
            raise OSError(error, os.strerror(error))
        return result

    def allocate(size: int) -> int:
        access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        return _checked(_libraries()[0].mmap(None, size, access, kind, -1, 0))

    def make_executable(address: int, size: int) -> None:
        _checked(_libraries()[0].mprotect(address, size, mmap.PROT_READ | mmap.PROT_EXEC))

    def free(address: int, size: int) -> None:
        _libraries()[0].munmap(address, size)


def function_named(name: str) -> int | None:
    """Return the address of a function of the C library or the system, if there is one."""
    for library in _libraries():
        try:
            return ctypes.cast(library[name], c_void_p).value
        except AttributeError:
            continue
    return None
