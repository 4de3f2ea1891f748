"""Python state never gives a stale replay: it is guarded, or Python reads it in every call."""

import contextvars
import random
import sys
from types import SimpleNamespace

import pytest
from sources import defined

import ndfuse as nd
from ndfuse._basics import tuning
from ndfuse._jit.syntax import finding

PRELUDE = """
import configparser, contextvars, dataclasses, datetime, functools, io, itertools, logging, os
import pathlib, queue, random, threading, time, types, weakref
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

CATCHING = "def helper(x):\n    try: return x.new\n    except AttributeError: return 2"
CACHED = "first = 2\n@functools.cache\ndef settings(): return {'lr': first}"
PARSER = "c = configparser.ConfigParser(); c['a'] = {'k': '2'}"
FRAME = "import pytest; frame = pytest.importorskip('pandas').DataFrame({'k': [2]})"


def scope_with(setup, body):
    text = f"{PRELUDE}\n{setup}\n@nd.jit\ndef f(x):\n    {body}"
    return defined(text, {"__name__": __name__})


def assert_change_is_seen(scope, change, traces):
    f, x = scope["f"], nd.ones(1)
    assert (f(x).item(), f(x).item(), f.traces) == (2, 2, traces)
    contextvars.copy_context().run(lambda: (defined(change, scope), scope.update(y=f(x))))
    assert scope["y"].item() == 3


@pytest.fixture
def outside_state(monkeypatch):
    monkeypatch.setenv("NDFUSE_TEST_K", "2")
    monkeypatch.setattr("logging.test_k", 2, raising=False)
    monkeypatch.setattr("logging.test_list", [2], raising=False)


GUARDED = [
    ("", "Thing().shared", "Thing.shared = 3"),
    ("k = 2", "k", "k = 3"),
    ("k = 2", "(lambda: k)()", "k = 3"),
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
    ("thing.w1 = 2", "getattr(thing, f'w{1}')", "thing.w1 = 3"),
    ("", "getattr(thing, 'new', 2)", "thing.new = 3"),
    ("s = Slotted(); s.x = 2", "s.x", "s.x = 3"),
    ("s = types.SimpleNamespace(x=2)", "s.x", "s.x = 3"),
    ("s = types.ModuleType('mine'); s.x = 2", "s.x", "s.x = 3"),
    ("d = {'a': [{'b': 2}]}", "d['a'][0]['b']", "d['a'][0]['b'] = 3"),
    ("d = {}", "d.get('k', 2)", "d['k'] = 3"),
    ("d = {'a': 2, 'b': 3}", "[*d.values()][0]", "d['a'] = d.pop('a')"),
    ("d = [3, 2]", "d[-1]", "d.pop()"),
    ("a = np.array([2])", "a", "a[0] = 3"),
    ("a = nd.asarray([2])", "a", "a[0] = 3"),
    ("a = nd.asarray([2])", "a", "a = a + 1"),
    ("a = nd.asarray([2, 3]); v = a[:1]", "v", "v = a[1:]"),
    ("a = b = nd.asarray([1])", "(a + b)", "b = b + 1"),
    ("a = nd.asarray([1]); t = (a,)", "(a + t[0])", "a = a + 1"),
    ("a, b = nd.asarray([3]), nd.asarray([2])", "b + 0 * a", "a, b = b, a"),
    ("a, b = nd.ones(1), nd.ones(1)", "a * (2 + (a is b))", "a = b"),
    ("def helper(): return 2", "helper()", "helper.__code__ = (lambda: 3).__code__"),
    ("def helper(k=2): return k", "helper()", "helper.__defaults__ = (3,)"),
    ("def helper(*, k=2): return k", "helper()", "helper.__kwdefaults__ = {'k': 3}"),
    ("", "abs(2)", "def abs(_): return 3"),
    ("Thing.w1 = 2", "getattr(Thing, f'w{1}')", "Thing.w1 = 3"),
    ("Thing.w1 = 2", "getattr(thing, 'w' + str(1))", "Thing.w1 = 3"),
    ("s = types.ModuleType('mine'); s.w1 = 2", "getattr(s, f'w{1}')", "s.w1 = 3"),
    ("k = 2; Thing.m1 = lambda self: k", "getattr(thing, f'm{1}')()", "k = 3"),
    ("", "logging.test_k", "logging.test_k = 3"),
    ("", "logging.test_list[0]", "logging.test_list[0] = 3"),
    ("a = nd.ones(1)", "(2 + a.has_gradient)", "a.attach_gradient()"),
    ("s = types.SimpleNamespace()", "getattr(s, 'lr', 2)", "s.lr = 3"),
    ("s = types.SimpleNamespace(lr=2)", "getattr(s, 'lr', 5)", "s.lr = 3"),
    ("s = types.SimpleNamespace(lr=2)", "getattr(s, 'lr', 3)", "del s.lr"),
]
READ_BY_PYTHON = [
    ("k = 2", "globals()['k']", "k = 3"),
    ("s = Options()", "dataclasses.astuple(s)[0]", "s.x = 3"),
    ("s = threading.local(); s.x = 2", "s.x", "s.x = 3"),
    ("v = contextvars.ContextVar('v', default=2)", "v.get()", "v.set(3)"),
    ("d = {'k': 2}; get = d.get", "get('k')", "d['k'] = 3"),
    ("d = UserDict(k=2)", "d['k']", "d['k'] = 3"),
    ("d = ChainMap({'k': 2})", "d['k']", "d['k'] = 3"),
    ("d = deque([2])", "d[0]", "d[0] = 3"),
    ("d = {2}", "next(iter(d))", "d.clear(); d.add(3)"),
    ("d = bytearray([2])", "d[0]", "d[0] = 3"),
    ("a = np.array([2])", "int(a.sum())", "a[0] = 3"),
    ("k1 = 2", "globals()[f'k{1}']", "k1 = 3"),
    (CATCHING, "helper(thing)", "thing.new = 3"),
    (CATCHING, "helper(thing)", "Thing.new = 3"),
    (CATCHING, "helper(Child)", "Thing.new = 3"),
    ("r = weakref.ref(Thing)", "r().shared", "Thing.shared = 3"),
    ("t = Thing(); t.x = 2; r = weakref.ref(t)", "r().x", "t.x = 3"),
    ("t = Thing(); t.x = 2; r = weakref.proxy(t)", "r.method()", "t.x = 3"),
    ("d = weakref.WeakValueDictionary(k=thing)", "d['k'].x", "thing.x = 3"),
    ("", "int(os.environ['NDFUSE_TEST_K'])", "os.environ['NDFUSE_TEST_K'] = '3'"),
    ("", "int(os.getenv('NDFUSE_TEST_K'))", "os.environ['NDFUSE_TEST_K'] = '3'"),
    (
        "from os import getenv",
        "int(getenv('NDFUSE_TEST_K'))",
        "os.environ.update(NDFUSE_TEST_K='3')",
    ),
    (PARSER, "c.getint('a', 'k')", "c['a']['k'] = '3'"),
    ("p = np.poly1d([2.0])", "p(1)", "p[0] = 3"),
    (FRAME, "float(frame['k'].sum())", "frame.loc[0, 'k'] = 3"),
    ("a = nd.ones(1); a.name = 'ab'", "len(a.name)", "a.name = 'abc'"),
    ("a = nd.ones(1); a.name = 'a'", "(a + (a.name is None) + 1)", "a = nd.ones(1)"),
    (CACHED, "settings()['lr']", "settings()['lr'] = 3"),
    (CACHED, "settings()['lr']", "first = 3; settings.cache_clear()"),
    ("k = 2; u = np.frompyfunc(lambda x: k, 1, 1)", "u(0)", "k = 3"),
    ("k = 2; u = nd.vectorize(lambda x: k)", "int(u(0))", "k = 3"),
    ("k = 2\ndef helper(): return eval('k + 0')", "helper()", "k = 3"),
]


@pytest.mark.parametrize(("setup", "value", "change"), GUARDED)
def test_a_change_is_seen_by_a_guard(setup, value, change, outside_state):
    assert_change_is_seen(scope_with(setup, f"return x * {value}"), change, traces=1)


@pytest.mark.parametrize(("setup", "value", "change"), READ_BY_PYTHON)
def test_a_change_is_seen_by_python(setup, value, change, outside_state):
    assert_change_is_seen(scope_with(setup, f"return x * {value}"), change, traces=0)


@pytest.mark.parametrize(("setup", "value", "change"), READ_BY_PYTHON)
def test_the_line_after_is_still_compiled(setup, value, change, outside_state):
    scope = scope_with(setup, f"found = {value}; return x * found")
    assert_change_is_seen(scope, change, traces=1)


def test_a_function_that_can_see_its_own_variables_is_just_called():
    assert_change_is_seen(scope_with("k = 2", "return x * eval('k + 0')"), "k = 3", traces=0)


def test_a_function_with_no_source_is_just_called():
    exec("k = 2\n@nd.jit\ndef f(x): return x * k", scope := {"nd": nd})
    assert_change_is_seen(scope, "k = 3", traces=0)
    with pytest.raises(nd.TracingError, match="no source"):
        nd.jit(scope["f"].__wrapped__, strict=True)(nd.ones(1))


@pytest.mark.parametrize(
    ("setup", "value", "change"),
    [
        ("k = 2.5", "k", "k = float('2.5')"),
        ("method = 1", "thing.method()", "method = 2"),
        ("", "thing.x", "thing.log.append(1); thing.other = 1"),
        ("", "np.random.default_rng(0).random()", ""),
        ("log = logging.getLogger('jit')", "(log.warning('traced') or 1)", "log.warning('a')"),
        ("", "getattr(thing, 'x', None)", "Thing.count = 1"),
        ("thing.name = 'a'", "len(thing.name)", ""),
        ("items = (n for n in range(3))", "(items is not None) * next(iter([2]))", "next(items)"),
        (CATCHING, "helper(thing)", "thing.other = 1"),
        (PARSER, "c.getint('a', 'k')", ""),
        (FRAME, "float(frame['k'].sum())", "frame.sum()"),
        ("a = nd.NDManager().ones(1)", "a.manager.ones(1)", ""),
    ],
)
def test_what_needs_no_new_trace(setup, value, change):
    scope = scope_with(setup, f"found = {value}; return x * found")
    f, x = scope["f"], nd.ones(1)
    f(x)
    defined(change, scope)
    assert (f(x).item(), f.traces) == (f.__wrapped__(x).item(), 1)


@pytest.mark.parametrize(("setup", "value"), [("", "a"), ("", "thing.x"), ("d = [None]", "d[0]")])
def test_an_array_that_keeps_being_replaced_needs_one_more_trace(setup, value):
    scope = scope_with(setup, f"return x * {value}")
    for number in range(5):
        defined(f"{value} = nd.full(1, {number})", scope)
        assert scope["f"](nd.ones(1)).item() == number
    assert scope["f"].traces == 2


def test_a_flag_that_goes_back_and_forth():
    options = {}
    f = nd.jit(lambda x: x * 2 if options["training"] else x * 3)
    for options["training"] in [True, False] * 3:
        assert f(nd.ones(1)).item() == 3 - options["training"]
    assert f.traces == 2


@pytest.mark.parametrize(
    ("setup", "body", "state"),
    [
        ("k = 0", "global k; k += 1", "k"),
        ("", "global k; k = 1", "k"),
        ("w = v = nd.ones(1)", "global w; w = w - x", "w, v"),
        ("", "thing.x += 1", "thing.x"),
        ("", "thing.cache = x * 2", "thing.cache"),
        ("", "Thing.count = 1", "Thing.count"),
        ("s = Slotted()", "s.y = 1", "s.y"),
        ("s = Lazy()", "return x * s.x", "vars(s)"),
        ("", "thing.log.append(x + 1)", "thing.log"),
        ("d = [1]", "d[0] += 1", "d"),
        ("d = deque([1], 2)", "d.append(2)", "d"),
        ("d = {'a': 1}", "d['a'] = 2", "d"),
        ("d = {'a': 1}", "d[len(d)] = d.pop('a', 5)", "d"),
        ("d = set()", "d.add(len(d))", "d"),
        ("a = np.zeros(2)", "a[0] += 1", "a"),
        ("np.random.seed(1)", "return x + np.random.rand()", "np.random.rand()"),
        ("", "np.random.seed(0); return x + np.random.rand()", "np.random.rand()"),
        ("random.seed(1)", "return x + random.random()", "random.random()"),
        ("r = np.random.default_rng(0)", "return x + r.random()", "r.random()"),
        ("draw = np.random.default_rng(0).random", "return x + draw()", "draw()"),
        ("items = itertools.count()", "return x * (next(items) // 2)", "next(items)"),
        ("items = iter(range(9))", "return x * (next(items) // 2)", "next(items)"),
        ("items = itertools.cycle([1, 1, 9])", "return x * next(items)", "next(items)"),
        ("items = (n for n in range(9))", "return x * (next(items) // 2)", "next(items)"),
        ("items = (n for n in range(9))", "return x * len([*items])", "[*items]"),
        (
            "items = iter([nd.full(1, n) for n in range(9)])",
            "return x * next(items)",
            "next(items)",
        ),
        ("d = [nd.ones(1)]", "d[0] = d[0] + x", "d"),
    ],
)
def test_python_state_changes_as_it_does_without(setup, body, state):
    def history(is_jitted):
        scope = scope_with(setup, f"x += nd.sort(x); {body}")
        f, x = scope["f"] if is_jitted else scope["f"].__wrapped__, nd.ones(1)
        found = [repr((f(x), x, eval(state, scope))) for _ in range(3)]
        assert bool(scope["f"].traces) == is_jitted
        return found

    assert history(True) == history(False)


@pytest.mark.parametrize(
    ("setup", "value"),
    [
        ("", "np.random.default_rng().random(1)"),
        ("", "random.Random().random()"),
        ("", "time.perf_counter()"),
        ("from time import perf_counter as clock", "clock()"),
        ("", "datetime.datetime.now().timestamp()"),
    ],
)
def test_what_differs_from_run_to_run_still_does(setup, value):
    f = scope_with(setup, f"return x * {value}")["f"]
    assert len({f(nd.ones(1)).item() for _ in range(3)}) == 3
    with pytest.raises(nd.TracingError, match=r"because it (calls|uses)"):
        nd.jit(f.__wrapped__, strict=True)(nd.ones(1))


@pytest.mark.parametrize(
    "value",
    [
        "float(path.read_text())",
        "float(np.loadtxt(str(path)))",
        "nd.load(str(path))[0]",
        "helper(str(path))",
        "(2 + os.path.exists(f'{path}.more'))",
    ],
)
def test_a_file_is_read_for_each_call(value, tmp_path):
    setup = "def helper(name):\n try:\n  with open(name) as f: return int(f.read())\n except: pass"
    scope = scope_with(setup, f"return x * {value}")
    f, x = scope["f"], nd.ones(1)
    (path := scope.setdefault("path", tmp_path / "k.csv")).write_text("2")
    assert f(x).item() == 2
    path.write_text("3")
    (tmp_path / "k.csv.more").touch()
    assert (f(x).item(), f.traces) == (3, 0)
    assert f.explain(x).python_lines


@pytest.mark.parametrize("array", ["nd.arange(2)", "np.arange(2)"])
def test_a_file_is_written_for_each_call(array, tmp_path):
    path = tmp_path / "written"
    f = scope_with("", f"x += 1; {array}.tofile({str(path)!r})")["f"]
    for _ in range(2):
        f(nd.ones(1))
        path.unlink()


def test_a_manager_loads_a_file_for_each_call(tmp_path):
    path = str(tmp_path / "k.npy")

    @nd.jit
    def f(x):
        with nd.NDManager() as manager:
            x += manager.load(path)

    for number in (1, 2):
        nd.save(path, nd.full(1, number))
        f(x := nd.zeros(1))
        assert x.item() == number


@pytest.mark.parametrize(
    ("setup", "value"),
    [
        ("text = io.StringIO('2\\n3')", "int(text.readline())"),
        ("q = queue.Queue(); q.put(2); q.put(3)", "q.get()"),
    ],
)
def test_no_input_is_lost_or_repeated(setup, value):
    f, x = scope_with(setup, f"x += 1; return (x > 0) * {value}")["f"], nd.zeros(1)
    assert [f(x).item(), f(x).item(), x.item()] == [2, 3, 2]


@pytest.mark.parametrize(
    "value",
    [
        "(time.time() > 0)",
        "(datetime.date.today().year > 0)",
        "(datetime.datetime.now().year > 0)",
        "(np.random.default_rng().random() < 1)",
        "(random.Random().random() < 1)",
    ],
)
def test_what_only_happened_to_repeat_is_not_replayed(value):
    f = scope_with("", f"return x * {value}")["f"]
    assert (f(nd.ones(1)).item(), f(nd.ones(1)).item(), f.traces) == (1, 1, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (x.name == "a"),
        lambda x: x * (x.manager is not None),
        lambda x: x.manager.ones(1),
        lambda x: x * x.is_view,
        lambda x: x * (not x.flags.owndata),
    ],
)
def test_an_arguments_labels_are_its_own(function):
    with nd.NDManager() as manager:
        x = manager.ones(2)[:1]
        x.name = "a"
        f = nd.jit(function)
        assert (f(x).item(), f.traces) == (1, 0)


def test_arguments_are_found_by_name():
    x, y = nd.ones(1), nd.zeros(1)
    x.name, y.name = "x", "y"
    f = nd.jit(lambda arrays: arrays.get("x") + 1)
    assert [f(nd.NDList(*pair)).item() for pair in ((x, y), (y, x))] == [2, 2]
    by_place = nd.jit(lambda arrays: arrays[0] + 1)
    assert (by_place(nd.NDList(x, y)).item(), by_place.traces) == (2, 1)


def test_a_result_keeps_its_name():
    f = scope_with("", "y = x + 1; y.name = 'y'; return y, x * 3")["f"]
    for _ in range(2):
        assert [(y.name, y.item()) for y in f(nd.ones(1))] == [("y", 2), (None, 3)]
    assert f.traces == 1


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_an_argument_can_be_told_from_a_captured_array(order):
    arrays = nd.ones(1), nd.ones(1)
    special = arrays[0]
    f = nd.jit(lambda x: x * (2 if x is special else 3))
    assert [f(arrays[n]).item() for n in order] == [2 + n for n in order]


def test_a_generator_inside_a_librarys_object_is_drawn_from_again():
    stats = pytest.importorskip("scipy.stats")
    noise, twin = stats.norm(), stats.norm()
    noise.random_state = twin.random_state = 0
    f = nd.jit(lambda x: x * noise.rvs())
    assert [f(nd.ones(1)).item() for _ in range(3)] == (draws := twin.rvs(3).tolist())
    noise.random_state = 0
    assert [f(nd.ones(1)).item() for _ in range(3)] == draws


@pytest.mark.parametrize(
    "body",
    [
        "return x * pool.submit(lambda: w + 1).result()",
        "return x * sum(pool.map(lambda w: w + 1, [w]))",
        "y = []; t = Thread(target=lambda: y.append(w + 1)); t.start(); t.join(); return y[0]",
    ],
)
def test_work_on_another_thread_is_done_again(body):
    scope = scope_with(
        "import concurrent.futures; from threading import Thread; w = nd.ones(1)", body
    )
    with scope["concurrent"].futures.ThreadPoolExecutor(1) as scope["pool"]:
        assert scope["f"](nd.ones(1)).item() == 2
        scope["w"] += 1
        assert scope["f"](nd.ones(1)).item() == 3


def test_a_generator_that_a_library_keeps_to_itself_is_drawn_from(tmp_path, monkeypatch):
    text = "import random\n_source = random.Random(0)\ndef noise(): return _source.random()"
    (tmp_path / "installed_noise.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(finding, "_INSTALLED", (*finding._INSTALLED, str(tmp_path)))
    noise = __import__("installed_noise").noise
    f, twin = nd.jit(lambda x: x * noise()), random.Random(0)
    assert [f(nd.ones(1)).item() for _ in range(3)] == [twin.random() for _ in range(3)]


def test_an_installed_package_that_is_built_on_ndfuse_is_guarded(tmp_path, monkeypatch):
    text = "import ndfuse as nd\nk = 2\ndef layer(x): return nd.abs(x) * k"
    (tmp_path / "installed_layers.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(finding, "_INSTALLED", (*finding._INSTALLED, str(tmp_path)))
    module = __import__("installed_layers")
    layer = module.layer
    f = nd.jit(lambda x: layer(x))
    f(nd.ones(1))
    module.k = 3
    assert (f(nd.ones(1)).item(), f.traces) == (3, 2)


@pytest.mark.parametrize(
    ("body", "expected"),
    [("x[0] = x[0] + 1", [[3]]), ("x.append(x[-1] + 1)", [[1], [2], [3]])],
)
def test_a_list_that_is_an_argument_changes(body, expected):
    f, arrays = scope_with("", body)["f"], [nd.ones(1)]
    f(arrays), f(arrays)
    assert [x.tolist() for x in arrays] == expected


def test_a_new_object_is_made_for_each_call():
    f = scope_with("", "x += 1; return object()")["f"]
    assert f(nd.ones(1)) is not f(nd.ones(1))


@pytest.mark.parametrize("body", ["setattr(sys, 'escaped', x + 1)", "sys.escaped = x + 1"])
def test_an_array_that_escapes_has_its_elements(body, monkeypatch):
    monkeypatch.setattr(sys, "escaped", None, raising=False)
    f = scope_with("import sys", body)["f"]
    for number in range(2):
        f(nd.full(1, number))
        assert sys.escaped.tolist() == [number + 1]


def test_a_program_that_is_installed_is_still_guarded(tmp_path, monkeypatch):
    (tmp_path / "installed_model.py").write_text("k = 2\ndef f(x): return x * k")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(finding, "_INSTALLED", (*finding._INSTALLED, str(tmp_path)))
    module = __import__("installed_model")
    f = nd.jit(nd.grad(module.f))
    f(nd.ones(1))
    module.k = 3
    assert (f(nd.ones(1)).item(), f.traces) == (3, 2)


def test_too_much_to_guard_is_left_to_python(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_READINGS", 50)
    table = [SimpleNamespace(k=k) for k in range(60)]
    f = nd.jit(lambda x: x * sum([row.k for row in table]))
    for table[0].k in range(2):
        assert f(nd.ones(1)).item() == sum(row.k for row in table)
    assert [x.reason for x in f.explain(nd.ones(1)).python_lines] == ["reads over 50 Python values"]
