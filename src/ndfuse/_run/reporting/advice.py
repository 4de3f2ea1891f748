"""What to change, for each kind of reason that keeps a line in Python."""

import re

# The first pattern that is found in a reason gives its advice.
_ADVICE = (
    (r"fault in ndfuse", "This is a bug in ndfuse. The line ran as Python; please report it."),
    (r"machine code", "This system does not let a process load the code that it has compiled."),
    (r"debugger|coverage", "Run it without `breakpoint()`, the debugger or the coverage tool."),
    (r"`--exact`", "Without `--exact` it can be compiled."),
    (
        r"not in a plain loop",
        "Write it as a `for` or a `while` with no `else`, or put it in a function that is not"
        " `async`. That must not use `locals`, `vars`, `dir`, `eval` or `exec`.",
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
        r"`(print|write|flush|format|join|info|debug|plot|pause|show|str|JoinedStr)`|makes a str",
        "Print, plot or format text after the loop, or only in a branch that is seldom taken.",
    ),
    (
        r"^puts .* in a container|long list of objects",
        "A container that grows may take numbers, strings and whole arrays. Copy a view, and make"
        " objects outside the loop.",
    ),
    (
        r"^picks from|^indexes a `(list|tuple|dict)`",
        "Stack these arrays into one, or keep the objects' numbers in an array for each attribute.",
    ),
    (
        r"`(frozenset|SetComp|defaultdict|Counter|OrderedDict|DictComp)`",
        "Use a plain list, dict or set, and fill it in a loop.",
    ),
    (
        r"`(extend|update|setdefault)`|(extends a|joins) list",
        "Add the items one by one.",
    ),
    (
        r"`(shuffle|sample|choices|rvs)`|^draws|^chooses among",
        "Draw the numbers as one array before the loop, from `numpy.random`, and index that.",
    ),
    (
        r"goes through",
        "Loop over a `range`, an array, or a list whose items are alike.",
    ),
    (r"`(list|dict|tuple)`|\b(list|dict)\b", "Keep these numbers in a NumPy array."),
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
    (r"each RuntimeWarning", "Regions give no such warning. Leave that category at its default."),
    (r"not hot enough", "A longer run would compile it, as `--force` does."),
    (r"`(nditer|ndenumerate|ndindex)`", "Loop over `x.ravel()`, or over a `range` for each axis."),
    (r"`(vectorize|apply_along_axis|frompyfunc|map)`", "Call the function in a plain loop."),
    (r"^calls", "Make that call outside the loop, or write it with arithmetic and indexing."),
)

_OTHERWISE = "Write it in a form that the manual lists under `nd.jit`, in What compiles."


def advice_for(reason: str) -> str:
    return next((text for pattern, text in _ADVICE if re.search(pattern, reason)), _OTHERWISE)
