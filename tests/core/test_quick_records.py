"""The quick `NamedTuple` behaves as that of `typing` does."""

import copy
import inspect
import typing

import pytest

from ndfuse._basics import records


@pytest.fixture(params=[typing.NamedTuple, records.NamedTuple], ids=["typing", "ours"])
def base(request):
    return request.param


def test_a_record_is_a_tuple_with_names_defaults_and_methods(base):
    class Span(base):
        """Some numbers."""

        start: int
        count: int
        step: int = 1

        @property
        def stop(self):
            return self.start + self.count * self.step

    span = Span(2, count=3)
    assert (span, span.count, span.stop, hash(span)) == ((2, 3, 1), 3, 5, hash((2, 3, 1)))
    assert repr(span._replace(step=2)) == "Span(start=2, count=3, step=2)"
    assert span._asdict() == {"start": 2, "count": 3, "step": 1}
    assert [type(x) for x in (copy.deepcopy(span), Span._make(span))] == [Span, Span]
    assert Span._fields == Span.__match_args__ == tuple(inspect.signature(Span).parameters)
    assert Span.__doc__ == "Some numbers."
    for wrong in (lambda: Span(1), lambda: Span(1, 2, stop=3), lambda: span._replace(stop=3)):
        with pytest.raises((TypeError, ValueError)):
            wrong()
    for name in ("start", "other"):
        with pytest.raises(AttributeError):
            setattr(span, name, 0)


def test_defaults_come_last(base):
    with pytest.raises(TypeError):

        class Wrong(base):
            first: int = 0
            second: int
