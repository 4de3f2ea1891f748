"""Loading object code without LLVM, whose linker takes far longer to import than to use.

This knows only what our modules need on x86-64: code and constants, and 32-bit references to those
and to the process's own functions. It declines anything else, which LLVM then links if it can.
"""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from struct import Struct
from weakref import ReferenceType, ref

from ndfuse._backends.cpu import system

IS_SUPPORTED = sys.platform in ("linux", "win32")

# The records of ELF, without the fields that are not needed.
_HEADER = Struct("<6s12xH20xQ12xH2x")  # signature, machine, where the sections are, how many
_SECTION = Struct("<4xIQ8xQQIIQ8x")  # type, flags, start, size, link, info, alignment
_SYMBOL = Struct("<IBxHQ8x")  # name, binding and type, section, offset
_RELOCATION = Struct("<QIIq")  # offset, type, symbol, addend
_DISTANCE = Struct("<i")

_SIGNATURE, _X86_64 = b"\x7fELF\x02\x01", 62
_CONTENTS, _SYMBOLS, _RELOCATIONS = 1, 2, 4
_IS_WRITABLE, _IS_LOADED = 1, 2

# A reference is relative to its own place. It leads to a symbol, to code that calls the symbol, or
# to a word that holds the symbol's address.
_DIRECT, _CALL, _INDIRECT = 2, 4, (9, 41, 42)

# The process's functions may be over 2 GiB away. This jumps to the address in the word after it.
_JUMP = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"

# A module's address and size. It is unloaded by the first link after its owner has gone, and never
# by a finaliser: as Python exits, a daemon thread may still be inside it.
_loaded: dict[ReferenceType[object], tuple[int, int]] = {}


class _Unusual(Exception):
    """The code needs something that this loader lacks."""


def _append(image: bytearray, data: bytes, alignment: int) -> int:
    image += bytes(-len(image) % max(alignment, 1)) + data
    return len(image) - len(data)


def _jump_to(name: str) -> bytes:
    if (address := system.function_named(name)) is None:
        raise _Unusual
    return _JUMP + address.to_bytes(8, "little")


def _image(code: bytes) -> tuple[bytearray, dict[str, int]]:
    """Return bytes that can run from the start of any page, and where each symbol is in them."""
    signature, machine, table, count = _HEADER.unpack_from(code)
    if (signature, machine) != (_SIGNATURE, _X86_64):
        raise _Unusual
    sections = list(_SECTION.iter_unpack(code[table : table + count * _SECTION.size]))
    contents = [code[start : start + size] for _, _, start, size, *_ in sections]

    image, starts, symbols, strings = bytearray(), {}, b"", b""
    for number, (kind, flags, _, _, link, _, alignment) in enumerate(sections):
        if kind == _SYMBOLS:
            symbols, strings = contents[number], contents[link]
        elif flags & _IS_LOADED:
            if kind != _CONTENTS or flags & _IS_WRITABLE or alignment > mmap.PAGESIZE:
                raise _Unusual
            starts[number] = _append(image, contents[number], alignment)

    places, jumps, named = {}, {}, {}
    for number, (first, _, section, offset) in enumerate(_SYMBOL.iter_unpack(symbols)):
        name = strings[first : strings.index(0, first)].decode()
        if section in starts:
            places[number] = named[name] = starts[section] + offset
        elif name and not section:
            jumps[number] = _append(image, _jump_to(name), len(_JUMP))

    for (kind, _, _, _, _, patched, _), records in zip(sections, contents, strict=True):
        if kind == _RELOCATIONS and patched in starts:
            for offset, way, symbol, addend in _RELOCATION.iter_unpack(records):
                if symbol in places and way in (_DIRECT, _CALL):
                    to = places[symbol]
                elif symbol in jumps and (way == _CALL or way in _INDIRECT):
                    to = jumps[symbol] + (way != _CALL) * len(_JUMP)
                else:
                    raise _Unusual
                place = starts[patched] + offset
                _DISTANCE.pack_into(image, place, to + addend - place)
    return image, named


def link(code: bytes, names: Sequence[str], owner: object) -> dict[str, int] | None:
    """Load object code for as long as `owner` lives, and return the addresses of some functions.

    Return None, with nothing loaded, for code that is unusual. Its memory is never writable and
    executable at once.
    """
    if not IS_SUPPORTED:
        return None
    try:
        image, places = _image(code)
    except _Unusual:
        return None
    if not places.keys() >= set(names):
        return None
    size = len(image)
    for gone in [x for x in list(_loaded) if x() is None]:
        if pages := _loaded.pop(gone, None):
            system.free(*pages)
    address = system.allocate(size)
    _loaded[ref(owner)] = address, size
    ctypes.memmove(address, bytes(image), size)
    system.make_executable(address, size)
    return {name: address + places[name] for name in names}
