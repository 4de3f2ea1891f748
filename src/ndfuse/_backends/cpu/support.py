"""The native routines that every region calls, and the words of memory that they share with it.

A region is a function of the loop IR whose `arguments` point at a *workspace*, an array of 64-bit
words. It starts out holding the GIL, and gives that up once it has run for long enough.

- `enter(workspace, region)` runs a region, and returns holding the GIL.
- `attend(workspace, request)` calls Python. An exception stays set, for `enter`'s caller.
  A negative request is a pause in a long loop, after which the region runs without the GIL.
- `launch(workspace, work, descriptor)` cuts a kernel's first loop into tiles, and runs them.
- `take(workspace, slots in use, words of layout)` finds memory for an array.
- `hold(workspace, slots in use, ndarray)` gives an array a slot, which takes over the reference.

After any of these, a region has to leave unless the word `STATUS` is zero.
"""

import ctypes
from collections.abc import Callable

import numpy as np

from ndfuse._backends.cpu.jit import Code
from ndfuse._backends.cpu.printer import assembly
from ndfuse._backends.cpu.program import compiling, target
from ndfuse._backends.cpu.target import host
from ndfuse._backends.cpu.threads import address_of_function, thread_pool
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, int32, int64
from ndfuse._basics.records import NamedTuple
from ndfuse._basics.threads import shared_cache
from ndfuse._ir.builder import Builder
from ndfuse._ir.loops import ARGUMENTS, SCRATCH, Function
from ndfuse._ir.scalar import Expr, least, select
from ndfuse._ir.vectors import POINTER, advance, as_address, as_expression, as_pointer

# The words of a workspace. `CHOSEN` is the slot that `take` found. `WORK` is a region's budget of
# work as it leaves.
EXIT, STATUS, THREAD, REQUEST, CHOSEN, SLOTS_USED, WORK, DESCRIPTORS, SERVE, OWN_SCRATCH = range(10)
POOL, SHARE, ATTEND, LAUNCH, TAKE, SAVE_THREAD, RESTORE_THREAD, CALL, DECREF = range(10, 19)

# While this word is not zero, the region gives up the GIL only inside its calls of Python.
KEEPS_GIL = 19

# `BUFFERS` is the list of the objects in the slots.
HOLD, BUFFERS, SET_ITEM, NEW_ARRAY, DTYPE_OF = range(20, 25)

# `BRIEF` adds up the work of brief launches. While `ALONE` is not zero, those use no other thread.
BRIEF, ALONE = range(25, 27)

# How Python gets an array: not at all, as the region ends, or as an object from the start. The last
# has the number of its dtype added.
PRIVATE, RETURNED, AS_OBJECT = range(3)

# In place of an ndarray's own bytes: the slot holds one that the program can reach.
SHARED = -2

# The places of `PyArray_Empty` and `PyArray_DescrFromType` in NumPy's C API.
_EMPTY, _DESCR_FROM_TYPE = 184, 45

# For each slot: its address, the bytes that it holds, and that again if it is an ndarray's own.
SLOTS = 63
ADDRESSES, CAPACITIES, OWNED = 32, 96, 160

# The starts of areas that belong to the region, and the end of the last.
DRAWS, INPUTS, GIVEN, PARTIALS, SPILLED, LAYOUTS = 224, 256, 1024, 1536, 2048, 4096
STATES, WORDS = 5120, 6400

# So many random generators each have their share of `DRAWS`, and of `STATES` for a saved state.
MOST_GENERATORS = 4

# For each slot: the request that it was last taken for, and the shape of that array.
LAYOUT_WORDS = 16

_WORD_BYTES = 8


class Descriptor(NamedTuple):
    """How to launch a kernel. Once it has done its `patience` in work, `request` asks for new code.

    The kernel takes the first loop's extent, the length of a tile and the number of tiles, and then
    its own arguments. Tiles are multiples of `grain`. If that is 0, the extent is the number of
    tasks, and the kernel takes its own arguments alone.
    """

    address: int
    patience: int
    request: int
    grain: int
    most_tiles: int


def word(number: Expr | int) -> Expr:
    return advance(ARGUMENTS, number, int64)


def read(b: Builder, number: Expr | int, dtype: DType = int64) -> Expr:
    return b.load(word(number), dtype)


def call(b: Builder, routine: int, number: Expr | int, pointer: Expr = ARGUMENTS) -> None:
    b.call(read(b, routine), ARGUMENTS, as_expression(number), as_pointer(pointer))


