"""The source that stands in for a callable with none of its own, such as `nd.grad(loss)`."""

from typing import Any


def drive(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return function(*args, **keywords)
