"""Race ndfuse on the unchanged kernels of numpy-benchmarks against eager libraries and compilers.

    python tools/time_kernels.py CHECKOUT --peers torch,jax,torch.compile,numba

CHECKOUT is a clone of https://github.com/serge-sans-paille/numpy-benchmarks. Every contender runs
the same source on the suite's own inputs. For "arrays", "torch" and "jax", importing NumPy gives
ndfuse, `torch._numpy` or `jax.numpy`, and the arguments are converted beforehand. For JAX, writes
to slices become `.at[].set()`. "nd.jit", "torch.compile" and "numba" decorate the entry point, and
take NumPy's arrays. A figure is a speed over NumPy's. A contender that fails, gives another answer
or takes too long shows as "-". Any folder whose files have the suite's layout and comments will do.
"""

import argparse
import ast
import builtins
import copy
import json
import multiprocessing
import re
import statistics
import warnings
from pathlib import Path

import numpy as np
from time_npbench import ROUNDS, load_module, timed_call, timed_round, use_fair_environment

OURS = ("arrays", "nd.jit")
EAGER = ("numpy", "torch")
COMPILERS = ("jax", "torch.compile", "numba")
TOLERANCE = 1e-5


def comment(path, label):
    found = re.search(rf"^#\s*{label}:(.*)", path.read_text(), re.MULTILINE)
    return found and found[1].strip()


def call_in(path):
    """Return the entry point's name, and its arguments by position."""
    names, (name, arguments) = {}, comment(path, "run").split("(", 1)
    exec(comment(path, "setup"), names)
    return name, dict(enumerate(eval(f"(lambda *x: x)({arguments}", names)))


class WithoutWrites(ast.NodeTransformer):
    """Rewrites `x[i] = y` and `x[i] += y` as JAX needs them, to assign a new array to `x`."""

    def visit_AugAssign(self, node):
        value = ast.BinOp(node.target, node.op, node.value)
        return self.visit_Assign(ast.Assign([node.target], value))

    def visit_Assign(self, node):
        target, *others = node.targets
        if others or not isinstance(target, ast.Subscript):
            return node
        key = ast.Subscript(ast.Name("_key"), target.slice)
        call = ast.Call(ast.Name("_written"), [target.value, key, node.value], [])
        return ast.Assign([target.value], call)


def written(array, index, value):
    if hasattr(array, "at"):
        return array.at[index].set(value)
    array[index] = value
    return array


def with_numpy_as(library, path, name, rewrite=lambda tree: tree):
    def importing(module, *rest):
        return library if module == "numpy" else __import__(module, *rest)

    names = {"__builtins__": vars(builtins) | {"__import__": importing}}
    names |= {"_written": written, "_key": np.s_}
    source = ast.unparse(ast.fix_missing_locations(rewrite(ast.parse(path.read_text()))))
    exec(compile(source, path, "exec"), names)
    return names[name]


def converting(convert):
    return lambda inputs: {
        n: convert(x) if isinstance(x, np.ndarray) else x for n, x in copy.deepcopy(inputs).items()
    }


def contender(kind, path, name, inputs):
    """Return a function that finishes all its work, and one that makes its arguments."""
    plain = getattr(load_module(path), name)
    if kind in OURS:
        import ndfuse as nd

        if kind == "nd.jit":
            return nd.jit(plain), copy.deepcopy
        function = with_numpy_as(nd, path, name)

        def evaluated(*arguments):
            result = function(*arguments)
            nd.evaluate([x for x in leaves([result, arguments]) if isinstance(x, nd.NDArray)])
            return result

        return evaluated, converting(nd.array)
    if kind == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        fixed = [n for n, x in inputs.items() if not isinstance(x, np.ndarray)]
        function = with_numpy_as(jax.numpy, path, name, WithoutWrites().visit)
        traced = jax.jit(function, static_argnums=fixed)
        transferring = converting(lambda x: jax.block_until_ready(jax.numpy.array(x)))
        return lambda *arguments: jax.block_until_ready(traced(*arguments)), transferring
    if kind == "torch":
        import torch._numpy

        return with_numpy_as(torch._numpy, path, name), converting(torch._numpy.array)
    if kind == "torch.compile":
        import torch

        return torch.compile(plain), copy.deepcopy
    if kind == "numba":
        import numba

        return numba.njit(plain), copy.deepcopy
    return plain, copy.deepcopy


