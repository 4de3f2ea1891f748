"""Python state never gives a stale replay: it is guarded, or the function is refused."""

import contextvars
import sys

import pytest

import ndfuse as nd
from ndfuse._jit import code

PRELUDE = """
import contextvars, dataclasses, functools, itertools, random, threading, time, types
from collections import ChainMap, UserDict, deque
import numpy as np, ndfuse as nd
class Thing:
    shared = 2
    def method(self): return self.x
    @property
    def derived(self): return self.x
    def __rmul__(self, other): return other * self.x
class Child(Thing):
    def method(self): return super().method()
class Slotted:
    __slots__ = ("x", "y")
class Lazy:
    @functools.cached_property
    def x(self): return 2
@dataclasses.dataclass
class Options:
    x: int = 2
thing = Child(); thing.x = 2; thing.log = []
"""


def scope_with(setup, body):
    scope = {"__name__": __name__}
    exec(f"{PRELUDE}\n{setup}\n@nd.jit\ndef f(x):\n    {body}", scope)
    return scope


@pytest.mark.parametrize(
    ("setup", "value", "change"),
    [
        ("k = 2", "k", "k = 3"),
        ("k = 2", "(lambda: k)()", "k = 3"),
        ("k = 2", "globals()['k']", "k = 3"),
        ("k = 2\ndef helper(): return k", "helper()", "k = 3"),
        ("def helper(): return 2", "helper()", "def helper(): return 3"),
        ("def helper(): return helper.k\nhelper.k = 2", "helper()", "helper.k = 3"),
        ("h = (lambda k: lambda: k)(2)", "h()", "h.__closure__[0].cell_contents = 3"),
        ("d = [2]\ndef helper(d=d): return d[0]", "helper()", "d[0] = 3"),
        ("h = functools.partial(sum, d := [2])", "h()", "d.append(1)"),
        ("", "thing.x", "thing.x = 3"),
        ("", "thing.method()", "thing.x = 3"),
        ("", "thing.method()", "Thing.method = lambda self: 3"),
        ("", "thing.method()", "thing.method = lambda: 3"),
        ("", "thing.derived", "thing.x = 3"),
        ("", "(1 * thing)", "thing.x = 3"),
        ("", "thing.shared", "Thing.shared = 3"),
        ("", "thing.shared", "Child.shared = 3"),
        ("", "thing.shared", "thing.shared = 3"),
        ("", "Thing().shared", "Thing.shared = 3"),
        ("thing.w1 = 2", "getattr(thing, f'w{1}')", "thing.w1 = 3"),
        ("", "getattr(thing, 'new', 2)", "thing.new = 3"),
        ("s = Slotted(); s.x = 2", "s.x", "s.x = 3"),
        ("s = Options()", "dataclasses.astuple(s)[0]", "s.x = 3"),
        ("s = types.SimpleNamespace(x=2)", "s.x", "s.x = 3"),
        ("s = threading.local(); s.x = 2", "s.x", "s.x = 3"),
        ("s = types.ModuleType('mine'); s.x = 2", "s.x", "s.x = 3"),
        ("v = contextvars.ContextVar('v', default=2)", "v.get()", "v.set(3)"),
        ("d = {'a': [{'b': 2}]}", "d['a'][0]['b']", "d['a'][0]['b'] = 3"),
        ("d = {}", "d.get('k', 2)", "d['k'] = 3"),
        ("d = {'k': 2}; get = d.get", "get('k')", "d['k'] = 3"),
        ("d = {'a': 2, 'b': 3}", "[*d.values()][0]", "d['a'] = d.pop('a')"),
        ("d = UserDict(k=2)", "d['k']", "d['k'] = 3"),
        ("d = ChainMap({'k': 2})", "d['k']", "d['k'] = 3"),
        ("d = deque([2])", "d[0]", "d[0] = 3"),
        ("d = [3, 2]", "d[-1]", "d.pop()"),
        ("d = {2}", "max(d)", "d.clear(); d.add(3)"),
        ("d = bytearray([2])", "d[0]", "d[0] = 3"),
        ("a = np.array([2])", "a", "a[0] = 3"),
        ("a = np.array([2])", "int(a.sum())", "a[0] = 3"),
        ("a = nd.asarray([2])", "a", "a[0] = 3"),
        ("a = nd.asarray([2])", "a", "a = a + 1"),
        ("a = nd.asarray([2, 3]); v = a[:1]", "v", "v = a[1:]"),
        ("a = b = nd.asarray([1])", "(a + b)", "b = b + 1"),
        ("a = nd.asarray([1]); t = (a,)", "(a + t[0])", "a = a + 1"),
        ("a, b = nd.asarray([3]), nd.asarray([2])", "b + 0 * a", "a, b = b, a"),
    ],
)
def test_a_change_is_seen(setup, value, change):
    scope = scope_with(setup, f"return x * {value}")
    f, x = scope["f"], nd.ones(1)
    assert (f(x).item(), f(x).item(), f.traces) == (2, 2, 1)
    contextvars.copy_context().run(lambda: (exec(change, scope), scope.update(y=f(x))))
    assert scope["y"].item() == 3


