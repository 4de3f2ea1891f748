"""Expands the grammar into statements. Every loop is bounded, and most indices are in range."""

import functools
import re
import textwrap

from .expressions import BRANCHES, LEAVES, ROUNDED
from .statements import BLOCKS, COMPOUND, CUTS, JUMPS, LOOPS, ROUNDED_STATEMENTS, SIMPLE, WORDS

# A function uses a few of these subjects, so that the same variables meet again and again, and so
# that one construct which cannot be compiled does not spoil most functions. Each has its share of
# the functions, and the words that belong to it.
SUBJECTS = [
    (0.40, "A B r m $matrix @nm @m @block"),
    (0.30, "u v c $int $ints"),
    (0.15, "z zeta gamma $complex"),
    (0.35, "p q P w W $whole"),
    (0.15, "big"),
    (0.20, "idx"),
    (0.15, "flags"),
    (0.35, "mask $test"),
    (0.65, "$cut @cut @n @nm @m @block mask relax"),
    (0.15, "rough"),
    (0.30, "blend clamp exchange first_above relax ordered shifted"),
    (0.20, "self"),
    (0.20, "SCALE COUNT TABLE tick"),
    (0.12, "offset"),
    (0.12, "rng random"),
    (0.15, "pair items table value index"),
    (0.20, "log str"),
    (0.40, "try with assert raise"),
]
PLACEHOLDER = re.compile(r"\$([a-z_]+)(?:@([a-z]+))?")
NESTED = re.compile(r"( *)\$(body|loop)")
DEEPEST_LOOP = 3
STRAY_INDEX_SHARE = 0.015


@functools.cache
def words(template):
    return frozenset(re.findall(r"[$@]?[A-Za-z_]+", template))


def indented(text, margin="    "):
    return textwrap.indent(text, margin)


