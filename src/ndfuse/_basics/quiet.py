"""Calling NumPy without floating-point warnings, at a twentieth of the cost of `np.errstate`.

NumPy keeps its error state in a context variable, so a call is made in a context of its own.

- `quiet().run(function, *args)` ignores every floating-point condition.
- `as_asked().run(function, *args)` ignores those that would only warn. For the others it does what
  the caller's `numpy.errstate` asks, such as raising.
- `runners[error_state()](function, *args)` does the same in half the time, or raises one of
  `UNAVAILABLE` before the call: `as_asked` has not met this state yet, or the context is in use.
"""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import Context
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

_F = TypeVar("_F", bound=Callable[..., Any])

UNAVAILABLE = (KeyError, RuntimeError)
_KEPT_STATES = 64

_context = Context()
_context.run(np.seterr, all="ignore")
(error_variable,) = _context

quiet = _context.copy
error_state = error_variable.get

runners: dict[object, Callable[..., Any]] = {}
_contexts: dict[object, Context] = {}

# States that are known to ask for no errors.
quiet_states: set[object] = set()


def _context_for(state: object) -> Context:
    if len(_contexts) >= _KEPT_STATES:
        _contexts.clear()
        runners.clear()
        quiet_states.clear()
    context = Context()
    context.run(error_variable.set, state)
    actions: Any = {k: "ignore" if x == "warn" else x for k, x in np.geterr().items()}
    context.run(np.seterr, **actions)
    runners[state] = context.copy().run
    if set(actions.values()) == {"ignore"}:
        quiet_states.add(state)
        context = _context
    _contexts[state] = context
    return context


def as_asked() -> Context:
    return (_contexts.get(error_state()) or _context_for(error_state())).copy()


def ignoring_errors(function: _F) -> _F:
    """Ignore floating-point errors in a function whose intermediate steps cause harmless ones."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if error_state() in quiet_states:
            return function(*args, **keywords)
        with np.errstate(all="ignore") if wants_errors() else nullcontext():
            return function(*args, **keywords)

    return cast(_F, call)


def wants_errors() -> bool:
    """Whether the caller's `numpy.errstate` asks for more than a warning, as "raise" does."""
    return (_contexts.get(error_state()) or _context_for(error_state())) is not _context
