"""A program does the same wherever it is taken over: at once, or in the middle of its loops."""

import sys
from textwrap import dedent

import pytest
from both_ways import assert_same

PROGRAMS = {}


def program(name, source, since=(3, 11)):
    if sys.version_info >= since:
        PROGRAMS[name] = dedent(source)


# Loops.

program(
    "break, else and return",
    """
    def first_over(x, limit):
        for i in range(len(x)):  # taken
            if x[i] > limit:
                return i
        return "none"
    def primes(n):
        count = 0
        for k in range(2, n):  # taken
            for d in range(2, k):
                if k % d == 0:
                    break
            else:
                count += 1
        return count, k, d
    x, n = np.arange(50.0), 0
    print(first_over(x, 30), first_over(x, 99), primes(60))
    while True:  # taken
        n += 1
        if n % 2:
            continue
        if n > 40:
            break
    while n < 90:
        n += 7
    else:
        print("else", n)
    for j in range(0):
        pass
    print(n, "j" in globals())
    """,
)
program(
    "every kind of range",
    """
    def f(r):
        t, i = 0, None
        for i in r:  # taken
            t += i
        return t, i
    for r in range(30), range(30, 0, -4), range(3), range(2), range(0), range(2**63 - 9, 2**63 + 9):
        print(f(r), f(reversed(r)), f(list(r)), f(np.array(r[:4], float)))
    for k, (a, b) in enumerate(zip(np.arange(20.0), range(5, 99)), 2**63 - 9):  # taken
        c = a * b
    print(k, repr(a), b, repr(c))
    def backwards(x):
        t = 0
        for i in reversed(range(9)):  # taken
            t = t * 2 + i
        for i, row in enumerate(reversed(x)):  # taken
            row += t + i
        return t, row, x
    print(backwards(np.zeros((9, 2))), backwards(np.zeros((3, 2))))
    """,
)
program(
    "iterators that the program shares",
    """
    def f(make):
        t = 0
        shared = make()
        for i in shared:
            t += i
            if i == 9:
                next(shared)
            if i > 14:
                break
        print(t, next(shared))
        shared = make()
        for a, b in zip(shared, range(9)):
            t += a * b
        print(t, next(shared))
        for a, b in zip(shared, shared):
            t += a * b
        shared = make()
        for n, a in enumerate(shared):
            t += n * a
            if n == 12:
                break
        print(t, next(shared))
        for a, b in (pairs := zip(range(30), range(30))):
            t += a * b
            if a == 12:
                break
        print(t, next(pairs))
    f(lambda: iter(range(30)))
    f(lambda: iter(list(range(30))))
    f(lambda: iter(np.arange(30)))
    f(lambda: (x for x in range(30)))
    def zip(*ignored):
        return kept
    kept, t = __builtins__["zip"](range(30), range(30)), 0
    for a, b in zip():
        t += a * b
        if a == 12:
            break
    print(t, next(kept))
    """,
)
program(
    "containers that change in their loops",
    """
    queue, t = [1], 0
    for x in queue:
        t += x
        if len(queue) < 30:
            queue.append(x + 1)
    for x in queue:
        queue.remove(x)
    a = np.arange(20.0)
    for i, x in enumerate(a):  # taken
        a[(i + 1) % 20] += x
    for row in (m := np.zeros((9, 3))):  # taken
        row += 1
    print(t, queue, a, m, row.base is m)
    table = dict.fromkeys(range(20), 0)
    for key in table:
        if key == 9:
            del table[0]
    """,
)
program(
    "an iterator is asked just as often",
    """
    class Noisy:
        def __init__(self, n):
            self.n = n
        def __iter__(self):
            print("iter from", sys._getframe(1).f_code.co_name)
            return self
        def __next__(self):
            print("next", self.n)
            self.n -= 1
            if self.n < 0:
                raise StopIteration
            return self.n
    for n in 0, 1, 2, 3, 4, 9:
        t = 0
        for x in Noisy(n):
            t += x
        for x, y in zip(Noisy(n), range(3)):
            t += x
        print(t)
    for x, y in zip(range(9), range(8), strict=True):
        t += x
    """,
)
program(
    "the test of a while loop is evaluated just as often",
    """
    class Flag:
        left = 9
        def __bool__(self):
            Flag.left -= 1
            print("tested")
            return Flag.left > 0
    flag, t = Flag(), 0
    while flag:
        t += 1
    while (t := t + 1) < 30:  # taken
        pass
    print(t)
    """,
)