def release_gil(b: Builder) -> None:
    with b.when((read(b, THREAD) | read(b, KEEPS_GIL)).eq(0)):
        b.store(word(THREAD), b.result_of(int64, read(b, SAVE_THREAD)))


def take_gil(b: Builder) -> Expr:
    thread = read(b, THREAD)
    with b.when(thread.ne(0)):
        b.call(read(b, RESTORE_THREAD), thread)
        b.store(word(THREAD), 0)
    return thread


def _enter(b: Builder) -> None:
    b.call(b.task, ARGUMENTS, b.task, SCRATCH)
    take_gil(b)


def _attend(b: Builder) -> None:
    thread = take_gil(b)
    b.store(word(REQUEST), b.task)
    answer = b.result_of(int64, read(b, CALL), read(b, SERVE))
    for has_raised in b.either(answer.eq(0)):
        if has_raised:
            b.store(word(STATUS), 1)
        else:
            b.call(read(b, DECREF), answer)
    with b.when(read(b, STATUS).eq(0) & (thread.ne(0) | (b.task < 0))):
        release_gil(b)


def _launch(b: Builder) -> None:
    def place(name: str) -> Expr:
        return advance(SCRATCH, Descriptor._fields.index(name), int64)

    def field(name: str) -> Expr:
        return b.load(place(name))

    work = b.task
    b.store(word(GIVEN + 2), 0)
    b.store(place("patience"), patience := b.now(field("patience") - work))
    with b.when((work > 0) & ((patience < 0) | field("address").eq(0))):
        call(b, ATTEND, field("request"))
    with b.when((work > 0) & read(b, STATUS).eq(0)):
        extent, grain = read(b, GIVEN), field("grain")
        kernel, scratch = field("address"), read(b, OWN_SCRATCH, POINTER)
        for is_short in b.either((work < 2 * tuning.REGION_TASK_COST) & grain.ne(0)):
            if is_short:
                b.store(word(GIVEN + 1), extent)
                b.store(word(GIVEN + 2), 1)
                b.call(kernel, word(GIVEN), b.number(0), scratch)
                continue
            tasks = b.variable(extent)
            with b.when(grain.ne(0)):
                wanted = least(work / tuning.REGION_TASK_COST, field("most_tiles"))
                wanted = select(wanted > 1, wanted & -2, 1)
                tile = ((extent - 1) / (wanted * grain) + 1) * grain
                tasks.value = (extent - 1) / tile + 1
                b.store(word(GIVEN + 1), tile)
                b.store(word(GIVEN + 2), tasks.value)
            with b.when(work >= tuning.REGION_UNLOCKED_WORK):
                release_gil(b)
            given = word(select(grain.eq(0), b.number(GIVEN + 3), GIVEN))
            is_brief = b.now(work < tuning.BRIEF_WORK)
            b.store(word(BRIEF), read(b, BRIEF) + select(is_brief, work, 0))
            for is_alone in b.either(is_brief & read(b, ALONE).ne(0)):
                if is_alone:
                    for task in b.range(0, tasks.value):
                        b.call(kernel, given, task, scratch)
                else:
                    b.call(read(b, SHARE), read(b, POOL), kernel, given, tasks.value, scratch)


def _hold(b: Builder) -> None:
    used, slot = read(b, SLOTS_USED), b.variable(0)

    def is_taken() -> Expr:
        at = slot.value
        is_full = (at < used) & (read(b, at + CAPACITIES) >= 0)
        return (at < SLOTS) & (is_full | ((b.task >> at) & 1).ne(0))

    with b.repeating(is_taken):
        slot.value += 1
    at, array = slot.value, as_address(SCRATCH)
    for is_free in b.either(at < SLOTS):
        if is_free:
            b.store(word(CHOSEN), at)
            b.store(word(SLOTS_USED), select(at < used, used, at + 1))
            b.store(word(at + ADDRESSES), b.load(array + object.__basicsize__))
            b.store(word(at + CAPACITIES), -1)
            b.store(word(at + OWNED), SHARED)
            b.result_of(int32, read(b, SET_ITEM), read(b, BUFFERS), at, array)
        else:
            b.call(read(b, DECREF), array)
            b.store(word(STATUS), 1)


def _take(b: Builder) -> None:
    """`GIVEN` holds how Python gets the array, its bytes, and then its layout's words."""
    for is_object in b.either(read(b, GIVEN) >= AS_OBJECT):
        (_take_object if is_object else _take_buffer)(b)


