"""Run a program on numexpr, by tracing it once into the strings that its user would write.

Only elementwise programs of floats have such strings. Any other raises `Unsupported`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse._bench.case import Array, Program


class Unsupported(Exception):
    """The library has no way to express this program."""


def _operator(template: str) -> Callable[..., "Term"]:
    return lambda *operands: _combine(template, operands)


class Term:
    """The text of an expression, and the table of named operands that all terms share."""

    def __init__(self, text: str, operands: dict[str, Any], dtype: np.dtype[Any]) -> None:
        self.text, self.operands, self.dtype = text, operands, dtype

    def spell(self, value: Any) -> str:
        if isinstance(value, Term):
            return value.text
        if isinstance(value, int):
            return f"({value})"
        # numexpr reads a literal as a float64, and would do all the work in that type.
        name = f"operand_{len(self.operands)}"
        self.operands[name] = np.asarray(value, self.dtype)
        return name

    __add__, __radd__ = _operator("({0} + {1})"), _operator("({1} + {0})")
    __sub__, __rsub__ = _operator("({0} - {1})"), _operator("({1} - {0})")
    __mul__, __rmul__ = _operator("({0} * {1})"), _operator("({1} * {0})")
    __truediv__, __rtruediv__ = _operator("({0} / {1})"), _operator("({1} / {0})")
    __pow__, __neg__ = _operator("({0} ** {1})"), _operator("(-{0})")
    __lt__, __gt__ = _operator("({0} < {1})"), _operator("({0} > {1})")
    __le__, __ge__ = _operator("({0} <= {1})"), _operator("({0} >= {1})")


def _combine(template: str, operands: tuple[Any, ...]) -> Term:
    term = next(operand for operand in operands if isinstance(operand, Term))
    return Term(template.format(*map(term.spell, operands)), term.operands, term.dtype)


class Functions:
    """The namespace of numexpr's elementwise functions."""

    def __getattr__(self, name: str) -> Callable[..., Term]:
        from numexpr.expressions import functions

        if name not in functions or name in ("sum", "prod", "min", "max"):
            raise AttributeError(f"no elementwise function {name}")
        return lambda *operands: _combine(f"{name}({', '.join(['{}'] * len(operands))})", operands)


def compiled(function: Program) -> Program:
    """Return `function` as one numexpr call for each result, traced on its first call."""
    import numexpr

    operands: dict[str, Any] = {}
    texts: dict[str, str] = {}
    names: list[str] = []

    def trace(arrays: tuple[Array, ...]) -> None:
        if any(array.dtype.kind != "f" for array in arrays):
            raise Unsupported("not all inputs are floats")
        terms = [Term(f"input_{i}", operands, array.dtype) for i, array in enumerate(arrays)]
        try:
            results = function(*terms)
        except (AttributeError, TypeError) as error:
            raise Unsupported(str(error)) from error
        results = results if isinstance(results, tuple) else (results,)
        names.extend(f"result_{i}" for i in range(len(results)))
        # Shortest first, so that a result which is part of another is computed once.
        for name, term in sorted(zip(names, results, strict=True), key=lambda x: len(x[1].text)):
            text = term.text
            for earlier, part in texts.items():
                text = text.replace(part, earlier)
            texts[name] = text

    def run(*arrays: Array) -> tuple[Array, ...]:
        if not names:
            trace(arrays)
        known = operands | {f"input_{i}": array for i, array in enumerate(arrays)}
        for name, text in texts.items():
            known[name] = numexpr.evaluate(text, local_dict=known)
        return tuple(known[name] for name in names)

    return run