# Scopes.

program(
    "closures, global and nonlocal",
    """
    total = 0
    def outer(n):
        count, scale = 0, 2
        read = lambda: (count, scale)
        def inner():
            nonlocal count
            global total
            for i in range(n):  # taken
                count += scale
                total += i
        for k in range(n):  # taken
            scale += k
        inner()
        late = []
        for k in range(5):
            late.append(lambda: k)
        return read(), [f() for f in late], late[-1].__qualname__
    print(outer(10), outer(20), total)
    def declared_inside(n):
        while n:
            global late
            late, n = n, n - 1
    declared_inside(9)
    print(late)
    """,
)
program(
    "classes, super and private names",
    """
    __count = _Model__count = 0
    class Base:
        def step(self, x):
            return x + 1
    class Model(Base):
        __rate = 3
        for __i in range(9):
            __rate += __i
        def step(self, x, *, __by=2):
            global __count
            __t = 0
            for i in range(9):  # taken
                __t += super().step(x) * self.__rate * __by
                for j in range(99):
                    __count += 1
                self.__last = __t
                def __helper(__a=1):
                    return __a
                import math as __math
            return __t, __class__.__name__, __helper.__name__, __helper(), __math.e
        @classmethod
        def make(cls, n):
            for i in range(n):  # taken
                cls.__rate += i
            return cls()
    model = Model.make(9)
    for _ in range(4):
        print(model.step(2), vars(model), __count, _Model__count)
    """,
)
program(
    "what a loop defines keeps its names",
    """
    def f():
        t = 0
        for i in range(9):  # taken
            for j in range(99):
                t += j
            def g(x: int = i) -> float:
                "Text."
            class C:
                def m(self):
                    return i
            made = g, C, C.m, (lambda: 0), (x for x in "a"), [lambda: 1 for _ in "a"][0]
        return made
    print([x.__qualname__ for x in f()], f()[0].__annotations__, f()[0].__doc__, f()[1]().m())
    t = 0
    for i in range(9):  # taken
        for j in range(99):
            t += j
        def g(): pass
        class C:
            def m(self): pass
        made = g, C, C.m, (lambda: 0), (x for x in "a"), [lambda: 1 for _ in "a"][0]
        import os.path
        match made:
            case (first, *others):
                pass
    print([x.__qualname__ for x in made], [x for x in globals() if "__" not in x])
    """,
)
program(
    "comprehensions have their own variables",
    """
    x = "global"
    def outer():
        y = "outer"
        def f(n):
            t = 0
            for i in range(n):  # taken
                t += sum([x * i for x in range(3)])
                for j in range(99):
                    t += j
                kept = [lambda: y for y in range(2)]
            return t, x, kept[0]()
        return f, y
    f, y = outer()
    print([f(9) for _ in range(4)], f.__code__.co_freevars, f.__closure__)
    """,
)
program(
    "generators and coroutines",
    """
    import asyncio
    def sums(n):
        for k in range(n):
            t = 0
            for i in range(20):  # taken
                t += i * k
            got = yield t
        for i in range(20):  # taken
            if i == 15:
                return t + i
    def caller():
        print((yield from sums(5)))
    print(list(caller()))
    async def ticks(n):
        for k in range(n):
            t = 0
            for i in range(20):  # taken
                t += i * k
                if t > 500:
                    return
            yield t
    async def main():
        t = 0
        async for x in ticks(9):
            for i in range(20):  # taken
                t += x * i
            await asyncio.sleep(0)
        return t
    print(asyncio.run(main()))
    """,
)
program(
    "loops in every kind of block",
    """
    def f(kind):
        t = 0
        try:
            match kind:
                case "sum":
                    for i in range(20):  # taken
                        t += i
        except* ValueError:
            pass
        finally:
            for i in range(20):  # taken
                t += i
        for i in range(20):  # taken
            t += i
        return t
    print(f("sum"))
    """,
)
program(
    "type parameters",
    """
    def f[T](n: T) -> T:
        t = 0
        for i in range(n):  # taken
            t += i
        return t, T
    class Box[T]:
        def total[U](self, n: U):
            t = 0
            for i in range(n):  # taken
                t += i
                type Alias[V] = list[V | U]
            return t, T, Alias.__value__
    print([f(9) for _ in range(4)], [Box().total(9) for _ in range(4)])
    """,
    since=(3, 12),
)
program(
    "code that looks at variables",
    """
    import builtins, inspect
    def peek():
        return sorted(sys._getframe(1).f_locals.items())
    def f(n):
        t = 0
        for i in range(n):
            t += (u := i * 2)
        return locals(), eval("t + u"), inspect.currentframe().f_code is f.__code__
    def g(n):
        t = 0
        for i in range(n):  # taken
            t += i
        return t, i, n
    print(f(9), g(9), inspect.getsource(g), inspect.signature(g), g.__code__.co_consts)
    t = 0
    for i in range(9):
        t += i
        last = locals()["t"], globals()["t"], vars()["i"]
    for i in range(9):  # taken
        for j in range(99):
            t += j
        globals()["t"] += 1
    for i in range(9):
        note: int = i
    print(last, t, note)
    """,
)
program(
    "variables that are unbound",
    """
    def f(n):
        for i in range(n):  # taken
            if i == 99:
                found = i
        return found
    def g(n):
        t = 0
        for i in range(n):
            t += i
            u = t
            del u
        return u
    for function in f, g, f, g, f, g:
        try:
            function(9)
        except NameError:
            traceback.print_exc()
    for i in range(9):
        u = i
        del u
    u
    """,
)
program(
    "an object is asked for no attribute of ours",
    """
    class Proxy:
        step = 2
        def __getattribute__(self, name):
            print(name)
            return object.__getattribute__(self, name)
        def __call__(self, x):
            return x
    proxy, t = Proxy(), 0
    for i in range(4):
        t += proxy.step
    for i in range(4):
        t += proxy(i)
    for each in [proxy] * 70:
        t += each.step
    """,
)

