"""Memory that lies hard against pages which fault when touched, so a stray access is a crash."""

import contextlib
import ctypes
import itertools
import mmap
import sys
from unittest import mock

import numpy as np

from ndfuse._basics import tuning
from ndfuse._memory import Block, Pool, private_pages

PAGE = mmap.PAGESIZE


def forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.byref(ctypes.c_uint32())
        assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, before)
    else:
        assert ctypes.CDLL(None).mprotect(*page, 0) == 0


def guarded_block(size, at_end):
    """Return a block full of rubbish, with a guard page just after it or just before it."""
    room = -(-size // PAGE) * PAGE
    block = object.__new__(Block)
    block.pages = private_pages(room + 2 * PAGE)
    block.size, block.start = size, PAGE + (room - size) * at_end
    whole = np.frombuffer(block.pages, np.uint8)
    whole[PAGE:-PAGE] = 0xA5
    block.address = whole.ctypes.data + block.start
    for address in (whole.ctypes.data, whole.ctypes.data + PAGE + room):
        forbid_page(address)
    return block


@contextlib.contextmanager
def guarded_pool(*ends):
    """Guard all that ndfuse allocates: copies of inputs, results and temporaries."""
    sides = itertools.cycle(ends)
    with (
        mock.patch.object(tuning, "POOL_FROM_BYTES", 1),
        mock.patch.object(Pool, "take", lambda _, size: guarded_block(size, next(sides))),
        mock.patch.object(Pool, "give_back", lambda *_: None),
    ):
        yield
