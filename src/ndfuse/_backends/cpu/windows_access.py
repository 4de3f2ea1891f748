"""Who may change a file on Windows, where an access control list says so and `st_mode` does not."""

import ctypes
import struct
import sys
from ctypes import byref, c_uint32, c_void_p, c_wchar_p

assert sys.platform == "win32"

_security, _kernel = ctypes.WinDLL("advapi32", use_last_error=True), ctypes.WinDLL("kernel32")

# The system, its administrators, and two names for a file's own owner.
_TRUSTED = frozenset(("S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"))
# The rights to write, append, delete a child, delete, change the list or the owner, and two that
# stand for several of those.
_CHANGING = 0x2 | 0x4 | 0x40 | 0x1_0000 | 0x4_0000 | 0x8_0000 | 0x1000_0000 | 0x4000_0000
_FILE, _OWNER_AND_LIST = 1, 5
_THIS_PROCESS, _ITS_USER, _USER_BYTES = c_void_p(-4), 1, 128
# An entry is its kind, its rights, and then whom it is for.
_ENTRY, _ALLOWS, _DENIES = struct.Struct("<B3xI"), 0, 1


def _check(has_worked: int) -> None:
    if not has_worked:
        raise ctypes.WinError(ctypes.get_last_error())


def _name(identifier: c_void_p) -> str:
    text = c_wchar_p()
    _check(_security.ConvertSidToStringSidW(identifier, byref(text)))
    name = text.value or ""
    _kernel.LocalFree(text)
    return name


def _user() -> str:
    room, size = ctypes.create_string_buffer(_USER_BYTES), byref(c_uint32())
    _check(_security.GetTokenInformation(_THIS_PROCESS, _ITS_USER, room, _USER_BYTES, size))
    return _name(c_void_p.from_buffer(room))


def is_private(path: str) -> bool:
    """Whether only this user and the machine's administrators can change a file or a directory."""
    owner, entries, whole, entry = (c_void_p() for _ in range(4))
    places = byref(owner), None, byref(entries), None, byref(whole)
    if error := _security.GetNamedSecurityInfoW(path, _FILE, _OWNER_AND_LIST, *places):
        raise ctypes.WinError(error)
    try:
        # A file with no list is open to everyone.
        if not entries:
            return False
        writers, number = {_name(owner)}, 0
        while _security.GetAce(entries, number, byref(entry)):
            address, number = entry.value or 0, number + 1
            kind, rights = _ENTRY.unpack(ctypes.string_at(address, _ENTRY.size))
            if kind != _DENIES and rights & _CHANGING:
                if kind != _ALLOWS:
                    return False
                writers.add(_name(c_void_p(address + _ENTRY.size)))
        return writers <= _TRUSTED | {_user()}
    finally:
        _kernel.LocalFree(whole)
