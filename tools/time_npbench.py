"""Race `nd.jit` on NPBench's unchanged NumPy programs against NumPy, Numba and JAX.

    python tools/time_npbench.py CHECKOUT --size S --peers none --half tuned

CHECKOUT is a clone of https://github.com/spcl/npbench. `nd.jit` is applied to the entry point
alone; Numba and JAX run the suite's own hand ports, and the best valid one of each counts. Every
figure is a speed over NumPy's. A peer that is missing, fails or gives another answer shows as "-".

With `--arrays` there is no decorator: the program imports ndfuse as `np`, and is given NDArrays.
"""

import argparse
import copy
import ctypes
import gc
import hashlib
import importlib.util
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# The suite's ports for each peer. Numba's are those in nopython mode.
PORTS = {"numba": ("numba_n", "numba_np", "numba_npr"), "jax": ("jax", "jax_lib")}
HALVES = ("tuned", "untuned")
# With these, size S takes about 90 s on two cores.
ROUNDS = 3
ROUND_SECONDS = 0.05
LONG_CALL_SECONDS = 0.15
CACHE_INPUTS_FROM_SECONDS = 0.2
# OpenBLAS's threads spin for about 0.1 s after a call.
SETTLING_SECONDS = 0.3
SETTLING_STEP_SECONDS = 0.005
TIMEOUT_SECONDS = {"S": 120, "M": 300, "L": 1200}
MEGABYTE = 1e6


@dataclass
class Program:
    """One of the suite's programs, at one size."""

    checkout: Path
    name: str
    size: str

    def __post_init__(self):
        description = self.checkout / "bench_info" / f"{self.name}.json"
        self.info = json.loads(description.read_text())["benchmark"]

    def path(self, port=None):
        """Return the file of a port, or else that of the initialiser."""
        stem = "_".join(filter(None, (self.info["module_name"], port)))
        return self.checkout / "npbench" / "benchmarks" / self.info["relative_path"] / f"{stem}.py"

    def entry_point(self, port):
        return getattr(load_module(self.path(port)), self.info["func_name"])

    def inputs(self):
        """Return the entry point's arguments by name, in order."""
        values = dict(self.info["parameters"][self.size])
        if self.info.get("init"):
            values.update(self.initialised(values))
        return {name: values[name] for name in self.info["input_args"]}

    def initialised(self, parameters):
        key = repr((self.info, self.size, self.path().read_text(), np.__version__))
        cached = input_cache() / hashlib.sha256(key.encode()).hexdigest()
        if cached.exists():
            return pickle.loads(cached.read_bytes())
        init = self.info["init"]
        initialise = getattr(load_module(self.path()), init["func_name"])
        start = time.perf_counter()
        made = initialise(*(parameters[name] for name in init["input_args"]))
        names = init["output_args"]
        values = dict(zip(names, made if len(names) > 1 else [made], strict=True))
        if time.perf_counter() - start > CACHE_INPUTS_FROM_SECONDS:
            partial = cached.with_suffix(f".{os.getpid()}")
            partial.write_bytes(pickle.dumps(values))
            partial.replace(cached)
        return values

    def is_close(self, expected, actual):
        """Apply the suite's rule: close in each element, or else close in norm."""
        expected, actual = np.asarray(expected), np.asarray(actual)
        rtol, atol = self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8)
        if np.allclose(expected, actual, rtol=rtol, atol=atol, equal_nan=True):
            return True
        error = np.linalg.norm(expected * 1.0 - actual) / np.linalg.norm(expected)
        return error < self.info.get("norm_error", 1e-5)


def load_module(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def input_cache():
    """Return a directory that only this user can write, since pickles are loaded from it."""
    directory = Path(tempfile.gettempdir()) / f"ndfuse-npbench-inputs-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user")
    return directory


def load_jit():
    import ndfuse as nd

    return nd.jit


