"""Makes a seed's module: a function, method or closure called `run`, and all that it uses."""

import ast
import re
from dataclasses import dataclass
from random import Random

from .arguments import PARAMETERS
from .statements import HELPERS, LOCALS
from .writing import Writer, indented, words

LONG_SHARE = 0.05
NDARRAY_SHARE = 0.06
MODEL = """
class Model:
    def advance(self, step):
        self.n += 1
        self.x = self.x * 0.5 + step
        return self.x
"""
SHIFTED = "def shifted(amount):\n    return amount + s"


@dataclass(frozen=True)
class Program:
    """A module's source, and what its calls have to respect."""

    seed: int
    source: str
    parameters: tuple[str, ...]
    is_method: bool
    is_long: bool
    takes_ndarrays: bool
    deepest_loop: int
    is_exact: bool = False

    @property
    def fixes_signs_of_zeros(self):
        """Whether no operation is free to choose between 0.0 and -0.0."""
        free = r"\.(sum|cumsum|mean|dot|max|min|maximum|clip)\(| @ |1j\b"
        return self.is_exact or not re.search(free, self.source)


def with_locals(writer, body):
    """Put the first values of a body's variables before it, and return them after it."""
    used = words(body)
    if "shifted" in used:
        body = f"{SHIFTED}\n{body}"
    results = [name for name in LOCALS if name in words(body)]
    writer.choose_slices()
    results += [writer.expand("$result", 1) for _ in range(writer.random.randint(not results, 2))]
    body += f"\nreturn {', '.join(results)}"
    if "shifted" in words(body) - used:
        body = f"{SHIFTED}\n{body}"
    for name, starts in LOCALS.items():
        if name in words(body):
            body = f"{name} = {writer.expand(writer.random.choice(starts)[1], 0)}\n{body}"
    return body


def generate(seed, is_exact=False):
    """A program that `is_exact` also uses operations that could be rounded in several ways."""
    random = Random(seed)
    is_long = random.random() < LONG_SHARE
    takes_ndarrays = random.random() < NDARRAY_SHARE and not is_exact
    writer = Writer(random, is_long, is_exact)
    body = with_locals(writer, writer.function_body(whole_axis=is_long and not takes_ndarrays))
    used = words(body)
    parameters = tuple(name for name in PARAMETERS if name in used)
    is_method = "self" in used and "offset" not in used and random.random() < 0.7

    if shared := [name for name in ("SCALE", "COUNT") if name in used]:
        body = f"global {', '.join(shared)}\n{body}"
    if "offset" in used:
        body = f"nonlocal offset\n{body}"
    run = f"@jit\ndef run({', '.join(parameters)}):\n{indented(body)}"
    if "offset" in used:
        run = f"def make(offset):\n{indented(run)}\n    return run\nrun = make(0.25)"
    parts = ["import math\nimport numpy as np"]
    parts += [source for name, source in HELPERS.items() if name in used]
    parts += [MODEL] * ("self" in used)
    parts.append(indented(run) if is_method else run)
    source = ast.unparse(ast.parse("\n".join(parts))) + "\n"
    return Program(
        seed, source, parameters, is_method, is_long, takes_ndarrays, writer.deepest_loop, is_exact
    )
