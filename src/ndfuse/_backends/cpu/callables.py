"""Methods whose commonest cases run as native code, with no Python frame.

A method is an instance of a type that is made through CPython's C API. A call goes to a function of
the loop IR. That gets the call's arguments as its own, the method's address as its task, and a few
words of scratch memory. It stores a new reference in the first of those, or 0 with an exception
set. If it stores nothing, the call goes on to the Python function that the method stands in for.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache, update_wrapper
from types import FunctionType
from typing import Any

from ndfuse._backends.cpu import program, routines
from ndfuse._backends.cpu.jit import Code
from ndfuse._backends.cpu.threads import address_of_function

HEADER = object.__basicsize__

# The words of a method, after its header. The last `OWN_WORDS` are for its function to read.
_VECTORCALL, _DICT, _COUNT, _FUNCTION, _GENERAL, _CALL, OWN = range(HEADER, HEADER + 56, 8)
OWN_WORDS = 4

# From CPython's stable ABI.
_TP_CALL, _TP_DESCR_GET, _TP_MEMBERS, _TP_GETSET = 50, 54, 72, 73
_NO_INSTANCES, _IMMUTABLE, _HAS_VECTORCALL, _IS_METHOD = 1 << 7, 1 << 8, 1 << 11, 1 << 17
_SSIZE_T, _READ_ONLY = 19, 1

_ENTRY = f"""
define ptr @enter(ptr %method, ptr %arguments, i64 %flagged, ptr %keywords) nounwind {{
entry:
  %scratch = alloca [8 x i64]
  %count.at = getelementptr i8, ptr %method, i64 {_COUNT}
  %count = load i64, ptr %count.at
  %given = and i64 %flagged, {(1 << 63) - 1}
  %fits = icmp eq i64 %given, %count
  %bare = icmp eq ptr %keywords, null
  %usual = and i1 %fits, %bare
  br i1 %usual, label %attempt, label %decline
attempt:
  store ptr %method, ptr %scratch
  %function.at = getelementptr i8, ptr %method, i64 {_FUNCTION}
  %function = load ptr, ptr %function.at
  %task = ptrtoint ptr %method to i64
  call void %function(ptr %arguments, i64 %task, ptr %scratch)
  %result = load ptr, ptr %scratch
  %untouched = icmp eq ptr %result, %method
  br i1 %untouched, label %decline, label %done
done:
  ret ptr %result
decline:
  %general.at = getelementptr i8, ptr %method, i64 {_GENERAL}
  %general = load ptr, ptr %general.at
  %call.at = getelementptr i8, ptr %method, i64 {_CALL}
  %call = load ptr, ptr %call.at
  %answer = call ptr %call(ptr %general, ptr %arguments, i64 %flagged, ptr %keywords)
  ret ptr %answer
}}
"""


def _structure(*kinds: Any) -> Any:
    fields = [(f"field{n}", kind) for n, kind in enumerate(kinds)]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


def _api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def api_address(name: str) -> int:
    return address_of_function(getattr(ctypes.pythonapi, name))


def for_good(thing: object) -> int:
    """Return an object's address, and never let it be freed, even while Python exits."""
    _api("Py_IncRef", None, ctypes.py_object)(thing)
    return id(thing)


@cache
def _method_type() -> Any:
    text, number, size, pointer = ctypes.c_char_p, ctypes.c_int, ctypes.c_ssize_t, ctypes.c_void_p
    members = (_structure(text, number, size, number, text) * 3)(
        (b"__vectorcalloffset__", _SSIZE_T, _VECTORCALL, _READ_ONLY),
        (b"__dictoffset__", _SSIZE_T, _DICT, _READ_ONLY),
    )
    properties = (_structure(text, pointer, pointer, text, pointer) * 2)(
        (b"__dict__", api_address("PyObject_GenericGetDict"))
    )
    binding = _api("PyType_GetSlot", pointer, ctypes.py_object, number)(FunctionType, _TP_DESCR_GET)
    slots = (_structure(number, pointer) * 5)(
        (_TP_CALL, api_address("PyVectorcall_Call")),
        (_TP_DESCR_GET, binding),
        (_TP_MEMBERS, ctypes.addressof(members)),
        (_TP_GETSET, ctypes.addressof(properties)),
    )
    flags = _NO_INSTANCES | _IMMUTABLE | _HAS_VECTORCALL | _IS_METHOD
    specification = _structure(text, number, number, ctypes.c_uint, pointer)(
        b"ndfuse.native_method", OWN + 8 * OWN_WORDS, 0, flags, ctypes.addressof(slots)
    )
    for_good((members, properties, slots, specification))
    return _api("PyType_FromSpec", ctypes.py_object, pointer)(ctypes.addressof(specification))


@cache
def _entry() -> int:
    with program.compiling():
        for_good(code := Code(_ENTRY, program.target(), "enter"))
    return code.addresses["enter"]


def native_method(
    general: Callable[..., Any], count: int, routine: routines.Routine, *own: int
) -> Callable[..., Any]:
    """Return a method that tries `routine` on calls with `count` arguments, and else `general`."""
    code = program.loaded(routines.assembly(routine, program.target())[0], program.target())
    for_good(code)
    words: list[Any] = [_entry(), 0, count, code.addresses["kernel"], for_good(general)]
    words += [api_address("PyObject_Vectorcall"), *own]
    allocate = _api("PyType_GenericAlloc", ctypes.py_object, ctypes.py_object, ctypes.c_ssize_t)
    method: Callable[..., Any] = allocate(_method_type(), 0)
    (ctypes.c_int64 * len(words)).from_address(for_good(method) + HEADER)[:] = words
    return update_wrapper(method, general)