# Exceptions.

program(
    "an error in a loop of the module",
    """
    x, t = np.arange(20.0), 0
    try:
        for i in range(30):  # taken
            before = i * 2
            t += x[i] * 2
            x[i] = after = -i
    finally:
        print(i, before, after, t, x)
    """,
)
program(
    "an error in a function that a loop calls",
    """
    class Grid:
        def at(self, x, i):
            y = x[i] + 1
            return y * 2
    def total(x, n):
        t = 0
        for i in range(n):  # taken
            t += Grid.at(None, x, i)
            u = Grid.at(None, x, i + 1)
        return t
    def ratio(a, b):
        return (a + 1
                ) // b
    for n in 9, 9, 9, 30:
        try:
            total(np.arange(20.0), n)
        except IndexError:
            traceback.print_exc()
    for i in range(9, -9, -1):  # taken
        t = ratio(i, i) + 1
    """,
)
program(
    "variables after an error",
    """
    import contextlib
    def f(x):
        t = 0
        try:
            for i in range(30):  # taken
                big = np.full(10_000, i)
                t += x[i]
                after = i
        except IndexError:
            print(i, t, after, big[0])
        with contextlib.suppress(ZeroDivisionError):
            while True:  # taken
                i -= 1
                t += 1 // i
        try:
            for k in range(30):  # taken
                t += k
                if k == 20:
                    return t
        finally:
            print(i, k, t)
    print([f(np.arange(20.0)) for _ in range(4)])
    """,
)
program(
    "errors that are caught where they were taken over",
    """
    def at(x, i):
        x[0] += 1
        return x[i]
    class Shows:
        def __enter__(self): pass
        def __exit__(self, *error):
            traceback.print_exception(*error)
            return True
    def f(x):
        for k in range(5):  # taken
            try:
                for i in range(30):
                    t = at(x, i)
            except IndexError:
                traceback.print_exc()
            with Shows():
                for i in range(30):
                    t = at(x, i) + 1
        for k in range(9):
            try:
                for i in range(15 + k):  # taken
                    t = at(x, i)
            except IndexError as error:
                raise ValueError(k) from error
    f(np.arange(20.0))
    """,
)
program(
    "errors in the head of a loop",
    """
    def broken():
        yield from range(9)
        raise KeyError(1)
    def f(items):
        t = 0
        for a in items:
            t += a
    def g(x):
        for a, b in x:
            pass
    def h(x, i=0):
        while x[i] < 99:
            i += 1
    for _ in range(2):
        for function, x in (f, 5), (f, broken()), (f, np.array(1)), (g, np.eye(3)), (h, np.ones(9)):
            try:
                function(x)
            except Exception:
                traceback.print_exc()
    """,
)
program(
    "raise, assert and the exception being handled",
    """
    def f(n):
        t = 0
        for i in range(n):  # taken
            t += i
            assert t < 99, f"at {i}"
    def g():
        t = 0
        try:
            f(30)
        except AssertionError:
            for i in range(30):  # taken
                t += i
                if i == 20:
                    print(repr(sys.exception()))
                    raise
    def stops():
        for i in range(9):
            if i == 7:
                raise StopIteration
    for function in g, stops, g, stops, g, stops:
        try:
            function()
        except Exception:
            traceback.print_exc()
    """,
)
program(
    "the lines of warnings",
    """
    import warnings
    def old():
        warnings.warn("old", stacklevel=2)
    def library():
        old()
        warnings.warn("mine")
    def g():
        t = 0
        for i in range(4):  # taken
            for j in range(99):
                t += j
            old()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("default")
        g()
        library()
        g()
    print([(str(x.message), x.filename, x.lineno) for x in seen])
    """,
)
program(
    "floating-point warnings that are errors, or are recorded",
    """
    import warnings
    def f(x):
        t = 0
        for i in range(9):  # taken
            t += 1 / x[i]
        return t
    x = np.arange(9.0)[::-1]
    for action in "ignore", "error", "always", "ignore":
        with warnings.catch_warnings(record=True, action=action) as seen:
            try:
                print(f(x), f(x), [str(x.message) for x in seen])
            except RuntimeWarning:
                traceback.print_exc()
    """,
)

