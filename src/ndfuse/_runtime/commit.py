"""The one point at which evaluation changes anything. All that comes before it can be repeated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ndfuse._basics.dtypes import Data
from ndfuse._graph.value import Redirection, Result, graph, publish


class Store(NamedTuple):
    """Memory that an evaluation writes to, in place of making a result.

    Attributes:
        redirection: How to read the source from there afterwards, so that it need not be kept.
        is_wanted: Tells whether the store should still be made.
    """

    destination: Data
    redirection: Redirection | None
    is_wanted: Callable[[], bool]


def commit(
    changes: int,
    results: Sequence[Result],
    launch: Callable[[], object] | None = None,
    store: Store | None = None,
) -> bool:
    """Launch and publish the results, unless `graph.changes` no longer equals `changes`.

    `launch` must run no Python code. A signal handler or a finaliser can then run at only two
    points. Before the test, any change that it makes fails the test. After the launch, it publishes
    the results before it does anything else.
    """
    outcome = results, store and store.redirection
    if (store and not store.is_wanted()) or graph.unpublished or graph.changes != changes:
        return False
    graph.unpublished = outcome
    try:
        if launch is not None:
            launch()
    finally:
        publish()
    return True