def use_fair_environment():
    """Give the contenders the settings of `ndfuse bench`, which hold none of them back."""
    from ndfuse._bench.child import environment

    fair = environment()
    os.environ.clear()
    os.environ.update(fair)


def settle():
    """Wait until the previous contender's threads have stopped spinning."""
    deadline = time.perf_counter() + SETTLING_SECONDS
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(SETTLING_STEP_SECONDS)
        if time.process_time() - before < SETTLING_STEP_SECONDS / 5:
            return


def timed_call(function, inputs, fresh=copy.deepcopy):
    """Return the seconds that one call took, its result, and the arguments as it left them."""
    arguments = fresh(inputs)
    start = time.perf_counter()
    result = function(*arguments.values())
    return time.perf_counter() - start, result, arguments


def timed_round(function, inputs, fresh=copy.deepcopy):
    """Return the best time of as many calls as fit in a round."""
    settle()
    deadline = time.perf_counter() + ROUND_SECONDS
    times = [timed_call(function, inputs, fresh)[0]]
    # The first call has to wake the threads, which matters unless it is long.
    fewest = 1 if times[0] > LONG_CALL_SECONDS else 2
    while len(times) < fewest or time.perf_counter() < deadline:
        times.append(timed_call(function, inputs, fresh)[0])
    return min(times)


def differences(program, label, expected, actual):
    """Yield each way in which a value differs from NumPy's."""
    if type(expected) is not type(actual):
        yield f"{label} is {type(actual).__name__}, not {type(expected).__name__}"
    elif isinstance(expected, tuple | list):
        if len(expected) != len(actual):
            yield f"{label} has {len(actual)} items, not {len(expected)}"
        for position, pair in enumerate(zip(expected, actual, strict=False)):
            yield from differences(program, f"{label}[{position}]", *pair)
    elif isinstance(expected, np.ndarray) and (
        (expected.dtype, expected.shape) != (actual.dtype, actual.shape)
    ):
        yield f"{label} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    elif expected is not None and not program.is_close(expected, actual):
        yield f"{label} has other values"


def is_chaotic(program, name, expected):
    """Whether NumPy itself gives an argument other values once its input moves by one last bit.

    That excuses only an argument which the suite does not count as an output.
    """
    inputs = program.inputs()
    if name in program.info["output_args"] or inputs[name].dtype.kind != "f":
        return False
    nudged = inputs | {name: np.nextafter(inputs[name], np.inf)}
    _, _, arguments = timed_call(program.entry_point("numpy"), nudged)
    return not program.is_close(expected, arguments[name])


def validate(program, expected, actual):
    (_, expected_result, expected_arguments), (_, result, arguments) = expected, actual
    found = list(differences(program, "the result", expected_result, result))
    for name, value in expected_arguments.items():
        if isinstance(value, np.ndarray):
            wrong = list(differences(program, f"argument {name}", value, arguments[name]))
            found += [] if wrong and is_chaotic(program, name, value) else wrong
    if found:
        raise AssertionError("; ".join(found))


def in_turns(inputs, plain, ours, fresh=copy.deepcopy):
    rounds = [(timed_round(plain, inputs), timed_round(ours, inputs, fresh)) for _ in range(ROUNDS)]
    numpy_times, ndfuse_times = zip(*rounds, strict=True)
    return {"numpy": min(numpy_times), "ndfuse": min(ndfuse_times)}


def race(program):
    """Time NumPy before ndfuse tunes the heap. ndfuse's first call and a warm one are validated."""
    inputs, plain = program.inputs(), program.entry_point("numpy")
    numpy_time = min(timed_round(plain, inputs) for _ in range(ROUNDS))
    expected = timed_call(plain, inputs)
    jitted = load_jit()(program.entry_point("numpy"))
    for _ in range(2):
        validate(program, expected, timed_call(jitted, inputs))
    del expected
    return {"numpy": numpy_time, "ndfuse": min(timed_round(jitted, inputs) for _ in range(ROUNDS))}


