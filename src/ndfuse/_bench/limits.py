"""How fast this machine can read, copy and multiply-add, and so how fast a program could be.

The loops are written here by hand, so that a weakness in ndfuse's code generator cannot lower the
limits that it is held against. Each rate is the best of several tries.
"""

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ndfuse._backends.cpu.jit import Code
from ndfuse._backends.cpu.target import host

# From within the first caches to well beyond the last.
FOOTPRINTS = tuple(2**power for power in (16, 18, 20, 22, 23, 24, 25, 26, 28))
_TRY_BYTES = 2**30  # Some milliseconds, beside which waking a thread does not count.
_TRIES = 3
_CHAINS = 12  # Enough independent sums to hide the latency, and few enough for 16 registers.
_PAGE = 4096


class Limits(NamedTuple):
    """Bytes a second at each of `FOOTPRINTS`, a copy counting both ways, and float32 flops."""

    threads: int
    read: Sequence[float]
    copy: Sequence[float]
    flops: float

    def least_seconds(self, read: int, written: int) -> float:
        """Return the time to move a program's inputs and outputs once, where they fit."""
        reading, copying = (
            float(np.interp(np.log(read + written), np.log(FOOTPRINTS), rates))
            for rates in (self.read, self.copy)
        )
        only_read = max(read - written, 0)
        return only_read / reading + (read + written - only_read) / copying


def _loop(name: str, kind: str, step: int, body: str) -> str:
    """Return a function that goes over `size` bytes `passes` times, `_CHAINS` vectors a turn."""

    def each(text: str) -> str:
        return "\n".join(text.format(n=n, offset=n * step, v=kind) for n in range(_CHAINS))

    turn = each(
        "%from{n} = getelementptr i8, ptr %from, i64 {offset}\n"
        "%to{n} = getelementptr i8, ptr %to, i64 {offset}\n" + body
    )
    return f"""
define void @{name}(ptr %source, ptr %target, i64 %size, i64 %passes) {{
entry:
  {each("%first{n} = load volatile {v}, ptr %source")}
  br label %turn
turn:
  %at = phi i64 [0, %entry], [%again, %turn]
  %pass = phi i64 [0, %entry], [%passed, %turn]
  {each("%old{n} = phi {v} [%first{n}, %entry], [%new{n}, %turn]")}
  %from = getelementptr i8, ptr %source, i64 %at
  %to = getelementptr i8, ptr %target, i64 %at
  {turn}
  %next = add i64 %at, {_CHAINS * step}
  %is_end = icmp uge i64 %next, %size
  %again = select i1 %is_end, i64 0, i64 %next
  %ended = zext i1 %is_end to i64
  %passed = add i64 %pass, %ended
  %is_done = icmp uge i64 %passed, %passes
  br i1 %is_done, label %exit, label %turn
exit:
  {each("store volatile {v} %new{n}, ptr %target")}
  ret void
}}"""


def _compiled() -> Code:
    step = host().vector_bytes
    kind, multiply_add = f"<{step // 4} x float>", f"@llvm.fmuladd.v{step // 4}f32"
    read = "%new{n} = load volatile {v}, ptr %from{n}\n"
    bodies = {
        "read": read,
        "copy": read + "store {v} %new{n}, ptr %to{n}",
        "stream": read + "store {v} %new{n}, ptr %to{n}, !nontemporal !0",
        "fma": "%new{n} = call {v} " + multiply_add + "({v} %first0, {v} %first1, {v} %old{n})",
    }
    lines = [f"declare {kind} {multiply_add}({kind}, {kind}, {kind})", "!0 = !{i32 1}"]
    lines += [_loop(name, kind, step, body) for name, body in bodies.items()]
    return Code("\n".join(lines), host(), *bodies)


def measure(threads: int) -> Limits:
    code, turn = _compiled(), _CHAINS * host().vector_bytes
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
    room = max(FOOTPRINTS) // threads // _PAGE * _PAGE + 2 * _PAGE
    memory = np.ones((threads * room + _PAGE) // 4, np.float32)
    first = -(-memory.ctypes.data // _PAGE) * _PAGE

    def rate(name: str, footprint: int, arrays: int) -> float:
        loop: Callable[..., None] = signature(code.addresses[name])
        size, passes = (
            max(footprint // threads // arrays // turn, 1) * turn,
            _TRY_BYTES // footprint,
        )
        # A store at the same place in its page as a recent load would be taken to depend on it.
        apart = size // _PAGE * _PAGE + _PAGE + _PAGE // 2

        def run(start: int) -> None:
            loop(start, start + apart, size, passes)

        def seconds() -> float:
            began = time.perf_counter()
            helpers = [team.submit(run, first + n * room) for n in range(1, threads)]
            run(first)
            for helper in helpers:
                helper.result()
            return time.perf_counter() - began

        return threads * arrays * size * passes / min(seconds() for _ in range(_TRIES))

    with ThreadPoolExecutor(threads) as team:
        read = [rate("read", size, 1) for size in FOOTPRINTS]
        copy = [max(rate("copy", size, 2), rate("stream", size, 2)) for size in FOOTPRINTS]
        # A multiply-add is two operations on four bytes.
        return Limits(threads, read, copy, rate("fma", FOOTPRINTS[0], 1) / 2)


def described(limits: Limits) -> list[str]:
    def listed(rates: Sequence[float]) -> str:
        pairs = zip(rates, FOOTPRINTS, strict=True)
        return ", ".join(f"{rate / 1e9:.0f} at {size / 2**20:g} MiB" for rate, size in pairs)

    return [
        f"read, GB/s: {listed(limits.read)}",
        f"copy, GB/s: {listed(limits.copy)}",
        f"multiply-add: {limits.flops / 1e9:.0f} GFLOP/s in float32",
    ]
