"""What to change, for each kind of reason that keeps a line in Python."""

import re

# The first pattern that is found in a reason gives its advice.
_ADVICE = (
    (r"fault in ndfuse", "This is a bug in ndfuse. The line ran as Python; please report it."),
    (r"machine code", "This system does not let a process load the code that it has compiled."),
    (r"debugger|coverage", "Run it without `breakpoint()`, the debugger or the coverage tool."),
    (r"exact|round(s|ed)? differently", "Without `--exact` it can be compiled."),
    (
        r"not in a plain loop",
        "Write it as a `for` or a `while` with no `else`, in a function that is not `async` and"
        " does not use `locals` or `eval`.",
    ),
    (r"recursi", "Write the recursion as a loop, or move its array work to a plain function."),
    (
        r"yields|generator(?! that is not)(?!s)",
        "Move the arithmetic into a plain function, and call that from the generator.",
    ),
    (
        r"looks at its|`exec`|top level of its module|deletes",
        "Move the hot loop into a function of its own, and leave that line outside it.",
    ),
    (
        r"`(print|write|flush|format|info|debug|plot|pause|show)`|JoinedStr|`str`",
        "Print, plot or format text after the loop, or only in a branch that is seldom taken.",
    ),
    (
        r"`(append|extend|insert|pop)`|(extends|changes|makes) a (long )?list",
        "Allocate an array before the loop, and assign to its elements.",
    ),
    (
        r"`(normal|randn|standard_normal|randint|integers|choice|shuffle|permutation|poisson|"
        r"binomial|exponential|multinomial|gauss|random|uniform|randrange)`|draws",
        "Draw the numbers as one array before the loop, from `numpy.random`, and index that.",
    ),
    (
        r"goes through",
        "Loop over a `range` or an array. `np.array(items)` makes one from a list of numbers.",
    ),
    (
        r"`(list|dict|set|deque|defaultdict|tuple)`|\b(list|dict)\b|(Set|Dict)(Comp)?`",
        "Keep these numbers in a NumPy array.",
    ),
    (
        r"`(DataFrame|Series|matrix|MaskedArray)`",
        "Take a plain array out of it before the loop, with `np.asarray`.",
    ),
    (
        r"`(try|with|match|import|importfrom|class)` statement|context manager",
        "Put that statement around the loop or before it, and not inside.",
    ),
    (r"64 bits|huge integer", "Use floats, or reduce the integers so that they fit in 64 bits."),
    (r"an array of|not aligned", "Use a plain array of booleans, integers, floats or complexes."),
    (r"types|type changes", "Give the variable one type, and one number of axes, throughout."),
    (r"as a whole", "See the lines of that function: one of them keeps it in Python."),
    (
        r"handed back",
        "An index out of range, an integer that overflows or a branch that Python has to run does"
        " that. Make it rare.",
    ),
    (r"too little", "Give it more to do at once: whole arrays, or the loop around it."),
    (r"too many|too long|intricate|reads over", "Split it into smaller functions or loops."),
    (r"^calls `[A-Z]", "Create objects outside the loop, or keep their numbers in arrays."),
    (r"^calls", "Make that call outside the loop, or write it with arithmetic and indexing."),
)

_OTHERWISE = "Write it in a form that the manual lists under `nd.jit`, in What compiles."


def advice_for(reason: str) -> str:
    return next((text for pattern, text in _ADVICE if re.search(pattern, reason)), _OTHERWISE)
