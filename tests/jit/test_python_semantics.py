"""Corners of Python's behaviour that a compiler of regions could easily get wrong."""

import gc
import sys
import weakref

import numpy as np
import pytest
from sources import defined

import ndfuse as nd

PRELUDE = """
import math, numpy as np
from types import SimpleNamespace
class Thing: pass
"""

# Each is the body of `f(x, n)`, where `x` is an array of ten floats and `n` is 3.
BODIES = {
    "a zipped list changes": """
        a, total = [1.0, 2.0, 3.0], 0.0
        for i, (p, q) in enumerate(zip(a, (4, 5, 6))):
            a[-1] = x[i] + 10
            total += p * q
        return total""",
    "a reversed list changes": """
        a, total = [1.0, 2.0, 3.0], 0.0
        for p in reversed(a):
            a[0] += x[2]
            total += p
        return total""",
    "an enumerated list grows": """
        a, total = [1.0, 2.0], x[1]
        for i, p in enumerate(a):
            if i == 0:
                a.append(5.0)
            total += p
        return total""",
    "Python grows an enumerated list": """
        a, total = [1.0, 2.0], x[1]
        for i, p in enumerate(a):
            if x[i] == 0:
                a.append(5.0)
            total += p
        return total""",
    "a dict's value changes": """
        d, total = {"a": 1.0, "b": 2.0}, 0.0
        for key, value in d.items():
            d["b"] = x[7]
            total += value
        return total""",
    "a loop writes ahead in its array": """
        total = 0.0
        for value in x[:4]:
            x[1:] += value + 1
            total += value
        return float(total)""",
    "a branch makes a list with two names": """
        if x[1] > 0:
            a = b = [x[1]]
        else:
            a, b = [x[2]], [x[3]]
        a.append(1.0)
        return len(b), a is b""",
    "a loop makes a list inside a list": """
        outer = inner = None
        for i in range(n):
            inner = [x[i]]
            outer = [inner]
        return outer[0] is inner""",
    "a joined list gets another name": """
        a = [x[1]] if x[1] > 0 else [x[2]]
        b = None
        if x[3] > 0:
            b = a
        return a is b""",
    "errstate takes a variable": """
        mode = "ign" + "ore"
        with np.errstate(divide=mode):
            for i in range(n):
                if x[i] == 1:
                    repr(x)
                x[i] += 1
        return x""",
    "a string names a variable": """
        limit = 0.0
        for i in range(n):
            limit += x[i]
        return peek("limit")""",
    "a generator of draws stops early": """
        rng, hits = np.random.default_rng(0), 0
        for i in range(20):
            hits += any(rng.random() < 0.7 for _ in range(3))
        return hits, rng.random()""",
    "NaN is in a tuple that holds it": """
        found = 0
        for i in range(n):
            v = float(x[i]) * math.inf
            found += v in (v, 1.0)
        return found""",
    "a local function is called sum": """
        def sum(items):
            return items
        k = 1
        later = sum(k for _ in range(2))
        for i in range(n):
            k += i
        return list(later)""",
    "objects share their attributes": """
        a, b = Thing(), Thing()
        b.__dict__ = own = a.__dict__
        a.v = total = 0
        for i in range(n):
            a.v += 1
            total += b.v + own["v"]
        return total""",
    "a class is defined inside": """
        for i in range(n):
            x[i] += 1
        class Inner:
            pass
        return Inner.__qualname__""",
}


def peek(name):
    return sys._getframe(1).f_locals[name]


@pytest.mark.parametrize("make", [np.arange, nd.arange])
@pytest.mark.parametrize("case", BODIES)
def test_it_does_what_python_does(case, make):
    scope = {"__name__": __name__, "peek": peek}
    f = defined(f"{PRELUDE}\ndef f(x, n):{BODIES[case]}", scope)["f"]
    jitted = nd.jit(f)
    for _ in range(2):
        assert repr(jitted(make(10.0), 3)) == repr(f(make(10.0), 3))


@pytest.mark.parametrize("release", ["del held", "held = None"])
def test_a_variable_that_is_never_read_again_lets_go_of_its_object(release):
    body = f"""
        held = Thing()
        reference = weakref.ref(held)
        {release}
        for i in range(len(x)):
            x[i] += 1
        return reference()"""
    scope = {"__name__": __name__, "weakref": weakref}
    gc.collect()
    assert nd.jit(defined(f"{PRELUDE}\ndef f(x):{body}", scope)["f"])(np.ones(9)) is None


def test_a_special_method_that_a_class_gains_is_seen():
    class Flag:
        pass

    @nd.jit
    def count(flag, n):
        total = 0
        for _ in range(n):
            total += 1 if flag else 0
        return total

    assert count(Flag(), 9) == 9
    Flag.__bool__ = lambda self: False
    assert count(Flag(), 9) == 0


def test_keys_that_are_equal_keep_their_types():
    @nd.jit
    def last_key(table, n):
        for _ in range(n):
            for key in table:
                found = key
        return found

    assert [repr(last_key({key: 0}, 9)) for key in (1, 1.0, True)] == ["1", "1.0", "True"]


@nd.jit
def depth(n):
    return depth(n - 1) + 1 if n else len(str(n)) - 1


def test_recursion_takes_two_frames_for_each_level():
    levels = sys.getrecursionlimit() // 4
    assert depth(levels) == levels


def short_and_then_long(lengths, log):
    total = 0
    for length in lengths:
        log.append(0)
        for i in range(length):
            total += i
    return total


def test_a_short_loop_is_entered_rarely_until_it_grows(monkeypatch):
    from ndfuse._jit.native.region import NativeRegion

    runs, run = [], NativeRegion.run
    monkeypatch.setattr(NativeRegion, "run", lambda *args: runs.append(1) or run(*args))
    with nd.config(mode="auto"):
        assert nd.jit(short_and_then_long)([2] * 1000, bytearray()) == 1000
        assert len(runs) < 100
        runs.clear()
        nd.jit(short_and_then_long)([2] * 100 + [500] * 900, bytearray())
        assert len(runs) > 800