@pytest.mark.parametrize(
    ("setup", "value", "change"),
    [
        ("k = 2.5", "k", "k = float('2.5')"),
        ("method = 1", "thing.method()", "method = 2"),
        ("", "thing.x", "thing.log.append(1); thing.other = 1"),
        ("a = nd.ones(1)", "a", "a = nd.zeros(1)"),
        ("thing.x = nd.ones(1)", "thing.x", "thing.x = thing.x - 1"),
        ("d = [nd.ones(1)]", "d[0]", "d[0] = nd.zeros(1)"),
        ("", "np.random.default_rng(0).random()", ""),
        ("", "(time.time() > 0)", ""),
    ],
)
def test_what_needs_no_new_trace(setup, value, change):
    scope = scope_with(setup, f"return x * {value}")
    f, x = scope["f"], nd.ones(1)
    f(x)
    exec(change, scope)
    assert (f(x).item(), f.traces) == (f.__wrapped__(x).item(), 1)


def test_a_flag_that_goes_back_and_forth():
    options = {}
    f = nd.jit(lambda x: x * 2 if options["training"] else x * 3)
    for options["training"] in [True, False] * 3:
        assert f(nd.ones(1)).item() == 3 - options["training"]
    assert f.traces == 2


@pytest.mark.parametrize(
    ("setup", "body", "named", "unchanged"),
    [
        ("k = 0", "global k; k += 1", "k", "k == 0"),
        ("", "global k; k = 1", "k", "'k' not in globals()"),
        ("w = v = nd.ones(1)", "global w; w = w - x", "w", "w is v"),
        ("", "thing.x += 1", "thing.x", "thing.x == 2"),
        ("", "thing.cache = x * 2", "thing.cache", "not hasattr(thing, 'cache')"),
        ("", "Thing.count = 1", "Thing.count", "not hasattr(Thing, 'count')"),
        ("s = Slotted()", "s.y = 1", "s.y", "not hasattr(s, 'y')"),
        ("s = Lazy()", "return x * s.x", "s.x", "not vars(s)"),
        ("", "thing.log.append(x + 1)", "thing.log", "thing.log == []"),
        ("d = [1]", "d[0] += 1", "d", "d == [1]"),
        ("d = deque([1], 1)", "d.append(2)", "d", "list(d) == [1]"),
        ("d = {'a': 1}", "d['a'] = 2", r"d\['a'\]", "d == {'a': 1}"),
        ("d = {'a': 1}", "d['b'] = d.pop('a')", "d", "d == {'a': 1}"),
        ("d = set()", "d.add(1)", "d", "not d"),
        ("a = np.zeros(2)", "a[0] += 1", "a", "not a.any()"),
        ("", "return x + np.random.rand()", "NumPy's global generator", "True"),
        ("", "np.random.seed(0); return x + np.random.rand()", "NumPy's global", "True"),
        ("", "return x + random.random()", "the state of the random module", "True"),
        ("r = np.random.default_rng(0)", "return x + r.random()", "r", "r.random() > 0.63"),
        ("draw = np.random.default_rng(0).random", "return x + draw()", "", "draw() > 0.63"),
    ],
)
def test_changing_python_state_is_refused_and_undone(setup, body, named, unchanged):
    scope = scope_with(setup, body)
    for _ in range(2):
        with pytest.raises(nd.TracingError, match=f"changes {named}"):
            scope["f"](nd.ones(1))
    assert eval(unchanged, scope)


@pytest.mark.parametrize(
    ("setup", "value"),
    [
        ("", "np.random.default_rng().random(1)"),
        ("", "random.Random().random()"),
        ("", "time.perf_counter()"),
        ("from time import perf_counter as clock", "clock()"),
        ("counter = itertools.count()", "next(counter)"),
        ("batches = iter([nd.ones(1), nd.zeros(1)])", "next(batches)"),
        ("terms = (n for n in range(3))", "len([*terms])"),
    ],
)
def test_what_differs_from_run_to_run_is_refused(setup, value):
    with pytest.raises(nd.TracingError, match="two different traces"):
        scope_with(setup, f"return x * {value}")["f"](nd.ones(1))


@pytest.mark.parametrize("body", ["x[0] = x[0] + 1", "x.append(1)", "return object()"])
def test_what_a_replay_cannot_hand_back_is_refused(body):
    with pytest.raises(nd.TracingError, match=r"list"):
        scope_with("", body)["f"]([nd.ones(1)])


def test_an_array_that_escapes_is_closed(monkeypatch):
    monkeypatch.setattr(sys, "escaped", None, raising=False)
    nd.jit(lambda x: setattr(sys, "escaped", x + 1))(nd.ones(1))
    with pytest.raises(nd.ClosedArrayError, match=r"nd\.jit"):
        sys.escaped.tolist()


def test_a_program_that_is_installed_is_still_guarded(tmp_path, monkeypatch):
    (tmp_path / "installed_model.py").write_text("k = 2\ndef f(x): return x * k")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(code, "_INSTALLED", (*code._INSTALLED, str(tmp_path)))
    module = __import__("installed_model")
    f = nd.jit(nd.grad(module.f))
    f(nd.ones(1))
    module.k = 3
    assert f(nd.ones(1)).item() == 3


def test_too_much_to_watch_is_refused(monkeypatch):
    monkeypatch.setattr("ndfuse._jit.guards.MAX_GUARDS", 50)
    table = list(range(60))
    with pytest.raises(nd.TracingError, match="table"):
        nd.jit(lambda x: x * table[1])(nd.ones(1))