# Lifetimes.

program(
    "objects die on time",
    """
    import weakref
    class Noisy:
        def __init__(self, name):
            self.name, self.x = name, np.ones(9)
        def __del__(self):
            print("del", self.name)
        def total(self):
            t = 0
            for i in range(9):  # taken
                t += self.x[i]
            return t
    def replaced():
        held = Noisy("first")
        for i in range(6):  # taken
            t = held.total()
            held = Noisy(i)
            print("made", i)
        held = None
        print("after")
    def dropped(argument):
        t = argument.total()
        del argument
        print("dropped")
    def overwritten():
        held = Noisy("overwritten")
        for i in range(9):  # taken
            if i == 7:
                held = i
        print("after", held)
    def arrays():
        x = np.ones(9)
        for k in range(5):
            old = weakref.ref(x)
            for i in range(9):
                x = x + 1
            print(old() is None)
            yield
        x.resize(20)
    for k in range(4):
        replaced()
        dropped(Noisy("argument"))
        overwritten()
        list(arrays())
        print(Noisy("temporary").total())
    """,
)
program(
    "generators are closed on time",
    """
    def items():
        try:
            yield from range(30)
        finally:
            print("closed")
    def f(ending):
        t = 0
        for i in items():
            t += i
            if i == 9:
                if ending == "break":
                    break
                return 1 // (ending == "return")
        print("after")
    for ending in ("break", "return", "raise") * 2:
        try:
            f(ending)
        except ZeroDivisionError:
            print("caught")
        print("ended")
    """,
)
program(
    "an error leaves no cycle behind",
    """
    import gc
    class Noisy:
        def __del__(self):
            print("del")
    def f(x, held):
        for i in range(30):  # taken
            x[i] += 1
    gc.disable()
    try:
        for k in range(4):
            try:
                f(np.ones(20), Noisy())
            except IndexError:
                print("caught")
            print("after")
    finally:
        gc.enable()
    """,
)

# The stack, and threads.

program(
    "recursion",
    """
    def deep(n, x):
        for i in range(9):
            x[i] += 1
        return 0 if n == 0 else 1 + deep(n - 1, x)
    def leaf(x):
        for i in range(9):  # taken
            x[i] += 1
    def down(n, x):
        return down(n - 1, x) if n else leaf(x)
    x = np.zeros(9)
    depth = sys.getrecursionlimit() - len(traceback.extract_stack()) - 60
    for n in depth, depth, depth, depth, 0, depth:
        down(n, x)
    print(deep(depth, x) == depth, x[0] - depth)
    """,
)
program(
    "threads",
    """
    from concurrent.futures import ThreadPoolExecutor
    def f(n):
        t = 0
        for i in range(n):  # taken
            t += i * n
            if i == 150:
                return t
        while n > 3:
            n -= 3
        return t, n
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            print(list(pool.map(f, range(300))))
    finally:
        sys.setswitchinterval(interval)
    """,
)


@pytest.mark.parametrize("after", [0, 2])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_cannot_tell(name, after, tmp_path):
    assert_same(tmp_path / "program.py", PROGRAMS[name], after)
