"""Guards: the reads that a region made of Python's state, as a function that repeats them.

Compiled code depends on nothing else, so it is valid whenever that function finds the same things.
Its text holds only names that we generate and attribute names. All other values are constants.
"""

from collections.abc import Callable
from keyword import iskeyword
from typing import Any

from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.records import NamedTuple


class Reading(NamedTuple):
    """A value that the guards read: its place in what they return, and what it is at present."""

    number: int
    value: Any

    def __str__(self) -> str:
        return f"v{self.number}"


class Guards:
    """The statements of `check(cells)`, which returns every reading, or None if a guard fails.

    Attributes:
        values: The present value of each reading.
        watched: The readings that another thread or a signal handler could change.
        texts: The expression of each reading.
    """

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.watched: dict[int, str] = {}
        self.texts: list[str] = []
        self._lines: dict[str, None] = {}
        self._readings: dict[str, Reading] = {}
        self._names: dict[int, str] = {}
        self._scope: dict[str, Any] = {"__name__": __name__}

    def constant(self, value: Any) -> str:
        """Return the name by which generated code refers to an object."""
        if id(value) not in self._names:
            self._names[id(value)] = name = f"k{len(self._names)}"
            self._scope[name] = value
        return self._names[id(value)]

    def attribute(self, owner: Reading | str, name: str) -> str:
        if name.isascii() and name.isidentifier() and not iskeyword(name):
            return f"{owner}.{name}"
        return f"getattr({owner}, {self.constant(name)})"

    def item(self, owner: Reading | str, key: Any) -> str:
        return f"{owner}[{key if type(key) is int else self.constant(key)}]"

    def read(self, text: str, value: Any, *, may_change: bool = True) -> Reading:
        if text not in self._readings:
            self._readings[text] = reading = Reading(len(self.values), value)
            self.values.append(value)
            self.texts.append(text)
            self._lines[f"{reading} = {text}"] = None
            if may_change:
                self.watched[reading.number] = text
        return self._readings[text]

    def require(self, condition: str) -> None:
        self._lines[f"if not ({condition}): return"] = None

    def require_type(self, reading: Reading) -> None:
        self.require(f"type({reading}) is {self.constant(type(reading.value))}")

    def require_identity(self, text: Reading | str, value: Any) -> None:
        self.require(f"{text} is {self.constant(value)}")

    def require_value(self, reading: Reading) -> None:
        """Require an interchangeable value. 1 and 1.0 are not, nor are 0.0 and -0.0."""
        value = reading.value
        self.require_type(reading)
        if isinstance(value, int | str | bytes) or (type(value) is float and abs(value) > 0):
            self.require(f"{reading} == {self.constant(value)}")
        else:
            self.require(f"repr({reading}) == {self.constant(repr(value))}")

    def function(self, parameters: str, *lines: str) -> Callable[..., Any]:
        """Compile a function that can use the constants."""
        body = "\n".join(f" {line}" for line in lines)
        scope = dict(self._scope)
        exec(compile(f"def guards({parameters}):\n{body}", "<ndfuse guards>", "exec"), scope)
        return scope.pop("guards")  # type: ignore[no-any-return]

    def _every_reading(self) -> str:
        return f"({''.join(f'v{n},' for n in range(len(self.values)))})"

    def checker(self, also: str = "") -> Callable[[Any], Any]:
        """Return `check`. If there is more that it should `also` return, the readings are first."""
        last = f"return {self._every_reading()}{also and ', '}{also}"
        lines = [f" {line}" for line in (*self._lines, last)]
        failure = f" {self.constant(reraise_if_users)}()"
        return self.function("cells", "try:", *lines, "except Exception:", failure)

    def over_readings(self, parameter: str, line: str) -> Callable[[Any, Any], Any]:
        """Compile a function of the readings and one more parameter, in which they have names."""
        return self.function(f"v, {parameter}", f"{self._every_reading()} = v", line)

    def release(self) -> None:
        """Let go of the present values, so that a region does not keep its first arguments."""
        self.values = [None] * len(self.values)
        self._readings.clear()
        self._lines.clear()