def _take_object(b: Builder) -> None:
    take_gil(b)
    dtype = b.result_of(int64, read(b, DTYPE_OF), read(b, GIVEN) - AS_OBJECT)
    rank, shape = as_address(SCRATCH) - 1, as_address(word(GIVEN + 3))
    array = b.result_of(int64, read(b, NEW_ARRAY), rank, shape, dtype, b.number(0))
    for has_failed in b.either(array.eq(0)):
        if has_failed:
            b.store(word(STATUS), 1)
        else:
            call(b, HOLD, b.task, array)


def _take_buffer(b: Builder) -> None:
    """A large array that Python will keep has to be one that NumPy allocated at just that size."""
    nbytes, used = read(b, GIVEN + 1), read(b, SLOTS_USED)
    is_exact = read(b, GIVEN).ne(0) & (nbytes >= tuning.REGION_COPIED_BYTES)
    roomiest = nbytes + (nbytes >> 2) + tuning.REGION_COPIED_BYTES
    slot = b.variable(0)

    def is_unfit() -> Expr:
        at = slot.value
        capacity = read(b, at + CAPACITIES)
        suits = select(
            is_exact, read(b, at + OWNED).eq(nbytes), (capacity >= nbytes) & (capacity <= roomiest)
        )
        return (at < used) & ~(suits & ((b.task >> at) & 1).eq(0))

    with b.repeating(is_unfit):
        slot.value += 1
    b.store(word(CHOSEN), slot.value)
    with b.when(slot.value >= used):
        b.store(word(CHOSEN), b.task)
        call(b, ATTEND, read(b, GIVEN + 2))
    with b.when(read(b, STATUS).eq(0)):
        layout = word(read(b, CHOSEN) * LAYOUT_WORDS + LAYOUTS)
        for n in b.range(0, as_address(SCRATCH)):
            b.store(advance(layout, n, int64), read(b, n + (GIVEN + 2)))


_ROUTINES: dict[str, Callable[[Builder], None]] = {
    "enter": _enter, "attend": _attend, "launch": _launch, "take": _take, "hold": _hold,
}  # fmt: skip


class Support:
    """`words` holds the entries that are the same in every workspace."""

    def __init__(self) -> None:
        texts = []
        for name, write in _ROUTINES.items():
            write(builder := Builder(host().vector_bytes))
            texts.append(assembly(builder.finish(), host(), name))
        with compiling():
            self._code = Code("\n".join(texts), host(), *_ROUTINES, optimisation=1)
            self.pool = thread_pool()
        addresses, api = self._code.addresses, ctypes.pythonapi
        pointer = ctypes.c_void_p
        self.enter = ctypes.PYFUNCTYPE(None, pointer, pointer)(addresses["enter"])
        opened = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, pointer)
        numpys = opened(("PyCapsule_GetPointer", api))(np._core.multiarray._ARRAY_API, None)
        self.words = {
            POOL: self.pool.address,
            SHARE: self.pool.share,
            ATTEND: addresses["attend"],
            LAUNCH: addresses["launch"],
            TAKE: addresses["take"],
            HOLD: addresses["hold"],
            SET_ITEM: address_of_function(api.PyList_SetItem),
            NEW_ARRAY: numpys[_EMPTY],
            DTYPE_OF: numpys[_DESCR_FROM_TYPE],
            SAVE_THREAD: address_of_function(api.PyEval_SaveThread),
            RESTORE_THREAD: address_of_function(api.PyEval_RestoreThread),
            CALL: address_of_function(api.PyObject_CallNoArgs),
            DECREF: address_of_function(api.Py_DecRef),
        }
        # A daemon thread may still be inside a region when the interpreter frees its objects.
        api.Py_IncRef(ctypes.py_object(self))


support = shared_cache(Support)


def region_code(function: Function, has_scalar_loops: bool, has_loops: bool = True) -> Code:
    """Compile a region with as much effort as its own instructions can repay.

    On NPBench, LLVM's passes doubled the time to compile loops that launch kernels, and gained them
    nothing. With no loop each instruction runs once, and level 0 compiles 15 times as quickly.
    """
    text, passes = assembly(function, target()), 2 if has_scalar_loops else 0
    with compiling():
        return Code(text, target(), "kernel", optimisation=2 if has_loops else 0, passes=passes)


def descriptor_at(b: Builder, number: int) -> Expr:
    """Return the address of one of the running region's descriptors."""
    return read(b, DESCRIPTORS) + number * len(Descriptor._fields) * _WORD_BYTES