def arrays_contender(program):
    """Return the program on NDArrays, evaluating all it leaves, and a function that makes them."""
    import ndfuse as nd

    path, names = program.path("numpy"), {}
    source = path.read_text().replace("import numpy as np", "import ndfuse as np")
    exec(compile(source, path, "exec"), names)

    def evaluated(*arguments):
        result = names[program.info["func_name"]](*arguments)
        returned = result if isinstance(result, tuple | list) else [result]
        nd.evaluate([x for x in (*returned, *arguments) if isinstance(x, nd.NDArray)])
        return result

    def converted(inputs):
        arrays = {name: nd.array(x) for name, x in inputs.items() if isinstance(x, np.ndarray)}
        nd.evaluate(*arrays.values())
        return inputs | arrays

    return evaluated, converted


def as_numpy(value, like):
    """Return what NumPy would give in place of the NDArrays in `value`, going by `like`."""
    if isinstance(like, dict):
        return {name: as_numpy(value[name], like[name]) for name in like}
    if isinstance(like, tuple | list):
        return type(value)(as_numpy(*pair) for pair in zip(value, like, strict=True))
    if isinstance(like, np.ndarray | np.generic):
        return np.asarray(value) if isinstance(like, np.ndarray) else np.asarray(value)[()]
    return value


def race_arrays(program):
    """Do as `race` does, with NDArrays and no decorator."""
    inputs, plain = program.inputs(), program.entry_point("numpy")
    function, converted = arrays_contender(program)
    expected = timed_call(plain, inputs)
    for _ in range(2):
        validate(program, expected, as_numpy(timed_call(function, inputs, converted), expected))
    del expected
    return in_turns(inputs, plain, function, converted)


def jax_contender(program, port):
    """Return a port that waits for its results, and a function that transfers its arguments."""
    import jax

    jax.config.update("jax_enable_x64", True)
    function, arrays = program.entry_point(port), program.info["array_args"]

    def transferred(inputs):
        moved = {name: jax.numpy.array(inputs[name]) for name in inputs if name in arrays}
        return inputs | jax.block_until_ready(moved)

    return lambda *arguments: jax.block_until_ready(function(*arguments)), transferred


def time_port(program, port):
    """Time a peer's port, after validating it as the suite does."""

    def outputs(_, result, arguments):
        returned = result if isinstance(result, tuple | list) else [result] * (result is not None)
        return [*returned, *(arguments[name] for name in program.info["output_args"])]

    if port in PORTS["jax"]:
        function, fresh = jax_contender(program, port)
    else:
        function, fresh = program.entry_point(port), copy.deepcopy
    inputs = program.inputs()
    expected = outputs(*timed_call(program.entry_point("numpy"), inputs))
    actual = outputs(*timed_call(function, inputs, fresh))
    if not all(map(program.is_close, expected, actual)):
        raise AssertionError("the port gives other values")
    return {"seconds": min(timed_round(function, inputs, fresh) for _ in range(ROUNDS))}


def first_call(program):
    """Measure how much longer decorating and calling takes than a warm call."""
    inputs, plain, jit = program.inputs(), program.entry_point("numpy"), load_jit()
    start = time.perf_counter()
    jitted = jit(plain)
    first = time.perf_counter() - start + timed_call(jitted, inputs)[0]
    return {"seconds": first - min(timed_call(jitted, inputs)[0] for _ in range(2))}


def peak_resident_bytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def memory(program, contender):
    """Measure how far a first call, compiling included, raises resident memory. Needs Linux."""
    inputs, function = program.inputs(), program.entry_point("numpy")
    if contender == "ndfuse":
        function = load_jit()(function)
    # Untouched zeros would become resident during the call, and freed memory would hide growth.
    inputs = copy.deepcopy(inputs)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_resident_bytes()
    function(*inputs.values())
    return {"bytes": peak_resident_bytes() - before}


def explain(program):
    jitted = load_jit()(program.entry_point("numpy"))
    return {"text": str(jitted.explain(*program.inputs().values()))}


