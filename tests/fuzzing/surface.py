"""Programs that also use every dtype, advanced indexing, managers, all exports, and bad lines.

A line that NumPy has no meaning for, such as `%` of complex numbers, is left out.
"""

import contextlib
import math
import warnings

import numpy as np

from fuzzing.writer import Writer

MEANINGLESS = (TypeError, ValueError, OverflowError, IndexError, RuntimeWarning)
COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]


def _owner(data):
    while getattr(data, "base", None) is not None:
        data = data.base
    return id(data)


class SurfaceWriter(Writer):
    dtypes = (
        *Writer.dtypes,
        *("bool", "bool", "int8", "uint8", "uint16", "uint32", "uint64", "float16"),
        *("complex64", "complex128"),
    )

    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords)
        self.block = None

    def tame(self, text):
        data = np.asarray(self.value(text))
        if data.dtype.kind == "b" or not (
            self.is_traced or abs(data.astype(np.result_type(data, "f8"))).max() > 100
        ):
            return text
        if data.dtype.kind == "c":
            return f"(xp.real({text}) % 19 + 1j * (xp.imag({text}) % 7))"
        return f"({text} % 19)"

    def storable(self, text, dtype):
        """Keep clear of casts that C leaves undefined, or that drop an imaginary part."""
        kind = self.value(text).dtype.kind
        if kind == "c" and np.dtype(dtype).kind != "c":
            text = f"(xp.imag({text}) * 1)"
        return f"abs({text})" if kind in "fc" and np.dtype(dtype).kind == "u" else text

    def cast(self, text, dtype):
        return super().cast(self.storable(text, dtype), dtype)

    def layouts(self, a, b):
        choose, number = self.random.choice, self.amounts.randint(1, 4)
        simple = [
            f"({a} {choose(COMPARISONS)} {choose([b, number])})",
            f"({a} {choose('&|^*')} {b})",
            f"({a} {choose(['<<', '>>', '//', '%'])} {number})",
            f"({a} // xp.where({b} == 0, 3, {b}))",
            f"({choose('~-+')}{a})",
            f"xp.pow({a}, {choose([2, 3])})",
            f"({a} * {choose(['2.0', 'True', '1j', 'np.float32(2)', 'np.int16(3)'])})",
            f"xp.{choose(['floor', 'ceil', 'trunc', 'round'])}({a} / {number})",
            f"xp.{choose(['logical_and', 'logical_xor', 'minimum', 'copysign'])}({a}, {b} + 20)",
            f"xp.{choose(['square', 'conj', 'logical_not', 'zeros_like', 'copy'])}({a})",
            f"xp.clip({a}, 1, {number + 2})",
            f"{self.storable(a, 'float32')}.astype(bfloat16).astype('float32')",
            f"({self.source(self.value(a).shape)} + xp.asarray({a}))",
        ]
        return super().layouts(a, b) + [text.__str__ for text in simple]

    def expression(self, shape, depth):
        for _ in range(4):
            with contextlib.suppress(*MEANINGLESS):
                text = super().expression(shape, depth)
                if not depth:
                    return text
                # The size of a complex number is rounded, and perhaps not as NumPy rounds it.
                if not (text.startswith("abs(") and self.value(text[3:]).dtype.kind == "c"):
                    return self.tame(text)
        return self.fitting(shape)

    def update(self, target, dtype, source):
        sign = self.random.choice({"b": "&|^", "c": "+-", "f": "+-*"}.get(dtype.kind, "+-*&|^"))
        tamed = {"b": "", "c": "t[...] = xp.real(t) % 19; "}.get(dtype.kind, "t %= 23; ")
        self.run(f"t = {target}; t {sign}= {source}; {tamed}del t")

    def axis_of(self, name):
        """Return an axis and its extent, or raise ValueError if there is none."""
        shape = self.value(name).shape
        axis = self.random.randrange(len(shape))
        return axis, shape[axis]

    def other_view(self):
        a, choose = self.pick(), self.random.choice
        axis, extent = self.axis_of(a)
        options = [
            f"xp.flip({a}, {choose([axis, None])})",
            f"xp.moveaxis({a}, {axis}, -1)",
            f"xp.swapaxes({a}, {axis}, 0)",
            f"xp.expand_dims({a}, {axis})",
            f"xp.squeeze({a})[...]",
            f"{a}.ravel()",
            f"xp.diagonal({a}, {self.amounts.randint(-1, 1)})",
            f"xp.broadcast_to({a}, {(2, *self.value(a).shape)})",
            f"windows({a}, {min(extent, 3)}, axis={axis})",
            f"xp.array_split({a}, {min(extent, 2)}, {axis})[-1]",
            f"xp.asarray({a}, xp.result_type({a}, {choose([a, 'xp.float32'])}))",
            f"xp.ascontiguousarray({a})",
        ]
        if self.is_sized(text := choose(options)):
            self.bind(text)

    def is_sized(self, text):
        data = self.value(text)
        return 0 < data.size <= 4 * self.scale.largest and data.ndim <= 4

    def rearrange(self):
        a, choose = self.pick(), self.random.choice
        shape, (axis, _) = self.value(a).shape, self.axis_of(a)
        b = f"xp.broadcast_to({self.expression(shape, choose([0, 1]))}, {shape})"
        wide = f"({a} * np.float64(1))"
        options = [
            f"xp.concatenate([{a}, {b}, {a}], axis={axis})",
            f"xp.stack([{b}, {a}], axis={axis})",
            f"xp.tile({a}, {choose([2, (2, 1), (1, 3)])})",
            f"xp.repeat({a}, 2, axis={axis})",
            f"xp.pad({a}, {choose([1, (0, 2)])}, '{choose(['constant', 'edge', 'wrap'])}')",
            f"xp.diff({a}, axis={axis})",
            f"xp.{choose(['tril', 'triu'])}({a}[..., :70], {self.amounts.randint(-2, 2)})",
            f"xp.argsort({a}, axis={axis}, stable=True)",
            f"xp.count_nonzero({a}, axis={axis})",
            f"xp.all({a}, axis={axis})",
            f"xp.prod(({a} > -9) * 2 - 1, axis={axis})",
            f"xp.vecdot({wide}, {b}, axis={axis})",
            f"xp.einsum('...i,...i->...', {wide}, {b})",
            f"xp.tensordot({wide}[..., :70], {b}[..., :70], {[list(range(len(shape) - 1))] * 2})",
            f"xp.take_along_axis({a}, xp.argmax({b}, axis={axis}, keepdims=True), {axis})",
        ]
        text = choose(options)
        if self.is_sized(text):
            # NumPy promises no layout for these, and a later reshape would show it.
            self.keep(f"xp.array({text}, order='{choose('CF')}')")

    def mask(self, shape):
        operand = self.expression(shape, self.random.choice([0, 1]))
        return f"xp.broadcast_to({operand} != 1, {shape})"

    def key(self, name, has_masks):
        """Return an advanced index, in which arrays may be next to one another or apart."""
        shape, choose = self.value(name).shape, self.random.choice
        axis, extent = self.axis_of(name)
        if has_masks and self.random.random() < 0.3:
            masked = shape[axis : self.random.randint(axis + 1, len(shape))]
            return ":, " * axis + self.mask(masked)
        count = self.extents[choose(self.scale.extents)]
        count = max(1, min(count, self.scale.largest * extent // math.prod(shape)))
        parts = []
        for number, extent in enumerate(shape):
            arrays = [self.indices(choose([(count,), (count,), (2, 1)]), extent)] * 3
            arrays += [str([self.amounts.randrange(-extent, extent)])]
            plain = [":", ":", self.window(extent, (extent + 1) // 2), str(extent // 2)]
            parts.append(choose(arrays if number == axis else arrays + plain * 2))
        if self.random.random() < 0.15:
            parts.insert(self.random.randint(0, len(parts)), choose(["None", "..."]))
        return ", ".join(parts)

    def select(self):
        name = self.pick()
        text = f"{name}[{self.key(name, not self.is_traced)}]"
        if self.is_sized(text):
            self.bind(f"xp.array({text}, order='C')")
        elif not self.is_traced:
            self.run(f"show({text})")

    def scatter(self):
        name = self.pick()
        data, (axis, extent), kind = self.value(name), self.axis_of(name), self.random.random()
        if not data.flags.writeable:
            return

        def source(shape):
            return self.storable(self.expression(shape, self.random.choice([0, 1])), data.dtype)

        if kind < 0.7:
            target = f"{name}[{self.key(name, not self.is_traced)}]"
            if not self.is_sized(target):
                self.run(f"{target} = 3")
            elif kind < 0.5 or data.dtype.kind in "bc":
                self.run(f"{target} = fresh({source(self.value(target).shape)})")
            else:
                self.run(f"{target} += 2; {name}[...] %= 23")
        elif kind < 0.8 and data.dtype.name in Writer.dtypes:
            shape = (*data.shape[:axis], 5, *data.shape[axis + 1 :])
            updates = self.cast(source(shape), data.dtype)
            places = self.indices((5,), extent)
            self.run(f"add_at({name}, {places}, {updates}, {axis}); {name}[...] %= 23")
        elif kind < 0.87:
            shape = (*data.shape[:axis], 1, *data.shape[axis + 1 :])
            places = self.indices(shape, extent)
            self.run(f"xp.put_along_axis({name}, {places}, fresh({source(shape)}), {axis})")
        elif kind < 0.94:
            mask = f"{self.fitting(data.shape)} != 1"
            updates = self.cast(source(data.shape), data.dtype)
            self.run(f"xp.copyto({name}, fresh({updates}), where={mask})")
        else:
            a, b = (self.cast(source(data.shape), data.dtype) for _ in range(2))
            self.run(f"xp.minimum({a}, {b}, out={name})")

    def refuse(self):
        """Write a line that must raise, and change nothing."""
        a = self.pick()
        data, (axis, extent) = self.value(a), self.axis_of(a)
        misfit, before = f"xp.zeros({data.shape[-1] + 2}, bool)", ":, " * axis
        lines = [(IndexError, f"{a}[{before}{extent}]"), (IndexError, f"{a}[..., {misfit}]")]
        lines += [(IndexError, f"{a}[{before}xp.asarray([0, {-extent - 1}]) * 1]")]
        lines += [(ValueError, f"{a}.reshape({data.size + 1})")]
        lines += [(ValueError, f"{a}[...] = {misfit}")]
        if not data.flags.writeable:
            lines = [(ValueError, f"{a}[...] = 1"), (ValueError, f"{a} *= {a}")]
        elif data.dtype.kind in "iu":
            lines += [(TypeError, f"{a} += 0.5"), (OverflowError, f"{a} += 2**70")]
        elif data.size > extent:
            lines += [(IndexError, f"{a}[{before}[0, {extent}]] = 1")]
        kind, line = self.random.choice(lines)
        self.run(f"refused({kind.__name__}, {line!r})")

    def export(self):
        a, kind = self.pick(), self.random.random()
        data = self.value(a)
        is_plain = data.flags.writeable and min(data.strides, default=1) > 0
        if kind < 0.2 or not is_plain:
            self.bind(f"export({a})", self.exports)
        elif kind < 0.5:
            self.bind(f"{self.random.choice(['writable', 'np.from_dlpack'])}({a})", self.outside)
        elif kind < 0.6:
            self.bind(f"xp.from_dlpack({self.bind(self.source(self.shape), self.outside)})")
        elif kind < 0.8:
            copies = [f"pickle.loads(pickle.dumps({a}))", f"copy.deepcopy({a})", f"np.copy({a})"]
            self.bind(f"xp.array({self.random.choice(copies)}, order='C')")
        else:
            element = f"{a}[{tuple(map(self.amounts.randrange, data.shape))}]"
            shown = [f"{element}.item()", f"{a}.tobytes()", f"{a}.ravel()[:9].tolist()"]
            shown = shown if data.dtype.kind in "biu" else shown[::2]
            self.run(f"show({self.random.choice([*shown, f'{a}[None][:0].sum(0)'])})")

    def evaluate(self):
        self.run(f"evaluate({self.pick()}, {self.pick()})")

    def drop(self, names, is_closed):
        for name in names:
            self.arrays.remove(name)
            self.run(f"assert_closed({name}); " * is_closed + f"del {name}")

    def relatives(self, name):
        owner = _owner(self.scope[name])
        return [other for other in self.arrays if _owner(self.scope[other]) == owner]

    def manage(self):
        """Open a block, hand an array to it, close one array, or end the block."""
        name, kind = self.pick(), self.random.random()
        if not self.block:
            self.block = self.random.choice(["Manager", "Workspace"])
            self.run(f"block = blocks.enter_context({self.block}())")
        if kind < 0.4:
            self.run(f"attach({name}, block)")
        elif kind < 0.55:
            self.run(f"close({name}); assert_closed({name})")
            self.drop(self.relatives(name), False)
        else:
            # Whatever is kept may be pending, and read what is closed.
            closed = self.relatives(name)
            kept = [f"detach({other}); " for other in self.arrays if other not in closed]
            self.run(f"attach({name}, block); {''.join(kept)}blocks.close()")
            self.drop(closed, True)
            self.block = None

    def steps(self):
        steps = super().steps()
        steps |= {self.other_view: 8, self.rearrange: 12, self.select: 10, self.scatter: 14}
        if not self.is_traced:
            steps |= {self.export: 7, self.refuse: 4, self.evaluate: 2, self.manage: 10}
        return steps

    def step(self):
        with contextlib.suppress(*MEANINGLESS), warnings.catch_warnings(action="error"):
            super().step()


class ComplexWriter(SurfaceWriter):
    """Most arrays are complex, and many views are of their real or imaginary parts."""

    dtypes = ("complex64", "complex128") * 3 + ("float32", "float64", "int16")

    def view(self, name):
        text = super().view(name)
        if self.value(name).dtype.kind == "c" and self.random.random() < 0.3:
            return f"{text}.{self.random.choice(['real', 'imag'])}"
        return text

    def layouts(self, a, b):
        simple = [f"({a} * {b})", f"({a} * (1 - 2j) + {b})", f"xp.where({a} == {b}, 2j, {a})"]
        simple += [f"xp.{part}({a} * 1j - {b}).copy()" for part in ("real", "imag")]
        return super().layouts(a, b) + [text.__str__ for text in simple] * 2
