"""Comprehensions, and the built-in functions that use up an iterable, written out as loops."""

import ast
from functools import lru_cache
from typing import Any

from ndfuse._basics import tuning
from ndfuse._jit.syntax.normalising import like, rewritten
from ndfuse._jit.syntax.source import Source

CONSUMERS: dict[str, Any] = {x.__name__: x for x in (sum, min, max, any, all, list)}

_EXTREME = "if _is_empty or _item {} _result: _result, _is_empty = _item, False"
_NO_EXTREME = "_result, _is_empty = None, True"
_NO_BEST = "_result, _best, _is_empty = None, None, True"
_SOME_EXTREME = "return 1 // 0 if _is_empty else _result"

# Rows of one shape and dtype go straight into an array that has room for all the items.
_ROW = """if True:
  _type(_item) is _ndarray or 1 // 0
  if _result is None: _result = _ndarray((_len(_items), *_item.shape), _item.dtype)
  _item.shape == _result.shape[1:] and _item.dtype == _result.dtype or 1 // 0
  _result[_count] = _item
  _count += 1"""
_ROWS = """if _result is None: return _ndarray((0,))
 return _result[:_count].copy() if _count < _len(_result) else _result"""

_BY_KEY = """if True:
  _value = _key(_item)
  if _is_empty or _value {} _best: _result, _best, _is_empty = _item, _value, False"""

# Each item's place breaks ties, so that the sort is stable. NaN has no order.
_KEYED = """if True:
  _value = _item if _key is None else _key(_item)
  _value == _value or 1 // 0
  _order.append((_value, _sign * _len(_all)))
  _all.append(_item)"""
_SORTED = """_order.sort()
 if _sign < 0: _order.reverse()
 _result = []
 for _pair in _order: _result.append(_all[_sign * _pair[1]])
 return _result"""

_PARAMETERS = {
    "in": ", _wanted",
    "array": ", _type, _len, _ndarray",
    "rows": ", _type, _len, _ndarray, _array",
    "min_by": ", _key",
    "max_by": ", _key",
    "sorted_by": ", _key, _sign, _len",
    "reduce": ", _step, _first",
    "added": ", _result, _add",
}

# What each does first, with each item, and last. `1 // 0` hands the statement to Python.
_STEPS = {
    "sum": ("_result = 0", "_result = _result + _item", "return _result"),
    "list": ("_result = []", "_result.append(_item)", "return _result"),
    "any": ("pass", "if _item: return True", "return False"),
    "all": ("pass", "if not _item: return False", "return True"),
    "in": ("_wanted == _wanted or 1 // 0", "if _item == _wanted: return True", "return False"),
    "array": ("_result, _count = None, 0", _ROW, _ROWS),
    "min": (_NO_EXTREME, _EXTREME.format("<"), _SOME_EXTREME),
    "max": (_NO_EXTREME, _EXTREME.format(">"), _SOME_EXTREME),
    "rows": (
        "_result, _count = None, 0",
        _ROW.replace(":", ":\n  _item = _array(_item)", 1),
        _ROWS,
    ),
    "min_by": (_NO_BEST, _BY_KEY.format("<"), _SOME_EXTREME),
    "max_by": (_NO_BEST, _BY_KEY.format(">"), _SOME_EXTREME),
    "sorted_by": ("_order, _all = [], []", _KEYED, _SORTED),
    "added": ("pass", "_add(_result, _item)", "return _result"),
    "reduce": (
        "_result, _is_empty = (_first[0], False) if _first else (None, True)",
        "_result, _is_empty = _item if _is_empty else _step(_result, _item), False",
        _SOME_EXTREME,
    ),
}


def _hidden(node: Any, at: Any) -> Any:
    """Give a template's variables names that no program can write, and all its nodes one line."""
    node = ast.copy_location(rewritten(node, lambda x: _hidden(x, at)), at)
    field = {ast.Name: "id", ast.arg: "arg"}.get(type(node))
    return like(node, **{field: f".{getattr(node, field)}"}) if field else node


@lru_cache(tuning.SOURCE_CACHE_ENTRIES)
def as_function(node: Any, consumer: str, filename: str) -> Source:
    """Return a function of a comprehension's first iterable, that gives what its consumer would."""
    first, each, last = _STEPS[consumer]
    more = _PARAMETERS.get(consumer, "")
    text = f"def {consumer}_(_items{more}):\n {first}\n _item = 0\n {each}\n {last}"
    function = _hidden(ast.parse(text).body[0], node)
    start, item, step, *ending = function.body
    block: list[Any] = [like(item, value=node.elt), step]
    for part in reversed(node.generators):
        for test in reversed(part.ifs):
            block = [ast.copy_location(ast.If(test, block, []), node)]
        items = like(item.targets[0], id="._items", ctx=ast.Load())
        items = items if part is node.generators[0] else part.iter
        block = [ast.copy_location(ast.For(part.target, items, block, []), node)]
    if any(type(x) is ast.NamedExpr for x in ast.walk(node)):
        block.insert(0, ast.copy_location(ast.Raise(), node))
    return Source(like(function, body=[start, *block, *ending]), filename)


_EVERY_ITEM: Any = ast.parse("(x for x in items)", mode="eval").body


@lru_cache(tuning.SOURCE_CACHE_ENTRIES)
def consuming(consumer: str, statement: ast.stmt) -> Source:
    """Return a function that does what a consumer does with an iterable.

    Each statement has its own, since what is learnt about a function is tied to its syntax.
    """
    return as_function(like(_EVERY_ITEM), consumer, "")