JOBS = {job.__name__: job for job in (race, race_arrays, time_port, first_call, memory, explain)}


def work(reply, checkout, name, size, job, *arguments):
    """Do one job in this process, and write its outcome to the file `reply`."""
    warnings.simplefilter("ignore")
    try:
        outcome = JOBS[job](Program(Path(checkout), name, size), *arguments)
    except Exception as error:
        outcome = {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
    Path(reply).write_text(json.dumps(outcome))


def in_subprocess(options, name, job, *arguments, **environment):
    """Return the outcome of a job, which has an "error" if it raised, crashed or hung."""
    timeout = options.timeout or TIMEOUT_SECONDS[options.size]
    with tempfile.TemporaryDirectory() as directory:
        reply = Path(directory) / "reply.json"
        command = [sys.executable, "-X", "faulthandler", __file__, "--work", reply]
        command += [options.checkout, name, options.size, job.__name__, *arguments]
        try:
            done = subprocess.run(
                command, env=os.environ | environment, capture_output=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return {"error": f"no answer in {timeout} s"}
        if done.returncode or not reply.exists():
            stderr = done.stderr.decode(errors="replace")
            return {"error": f"exit status {done.returncode}", "traceback": stderr}
        return json.loads(reply.read_text())


def measure(options, name, half):
    """Return the row of one program. Times are in seconds and memory in bytes."""
    job = race_arrays if options.arrays else race
    row = {"name": name, "half": half} | in_subprocess(options, name, job)
    if options.explain:
        outcome = in_subprocess(options, name, explain)
        row["explanation"] = outcome.get("text", outcome.get("error"))
    if "error" in row:
        return row
    program = Program(options.checkout, name, options.size)
    for peer in filter(importlib.util.find_spec, options.peers):
        ports = [port for port in PORTS[peer] if program.path(port).exists()]
        row[f"{peer}_ports"] = {p: in_subprocess(options, name, time_port, p) for p in ports}
        if times := [o["seconds"] for o in row[f"{peer}_ports"].values() if "seconds" in o]:
            row[peer] = min(times)
    extras = {}
    if options.first_call:
        with tempfile.TemporaryDirectory() as cache:
            for key in ("first_empty", "first_filled"):
                extras[key] = in_subprocess(options, name, first_call, NDFUSE_CACHE_DIR=cache)
    if options.memory:
        for contender in ("numpy", "ndfuse"):
            extras[f"{contender}_bytes"] = in_subprocess(options, name, memory, contender)
    for key, outcome in extras.items():
        if "error" in outcome:
            return row | outcome | {"error": f"{key}: {outcome['error']}"}
        (row[key],) = outcome.values()
    return row


def print_heading(options):
    titles = ["numpy ms", "ndfuse ms", "ndfuse", *options.peers]
    titles += ["empty ms", "filled ms"] * options.first_call
    titles += ["numpy MB", "ndfuse MB"] * options.memory
    print(f"{'size ' + options.size:26}{'half':8}" + "".join(f"{title:>11}" for title in titles))


def print_row(options, row):
    if "error" in row:
        figures = f"FAILED {row['error'].splitlines()[0][:150]}"
    else:
        cells = [f"{row[key] * 1e3:.3f}" for key in ("numpy", "ndfuse")]
        for contender in ("ndfuse", *options.peers):
            cells.append(f"{row['numpy'] / row[contender]:.2f}x" if contender in row else "-")
        cells += [f"{row[k] * 1e3:.0f}" for k in ("first_empty", "first_filled") if k in row]
        cells += [f"{row[k] / MEGABYTE:.1f}" for k in ("numpy_bytes", "ndfuse_bytes") if k in row]
        figures = "".join(f"{cell:>11}" for cell in cells)
    print(f"{row['name']:26}{row['half']:8}{figures}", flush=True)
    if options.traceback and "traceback" in row:
        print(row["traceback"], flush=True)
    if "explanation" in row:
        print(row["explanation"], end="\n\n", flush=True)


def mean_speed(rows, contender, baseline="numpy"):
    return statistics.geometric_mean(row[baseline] / row[contender] for row in rows)


def print_means(label, rows, peers):
    valid = [row for row in rows if "error" not in row]
    if not valid:
        return
    parts = [f"ndfuse {mean_speed(valid, 'ndfuse'):.2f}x on {len(valid)} of {len(rows)}"]
    for peer in peers:
        if shared := [row for row in valid if peer in row]:
            parts.append(
                f"{peer} {mean_speed(shared, peer):.2f}x on {len(shared)}"
                f" (ndfuse is {mean_speed(shared, 'ndfuse', peer):.2f}x that)"
            )
    print(f"  {label:9}" + "; ".join(parts))


def print_spread(label, unit, figures):
    if figures:
        worst = max(figures, key=figures.get)
        median = statistics.median(figures.values())
        print(f"{label}: median {median:.0f} {unit}, worst {figures[worst]:.0f} {unit} ({worst})")


def print_summary(options, rows):
    print("\nGeometric means of speed over NumPy")
    for half in HALVES:
        print_means(half, [row for row in rows if row["half"] == half], options.peers)
    print_means("overall", rows, options.peers)
    valid = {row["name"]: row for row in rows if "error" not in row}
    for rival in ("numpy", *options.peers):
        speeds = sorted((r[rival] / r["ndfuse"], name) for name, r in valid.items() if rival in r)
        losses = ", ".join(f"{name} {speed:.2f}x" for speed, name in speeds if speed < 1)
        print(f"Slower than {rival}: {losses or 'none'}" if speeds else f"No figures for {rival}")
    if options.first_call:
        for cache in ("empty", "filled"):
            extra = {name: row[f"first_{cache}"] * 1e3 for name, row in valid.items()}
            print_spread(f"Extra time of the first call, {cache} cache", "ms", extra)
    if options.memory:
        extra = {n: (r["ndfuse_bytes"] - r["numpy_bytes"]) / MEGABYTE for n, r in valid.items()}
        print_spread("Peak memory over NumPy's", "MB", extra)
    print("Failed:", ", ".join(row["name"] for row in rows if "error" in row) or "none")


def peer_list(text):
    peers = [] if text == "none" else text.split(",")
    if not set(peers) <= set(PORTS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(PORTS)}, or none")
    return peers


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--size", choices=list(TIMEOUT_SECONDS), default="S")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--half", choices=HALVES, help="even or odd positions, in order of name")
    parser.add_argument("--peers", type=peer_list, default=list(PORTS), metavar="numba,jax|none")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here too")
    parser.add_argument("--arrays", action="store_true", help="use NDArrays, and no decorator")
    parser.add_argument("--first-call", action="store_true", help="time the first call")
    parser.add_argument("--memory", action="store_true", help="measure peak resident growth")
    parser.add_argument("--explain", action="store_true", help="print what was compiled")
    parser.add_argument("--traceback", action="store_true", help="print where a program failed")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for each subprocess")
    options = parser.parse_args()
    if options.arrays and (options.first_call or options.memory or options.explain):
        parser.error("--first-call, --memory and --explain are about nd.jit, not --arrays")

    files = sorted(options.checkout.glob("bench_info/*.json"), key=str)
    halves = {file.stem: HALVES[position % 2] for position, file in enumerate(files)}
    if not halves:
        parser.error(f"{options.checkout} has no bench_info/*.json")
    if unknown := set(options.only or ()) - set(halves):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    use_fair_environment()
    print_heading(options)
    rows = []
    for name, half in halves.items():
        if name in (options.only or halves) and options.half in (None, half):
            rows.append(measure(options, name, half))
            print_row(options, rows[-1])
            if options.json:
                options.json.write_text(json.dumps({"size": options.size, "rows": rows}, indent=1))
    print_summary(options, rows)
    return any("error" in row for row in rows)


if __name__ == "__main__":
    sys.exit(work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main())