def leaves(value):
    return [y for x in value for y in leaves(x)] if isinstance(value, tuple | list) else [value]


def validate(expected, found):
    for wanted, given in zip(leaves(expected), leaves(found), strict=True):
        if wanted is not None:
            wanted, given = np.asarray(wanted), np.asarray(getattr(given, "tensor", given))
            scale = np.abs(np.nan_to_num(wanted * 1.0, posinf=0, neginf=0)).max(initial=0)
            np.testing.assert_allclose(given, wanted, TOLERANCE, TOLERANCE * scale)


def seconds(path, kind):
    """Time a contender, after validating its first call and a warm one."""
    warnings.simplefilter("ignore")
    name, inputs = call_in(path)
    expected = timed_call(getattr(load_module(path), name), inputs)[1]
    function, fresh = contender(kind, path, name, inputs)
    for _ in range(2):
        validate(expected, timed_call(function, inputs, fresh)[1])
    return min(timed_round(function, inputs, fresh) for _ in range(ROUNDS))


def described(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:150]}"


def outcome(path, kind):
    """Return a failure as text, since not every library's errors can be unpickled."""
    try:
        return seconds(path, kind)
    except Exception as error:
        return described(error)


def measure(path, peers, timeout):
    """Each contender has a process of its own, so that none affects another's threads or heap."""
    row = {}
    for kind in ("numpy", *OURS, *peers):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                row[kind] = pool.apply_async(outcome, (path, kind)).get(timeout)
            except multiprocessing.TimeoutError as error:
                row[kind] = described(error)
    return row


def best(row, kinds):
    return min((row[kind] for kind in kinds if isinstance(row.get(kind), float)), default=None)


def print_summary(rows):
    for ours in OURS:
        for label, rivals in (("NumPy", ["numpy"]), ("eager", EAGER), ("compilers", COMPILERS)):
            pairs = {name: (best(row, rivals), best(row, [ours])) for name, row in rows.items()}
            speeds = {name: a / b for name, (a, b) in pairs.items() if a and b}
            if speeds:
                losses = (f"{x} {speeds[x]:.2f}x" for x in sorted(speeds, key=speeds.get))
                count = sum(speed < 1 for speed in speeds.values())
                mean = statistics.geometric_mean(speeds.values())
                print(f"{ours} against {label}: {mean:.2f}x on {len(speeds)}", end="; ")
                print("losses:", ", ".join([*losses][:count]) or "none")
        for name, row in rows.items():
            if not best(row, [ours]):
                print(f"{ours} failed on {name}: {row[ours]}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--peers", default=",".join((EAGER[1], *COMPILERS)), help="or none")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here too")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS")
    options = parser.parse_args()
    peers = [] if options.peers == "none" else options.peers.split(",")
    if not set(peers) <= {EAGER[1], *COMPILERS}:
        parser.error(f"--peers takes {', '.join((EAGER[1], *COMPILERS))}, or none")
    paths = sorted(options.checkout.glob("numpy_benchmarks/benchmarks/*.py"))
    if not (
        paths := [x for x in paths if x.stem in (options.only or [x.stem]) and comment(x, "run")]
    ):
        parser.error(f"{options.checkout} has no such kernels")
    print(f"{'':26}{'numpy ms':>10}" + "".join(f"{kind:>14}" for kind in (*OURS, *peers)))
    use_fair_environment()
    rows = {}
    for path in paths:
        row = rows[path.stem] = measure(path, peers, options.timeout)
        if plain := best(row, ["numpy"]):
            times = (best(row, [kind]) for kind in (*OURS, *peers))
            cells = "".join(f"{f'{plain / x:.2f}x' if x else '-':>14}" for x in times)
            print(f"{path.stem:26}{plain * 1e3:10.3f}{cells}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    print_summary(rows)


if __name__ == "__main__":
    main()
