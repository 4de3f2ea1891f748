"""Reading one piece of Python's state, so as to tell later whether it has changed."""

import pickle
from collections.abc import Callable
from functools import partial
from itertools import count
from operator import length_hint
from types import GeneratorType
from typing import Any

import numpy as np

IMMUTABLE = (bool, int, float, complex, str, bytes, range, np.generic, np.dtype)


def is_same(a: Any, b: Any) -> bool:
    """Whether two values are interchangeable. 1 and 1.0 are not, nor are 0.0 and -0.0."""
    if a is b or type(a) is not type(b) or not isinstance(a, IMMUTABLE):
        return a is b
    return bool(a == b) if isinstance(a, int | str | bytes) else repr(a) == repr(b)


class Guard:
    """One location that held `value`. `read` gets its current value, and `restore` sets it."""

    __slots__ = ("name", "read", "restore", "value")

    def __init__(self, name: str, read: Callable[[], Any], restore: Callable[[Any], Any]) -> None:
        self.name, self.read, self.restore = name, read, restore
        self.value = read()


def state_of(name: str, generator: Any) -> Guard:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        read, write = partial(getattr, bits, "state"), partial(setattr, bits, "state")
    elif hasattr(generator, "get_state"):
        read, write = partial(generator.get_state, legacy=False), generator.set_state
    else:
        read, write = generator.getstate, generator.setstate
    return Guard(name, lambda: pickle.dumps(read()), lambda state: write(pickle.loads(state)))


def progress(iterator: Any) -> Any:
    """Return something that changes as an iterator is used, or None if there is no such thing."""
    if isinstance(iterator, count):
        return repr(iterator)
    left = length_hint(iterator, -1)
    return left if left >= 0 else None


def frame_of(iterator: Any) -> Any:
    return iterator.gi_frame if isinstance(iterator, GeneratorType) else None


def pairs_or_items(container: Any) -> Any:
    return container.items() if isinstance(container, dict) else container


def holds(container: Any, before: list[Any]) -> bool:
    """Whether a container still holds `before`. A dict's values have guards of their own."""
    if isinstance(container, dict):
        return list(container) == [key for key, _ in before]
    if isinstance(container, set):
        return container.issuperset(before)
    return all(map(is_same, container, before))
