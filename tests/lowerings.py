"""Running one lowering over NumPy arrays, with no engine in between."""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from ndfuse._backends.cpu import instructions, jit
from ndfuse._backends.cpu.assembly import Assembler, Register, splat, type_of
from ndfuse._backends.cpu.target import Target, host
from ndfuse._basics.dtypes import Data, DType, bool_, int64, uint8
from ndfuse._ir.scalar import Expr, Lowering, convert

X86 = host().triple if host().is_x86 else "x86_64-unknown-linux-gnu"
SSE2 = Target(X86, "x86-64", frozenset())
AVX2 = Target(X86, "x86-64-v3", frozenset(("avx2", "f16c", "fma")))
AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", frozenset(("neon",)))


def runnable_targets() -> list[Target]:
    """Return the host, and the lesser targets whose code it can run."""
    lesser = [AVX2, SSE2] if host().is_x86 else []
    return [host(), *(target for target in lesser if target.features <= host().features)]


def _in_memory(dtype: DType) -> DType:
    return uint8 if dtype == bool_ else dtype


def assemble(
    lowering: Lowering, dtypes: Sequence[DType], target: Target, lanes: int
) -> tuple[str, DType]:
    """Return a module that defines `kernel(count, output, *inputs)`, and the output's dtype."""
    function = Assembler(target)
    dtype = lowering(*(Expr("input", each) for each in dtypes)).dtype

    def stored(*inputs: Expr) -> Expr:
        return convert(lowering(*map(convert, inputs, dtypes)), _in_memory(dtype))

    with function.loop(
        splat(0, int64), Register("%count", int64), splat(lanes, int64), []
    ) as index:
        args = []
        for number, each in enumerate(map(_in_memory, dtypes)):
            source = function.named(f"getelementptr {type_of(each)}, ptr %input{number}, {index}")
            load = f"load {type_of(each, lanes)}, ptr {source}, align 1"
            args.append(function.emit(load, each, lanes))
        (result,) = instructions.apply(function, stored, args)
        place = function.named(f"getelementptr {type_of(result.dtype)}, ptr %output, {index}")
        function.line(f"store {result}, ptr {place}, align 1")
    inputs = "".join(f", ptr %input{number}" for number in range(len(dtypes)))
    return function.module(f"void @kernel(i64 %count, ptr %output{inputs})"), dtype


def build(
    lowering: Lowering, dtypes: Sequence[DType], target: Target | None = None, lanes: int = 0
) -> Callable[..., Data]:
    """Compile `lowering` into a function of one-dimensional arrays of equal length."""
    target = target or host()
    lanes = lanes or target.vector_bytes // max(each.itemsize for each in dtypes)
    text, dtype = assemble(lowering, dtypes, target, lanes)
    code = jit.Code(text, target, "kernel")
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(dtypes)))

    def call(*arrays: Data) -> Data:
        count = len(arrays[0])
        padded = [np.concatenate([x, np.zeros(-count % lanes, x.dtype)]) for x in arrays]
        output = np.empty(len(padded[0]), dtype)
        kernel = prototype(code.addresses["kernel"])
        kernel(len(output), output.ctypes.data, *(x.ctypes.data for x in padded))
        return output[:count]

    return call


def run(lowering: Lowering, *arrays: Data, target: Target | None = None, lanes: int = 0) -> Data:
    return build(lowering, [x.dtype for x in arrays], target, lanes)(*arrays)
