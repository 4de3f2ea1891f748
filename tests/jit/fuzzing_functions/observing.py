"""Runs a program's calls under a decorator, and records all that a caller could see."""

import contextlib
import itertools
import linecache
import traceback
import types
import warnings
from dataclasses import dataclass

import numpy as np

import ndfuse as nd

from .arguments import Counted, build_arrays
from .overlap import copied, with_sources_copied

# The log can hold thousands of arrays, and each pair of those kept is compared.
MOST_RELATED_ARRAYS = 24
SERIAL_NUMBERS = itertools.count()


@dataclass
class Observation:
    """Labelled facts for each call and then for the end, and the number of regions traced."""

    facts: list[dict[str, object]]
    traces: int
    tracebacks: dict[int, str]


class Record:
    """The facts about some values, each a copy."""

    def __init__(self):
        self.facts, self.arrays = {}, {}

    def add(self, label, value):
        self.facts[f"type of {label}"] = f"{type(value).__module__}.{type(value).__name__}"
        if isinstance(value, tuple | list | dict):
            items = value if isinstance(value, dict) else dict(enumerate(value))
            self.facts[f"keys of {label}"] = list(items)
            for key, item in items.items():
                self.add(f"{label}[{key!r}]", item)
        elif isinstance(value, np.ndarray | nd.NDArray):
            self.add_array(label, value)
        elif isinstance(value, float | complex | np.generic):
            self.facts[f"value of {label}"] = np.array(value)
        elif isinstance(value, int):
            # Python refuses to print the longest integers in decimal.
            self.facts[f"value of {label}"] = value if value.bit_length() < 999 else hex(value)

    def add_array(self, label, array):
        self.facts[f"value of {label}"] = np.array(array)
        if isinstance(array, np.ndarray):
            names = ("OWNDATA", "C_CONTIGUOUS", "F_CONTIGUOUS", "WRITEABLE")
            self.facts[f"flags of {label}"] = [name for name in names if array.flags[name]]
        if len(self.arrays) < MOST_RELATED_ARRAYS:
            self.arrays[label] = array

    def add_sharing(self):
        for (label, one), (other_label, other) in itertools.combinations(self.arrays.items(), 2):
            if one is other:
                self.facts[f"sharing of {label} and {other_label}"] = "the same object"
            elif np.shares_memory(np.asarray(one), np.asarray(other)):
                self.facts[f"sharing of {label} and {other_label}"] = "the same memory"


class Loaded:
    """A fresh copy of a program's module, with the state that outlives a call."""

    def __init__(self, program, decorator, filename, copies_sources):
        def jit(function):
            self.plain, self.jitted = function, decorator(function)
            return self.jitted

        self.program, self.filename = program, filename
        self.module = types.ModuleType(f"generated_{program.seed}")
        vars(self.module).update(jit=jit, copied=copied, TABLE=np.zeros(4))
        source = with_sources_copied(program.source) if copies_sources else program.source
        exec(compile(source, filename, "exec", dont_inherit=True), vars(self.module))
        self.model = getattr(self.module, "Model", types.SimpleNamespace)()
        cells = zip(self.plain.__code__.co_freevars, self.plain.__closure__ or (), strict=True)
        self.offset = dict(cells).get("offset", types.CellType())
        self.results, self.tracebacks = [], {}

    def change(self, name, value):
        module = self.module
        if name.startswith("self."):
            setattr(self.model, name.removeprefix("self."), value)
        elif name == "offset":
            self.offset.cell_contents = value
        elif name == "TABLE" and value[0] < 0:
            module.TABLE[:] = value
        elif name == "TABLE":
            module.TABLE = np.array(value)
        elif name != "blend":
            setattr(module, name, value)
        elif hasattr(module, "blend") and hasattr(module, "other_blend"):
            module.blend, module.other_blend = module.other_blend, module.blend

    def call(self, call):
        """Make one call, and return the facts about it."""
        for name, value in call.changes.items():
            self.change(name, value)
        arrays, memories = build_arrays(call)
        self.model.buffer = arrays.get("buffer")
        log, rng = [], np.random.default_rng(call.seed + 1)
        named = arrays | call.scalars | {"self": self.model, "log": log, "rng": rng}
        arguments = [named[name] for name in self.program.parameters]
        np.random.seed(call.seed)
        Counted.writes = 0

        record, result = Record(), None
        try:
            if self.program.is_method:
                result = self.model.run(*arguments[1:])
            else:
                result = self.module.run(*arguments)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == self.filename]
            record.facts["exception"] = type(error).__name__
            record.facts["line of the exception"] = lines[-1] if lines else None
            self.tracebacks[len(self.results)] = traceback.format_exc()
        self.results.append(result)

        record.add("result", result)
        for name, array in arrays.items():
            record.add(name, array)
        record.add("self", dict(sorted(vars(self.model).items())))
        for name in ("SCALE", "COUNT", "TABLE"):
            record.add(name, getattr(self.module, name))
        record.add("offset", self.offset.cell_contents)
        record.add("log", log)
        record.add_sharing()
        record.facts |= {f"memory of {name}": memory.copy() for name, memory in memories.items()}
        record.facts["next draws"] = (rng.random(), np.random.rand())
        record.facts["writes through the subclass"] = Counted.writes
        return record.facts


@contextlib.contextmanager
def registered(program):
    """Yield a new file name under which `inspect` finds the program's source."""
    filename = f"<generated {program.seed}, copy {next(SERIAL_NUMBERS)}>"
    lines = program.source.splitlines(keepends=True)
    linecache.cache[filename] = (len(program.source), None, lines, filename)
    try:
        yield filename
    finally:
        linecache.cache.pop(filename, None)


def observe(program, calls, decorator, copies_sources=False):
    with registered(program) as filename, warnings.catch_warnings(action="ignore"):
        loaded = Loaded(program, decorator, filename, copies_sources)
        facts = [loaded.call(call) for call in calls]
        # A later call must not have reused the memory of an earlier result.
        record = Record()
        record.add("results", loaded.results)
        record.add_sharing()
    traces = getattr(loaded.jitted, "traces", 0)
    return Observation([*facts, record.facts], traces, loaded.tracebacks)
