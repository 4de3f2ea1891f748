"""Integers that are known only at run time, as polynomials with bounds.

Extents, offsets and Python's own integers all take this form. Equal polynomials compare equal, so
`x[1:]` and `x[:-1]` are known to have one length, and the bounds remove most checks.
Arithmetic here wraps round as int64 does: `fits` tells whether it can have.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from itertools import count
from operator import add, mul
from typing import Any, TypeAlias

from ndfuse._basics.dtypes import bool_, int64, uint64
from ndfuse._ir.scalar import Expr, constant, reinterpret, select

LOWEST, HIGHEST = -(1 << 63), (1 << 63) - 1

# No axis is longer than this.
LONGEST = 1 << 40

_MOST_TERMS = 12
_PROOF_STEPS = 6

now = count(1).__next__


class Atom:
    """One unknown. It can be used in any code that is generated after the moment `born`.

    Some have a `floor` and a `ceiling` in terms of older unknowns. A loop's counter takes both.
    """

    __slots__ = ("born", "ceiling", "expr", "floor", "high", "is_counter", "low", "memo", "number")

    def __init__(self, expr: Expr, low: int, high: int, born: int | None = None) -> None:
        self.number = now()
        self.born = self.number if born is None else born
        self.expr, self.low, self.high = expr, low, high
        self.is_counter = False
        self.floor: Size = low
        self.ceiling: Size = high
        self.memo: dict[Hashable, Any] = {}

    def __lt__(self, other: Atom) -> bool:
        return self.number < other.number


_Monomial: TypeAlias = tuple[Atom, ...]


class Int:
    """A polynomial that is not constant. `==` tells whether two are the same polynomial."""

    __slots__ = ("_hash", "constant", "high", "is_counter", "low", "terms")

    def __init__(self, terms: dict[_Monomial, int], constant: int, low: int, high: int) -> None:
        self.terms, self.constant, self.low, self.high = terms, constant, low, high
        self._hash = 0

    def __eq__(self, other: object) -> bool:
        return type(other) is Int and (self.constant, self.terms) == (other.constant, other.terms)

    def __hash__(self) -> int:
        self._hash = self._hash or hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __add__(self, other: Size) -> Size:
        if isinstance(other, int):
            if not other:
                return self
            return Int(self.terms, self.constant + other, self.low + other, self.high + other)
        terms = self.terms.copy()
        for monomial, factor in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        bounds = self.low + other.low, self.high + other.high
        return _made(terms, self.constant + other.constant, *bounds)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            if other in (0, 1):
                return other and self
            terms = {monomial: factor * other for monomial, factor in self.terms.items()}
            least, most = (self.low, self.high)[:: 1 if other > 0 else -1]
            return Int(terms, self.constant * other, least * other, most * other)
        ends = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        if len(self.terms) * len(other.terms) > _MOST_TERMS:
            return derived("mul", mul, min(ends), max(ends), self, other)
        terms = {}
        for first, a in (*self.terms.items(), ((), self.constant)):
            for second, b in (*other.terms.items(), ((), other.constant)):
                monomial = tuple(sorted(first + second))
                terms[monomial] = terms.get(monomial, 0) + a * b
        constant = terms.pop(())
        return _made(terms, constant, min(ends), max(ends))

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __radd__(self, other: int) -> Size:
        return self + other

    def __rmul__(self, other: int) -> Size:
        return self * other

    @property
    def newest(self) -> Atom:
        return max(monomial[-1] for monomial in self.terms)


Size: TypeAlias = int | Int
Condition: TypeAlias = bool | Expr


def _made(terms: dict[_Monomial, int], constant: int, least: int, most: int) -> Size:
    if not (terms := {monomial: factor for monomial, factor in terms.items() if factor}):
        return constant
    if all(len(monomial) == 1 for monomial in terms):
        ends = [(x.low * factor, x.high * factor) for (x,), factor in terms.items()]
        least = max(least, constant + sum(map(min, ends)))
        most = min(most, constant + sum(map(max, ends)))
    return Int(terms, constant, least, most)


def of_atom(atom: Atom) -> Int:
    return Int({(atom,): 1}, 0, atom.low, atom.high)


def unknown(expr: Expr, least: int = LOWEST, most: int = HIGHEST, born: int | None = None) -> Int:
    return of_atom(Atom(expr, least, most, born))


def low(x: Size) -> int:
    return x if isinstance(x, int) else x.low


def high(x: Size) -> int:
    return x if isinstance(x, int) else x.high


def born(x: Size) -> int:
    return 0 if isinstance(x, int) else max(atom.born for term in x.terms for atom in term)


def fits(x: Size) -> bool:
    return low(x) >= LOWEST and high(x) <= HIGHEST


def within(x: Size, least: int, most: int) -> Size:
    """Return the same integer, which the caller knows to lie between these bounds."""
    if isinstance(x, int):
        return x
    return Int(x.terms, x.constant, max(x.low, least), min(x.high, most))


def product(sizes: Iterable[Size]) -> Size:
    """Return the number of elements in a shape."""
    return within(reduce(mul, sizes, 1), 0, HIGHEST >> 1)


def _remembered(key: Hashable, compute: Callable[[], Any], *args: Size) -> Any:
    """Compute something of these integers once, so that it is also printed once."""
    memo = max(x.newest for x in args if isinstance(x, Int)).memo
    if (key, args) not in memo:
        memo[key, args] = compute()
    return memo[key, args]


def expr(x: Size) -> Expr:
    if isinstance(x, int):
        return constant(x, int64)
    return _remembered("expr", lambda: _printed(x), x)  # type: ignore[no-any-return]


def _printed(x: Int) -> Expr:
    """Add the older terms first, so that LLVM can move their sum out of a loop."""
    if x.constant:
        return expr(x + -x.constant) + x.constant
    terms = sorted(x.terms.items(), key=lambda term: term[0][::-1])
    if len(terms) > 1:
        parts = (Int(dict(part), 0, LOWEST, HIGHEST) for part in (terms[:-1], terms[-1:]))
        return reduce(add, map(expr, parts))
    monomial, factor = terms[0]
    found = reduce(mul, (atom.expr for atom in monomial))
    return found if factor == 1 else found * factor


def derived(key: Hashable, compute: Callable[..., Expr], least: int, most: int, *args: Size) -> Int:
    """Return a new unknown that is a pure function of some integers, not all of them constant."""

    def make() -> Int:
        return unknown(compute(*map(expr, args)), least, most, max(map(born, args)))

    return _remembered((key, least, most), make, *args)  # type: ignore[no-any-return]


def is_never_negative(x: Size, steps: int = _PROOF_STEPS) -> bool:
    """Try to prove it, by replacing each counter with the end of its range that is worse."""
    if isinstance(x, int) or x.low >= 0 or x.high < 0 or not steps:
        return low(x) >= 0
    atom = x.newest
    factor = x.terms.get((atom,), 0)
    if any(atom in monomial and len(monomial) > 1 for monomial in x.terms):
        return False
    worst = atom.floor if factor > 0 else atom.ceiling
    return is_never_negative(x - of_atom(atom) * factor + worst * factor, steps - 1)


def least_since(x: Size, moment: int) -> Size | None:
    """Return the least value that it takes as a loop's counter runs, in terms of older unknowns."""
    if isinstance(x, int) or born(x) <= moment:
        return x
    atom = x.newest
    if not atom.is_counter or any(atom in term and len(term) > 1 for term in x.terms):
        return None
    factor = x.terms[atom,]
    worst = atom.floor if factor > 0 else atom.ceiling
    return least_since(x - of_atom(atom) * factor + worst * factor, moment)