class Writer:
    """The state of one function while it is written."""

    def __init__(self, random, is_long, is_exact):
        self.random, self.is_long = random, is_long
        self.branches, self.simple = BRANCHES, SIMPLE
        if is_exact:
            self.branches = {kind: x + ROUNDED.get(kind, []) for kind, x in BRANCHES.items()}
            self.simple = SIMPLE + ROUNDED_STATEMENTS
        self.unused = set()
        for share, subject in SUBJECTS:
            if random.random() > share:
                self.unused.update(subject.split())
        self.remaining = random.randint(3, 8)
        self.counters, self.items = [], []
        self.loop_depth = self.deepest_loop = self.loops = 0
        self.choose_slices()

    def pick(self, rules):
        """Return the last field of a rule, unless none is on this function's subjects."""
        allowed = [rule for rule in rules if self.unused.isdisjoint(words(rule[-1]))]
        if not allowed:
            return None
        return self.random.choices(allowed, [rule[0] for rule in allowed])[0]

    def expand(self, template, depth=2, shape=None):
        """Replace each placeholder in a template."""
        return PLACEHOLDER.sub(lambda m: self.expression(m[1], depth, m[2] or shape), template)

    def expression(self, kind, depth, shape):
        if (text := self.from_scope(kind)) is not None:
            return text
        shaped = f"{kind}@{shape}"
        branches = self.branches.get(kind, []) + self.branches.get(shaped, [])
        if depth > 0 and self.random.random() < 0.6 and (rule := self.pick(branches)):
            return f"({self.expand(rule[1], depth - 1, shape)})"
        leaves = LEAVES.get(shaped) or LEAVES.get(kind) or WORDS[kind]
        rule = self.pick(leaves) or self.random.choice(leaves)
        return self.expand(rule[1], depth if kind == "result" else 0, shape)

    def from_scope(self, kind):
        """Return the text for a placeholder that depends on the enclosing loops."""
        choice = self.random.choice
        match kind:
            case "i":
                return self.index("n")
            case "j":
                return self.index("m")
            case "first":
                return self.first
            case "cut":
                return choice(self.cuts).replace("FIRST", self.first)
            case "block":
                return choice(self.blocks).replace("FIRST", self.first)
            case "counter":
                return choice([name for name, _ in self.counters] or ["k"])
            case "item":
                return choice(self.items) if self.items else self.expand("$element", 0)
            case "length":
                return "min(n, 4)" if self.is_long else choice(["n", "n", "len(a)"])
            case "head":
                return "[:4]" if self.is_long else ""
        return None

    def counters_on(self, axis):
        return [name for name, along in self.counters if along == axis]

    def index(self, axis):
        choice = self.random.choice
        if self.random.random() < STRAY_INDEX_SHARE:
            return self.expand(choice(["$counter + 1", "-2 - $counter", "t", "k"]), 0)
        if (counters := self.counters_on(axis)) and self.random.random() < 0.9:
            return choice(["{}"] * 5 + ["{} - 1", "-1 - {}", "-{}"]).format(choice(counters))
        loaded = ["idx[$counter % n]"] * (axis == "n" and "idx" not in self.unused)
        return self.expand(choice(["0", "-1", f"$counter % {axis}", f"t % {axis}", *loaded]), 0)

    def choose_slices(self):
        self.first = self.random.choice(self.counters_on("n") or ["(n // 2)", "(n // 3)"])
        self.cuts, self.blocks = self.random.choice(CUTS), self.random.choice(BLOCKS)

    def function_body(self, whole_axis):
        """Return statements, of which at least one is a loop."""
        parts = [self.statement()] if self.random.random() < 0.3 else []
        parts.append(self.loop())
        while self.remaining > 0:
            parts.append(self.statement())
        if whole_axis and self.random.random() < 0.5:
            parts.append(self.long_loop())
        return "\n".join(parts)

    def body(self, most):
        parts = [self.statement()]
        for _ in range(self.random.randrange(most)):
            if self.remaining > 0:
                parts.append(self.statement())
        return "\n".join(parts)

    def statement(self):
        draw = self.random.random()
        if self.remaining > 1 and self.loop_depth < DEEPEST_LOOP and draw < 0.2:
            return self.loop()
        self.remaining -= 1
        self.choose_slices()
        if self.remaining > 0 and draw < 0.38:
            return "\n".join(map(self.compound_line, self.pick(COMPOUND)[1].splitlines()))
        if self.remaining > 0 and self.loop_depth and draw < 0.46:
            return self.expand(f"if $condition:\n    {self.pick(JUMPS)[1]}", 1)
        return self.expand(self.pick(self.simple)[1])

    def compound_line(self, line):
        if not (nested := NESTED.fullmatch(line)):
            self.choose_slices()
            return self.expand(line, 1)
        wants_loop = nested[2] == "loop" and self.loop_depth < DEEPEST_LOOP
        return indented(self.loop() if wants_loop else self.body(2), nested[1])

    def loop(self):
        self.remaining -= 1
        self.loops += 1
        self.choose_slices()
        _, axis, template = self.pick(LOOPS)
        counter = f"tries{self.loops}" if "while" in template else f"i{self.loops}"
        item = f"x{self.loops}"
        head = self.expand(template, 1).replace("INDEX", counter).replace("ITEM", item)
        outer = self.counters, self.items
        self.counters = self.counters + [(counter, axis)] * ("INDEX" in template)
        self.items = self.items + [item] * ("ITEM" in template)
        self.loop_depth += 1
        self.deepest_loop = max(self.deepest_loop, self.loop_depth)
        text = f"{head}\n{indented(self.body(4))}"
        self.loop_depth -= 1
        self.counters, self.items = outer
        if self.random.random() < (0.4 if "break" in text else 0.03):
            text += f"\nelse:\n{indented(self.body(1))}"
        if "INDEX" in template and self.random.random() < 0.06:
            text += f"\nt += {counter}"
        return text

    def long_loop(self):
        """Return a loop over all of a long axis, whose body takes constant time."""
        self.counters = [("i0", "n")]
        store = self.expand("$vector[i0] = $element $op $factor $sign $element", 0)
        self.counters = []
        return f"for i0 in range(n):\n    {store}"