def less(a: Size, b: Size) -> Condition:
    if is_never_negative(b - a - 1):
        return True
    if is_never_negative(a - b):
        return False
    return _remembered("<", lambda: expr(a) < expr(b), a, b)  # type: ignore[no-any-return]


def at_most(a: Size, b: Size) -> Condition:
    if is_never_negative(b - a):
        return True
    if is_never_negative(a - b - 1):
        return False
    return _remembered("<=", lambda: expr(a) <= expr(b), a, b)  # type: ignore[no-any-return]


def equal(a: Size, b: Size) -> Condition:
    if low(gap := a - b) > 0 or high(gap) < 0 or isinstance(gap, int):
        return gap == 0
    return _remembered("==", lambda: expr(a).eq(expr(b)), a, b)  # type: ignore[no-any-return]


def negation(condition: Condition) -> Condition:
    return not condition if isinstance(condition, bool) else ~condition


def every(*conditions: Condition) -> Condition:
    if any(x is False for x in conditions):
        return False
    open_ = [x for x in conditions if isinstance(x, Expr)]
    return reduce(Expr.__and__, open_) if open_ else True


def some(*conditions: Condition) -> Condition:
    if any(x is True for x in conditions):
        return True
    open_ = [x for x in conditions if isinstance(x, Expr)]
    return reduce(Expr.__or__, open_) if open_ else False


def as_expr(condition: Condition) -> Expr:
    return constant(condition, bool_) if isinstance(condition, bool) else condition


def smaller(a: Size, b: Size) -> Size:
    if (is_first := is_never_negative(b - a)) or is_never_negative(a - b):
        return a if is_first else b
    bounds = min(low(a), low(b)), min(high(a), high(b))
    found = derived("min", lambda x, y: select(x < y, x, y), *bounds, a, b)
    found.newest.ceiling = a if isinstance(a, Int) else b
    return found


def larger(a: Size, b: Size) -> Size:
    if (is_first := is_never_negative(a - b)) or is_never_negative(b - a):
        return a if is_first else b
    bounds = max(low(a), low(b)), max(high(a), high(b))
    found = derived("max", lambda x, y: select(x < y, y, x), *bounds, a, b)
    found.newest.floor = a if isinstance(a, Int) else b
    return found


def if_negative(x: Size, chosen: Callable[[], Size], other: Callable[[], Size]) -> Size:
    if is_never_negative(x) or high(x) < 0:
        return chosen() if high(x) < 0 else other()
    a, b = chosen(), other()
    bounds = min(low(a), low(b)), max(high(a), high(b))
    return derived("sign", lambda x, a, b: select(x < 0, a, b), *bounds, x, a, b)


def pieces(total: Size, size: Size) -> Size:
    """Return `ceil(total / size)`, for a total that is not negative and a size that is positive."""
    if size == 1 or total == 0:
        return total
    if isinstance(total, int) and isinstance(size, int):
        return -(-total // size)

    def compute(total: Expr, size: Expr) -> Expr:
        return select(total > 0, (total - 1) / size + 1, 0)

    return derived("pieces", compute, min(max(low(total), 0), 1), high(total), total, size)


def is_below(index: Size, extent: Size) -> Condition:
    """Whether `0 <= index < extent`, in one comparison. The extent is not negative."""
    if high(index) < 0:
        return False

    def compare() -> Expr:
        return reinterpret(expr(index), uint64) < reinterpret(expr(extent), uint64)

    return _remembered("below", compare, index, extent)  # type: ignore[no-any-return]
