"""The grammar of statements, in the notation of `expressions.py`.

Each statement keeps what the grammar assumes of the variables, so any of them can be deleted.
Results that may differ in the last bits go to `rough`, which nothing reads.
"""

from .expressions import evenly, rules

SIMPLE = rules("""
    6 s $sign= $real
    2 s = $real
    2 e = $real
    1 e = $py
    1 s, e = e, $real
    3 t $sign= $py
    1 t = $py
    4 big = big * 1000003 + $py
    1 big $sign= (1 << 62) + $py
    1 big = -big << 9
    3 c $bitwise= $int
    8 $element = $real
    5 $element $op= $real
    2 a[$i], b[$i] = b[$i], $real
    2 a[$first], a[-1] = a[-1], a[$first]
    4 u[$i] = $int
    1 v[$i] = $py % 100
    .3 u[$i] = $py
    .2 v[$i] = big
    2 u[idx[$i]] += 1
    2 flags[$i] = $condition
    3 zeta $sign= $complex
    3 z[$i] = $complex
    2 z[$cut] = z[$cut].conj() $sign $array@cut
    2 z $sign= $complex
    2 z[:] = (p + 1j * q) * (q - 2j)
    7 $vector[$cut] = $array@cut
    5 $vector[$cut] $op= $array@cut
    2 $vector[$cut] = $vector[$cut]
    2 $vector[$cut] $sign= $vector[$cut]
    1 $vector[$cut] = $real
    3 $vector[:] = $array@n
    3 $vector $op= $array@n
    1 np.add($array@n, $real, out=$vector)
    1 $vector[idx] = $real
    3 y = $array@n
    1 y = np.zeros_like($array@n)
    1 a, b = b, a
    1 a, y = y, a
    2 A, B = B, A
    4 $matrix[$block] = $array@block
    2 $matrix[$block] $op= $array@block
    3 $matrix[$i] = $array@m
    2 $matrix[:, $j] $op= $array@n
    2 $matrix[$cut, $j] = $array@cut
    2 $matrix $op= $array@m
    2 $matrix[...] = $array@nm
    2 B = $array@nm
    2 r[:] = $array@m
    3 u[$cut] = $ints@cut
    2 v $bitwise= $ints@n
    2 p[$cut] = $whole@cut % 7
    2 q[$i] = (p[$cut] @ q[$cut]) % 5
    2 w[:] = (q @ P) % 7
    2 W = W @ W % 5
    3 mask = $test@n
    | $vector[mask] = $array@mask
    2 mask = $test@n
    | $vector[mask] $op= $real
    1 mask = $test@n
    | u[mask] = $ints@mask
    2 $vector[$test@n] = $float
    1 $matrix[$test@nm] $op= $float
    2 s += p[$test@n].sum()
    1 e = q[$test@n].mean()
    2 rough[$i] = math.$inexact(float($real))
    1 rough[$i] = abs(float($element)) ** $float
    2 rough[:] = np.$inexact(($array@n).astype(np.float64))
    3 relax($vector, $vector, $float)
    2 s, e = ordered($real, $real)
    3 self.x = $real
    2 self.x $sign= $real
    2 self.n += 1
    1 self.buffer = $array@n
    2 self.advance($real)
    2 SCALE = $real
    2 COUNT += $small
    1 TABLE[$counter % 4] = $real
    3 offset $sign= $real
    2 pair = ($real, pair[0])
    1 e, s = pair
    2 items[$counter % 3] $sign= $real
    1 items = [value * $factor for value in items]
    2 table['low'] = min(table['low'], $real)
    1 table = {'low': table['high'], 'high': $real}
    4 log.append($real)
    1 log.append(($py, $vector))
    1 log.append($array@cut)
    3 if $condition:
    |     log.append($py)
    1 e = float(str(t % 9))
    .3 assert $condition or $condition
    .3 if $condition and $condition:
    |     raise ValueError(t)
""")

ROUNDED_STATEMENTS = rules("""
    4 z *= $complex
    3 z[$cut] *= z[$cut]
    2 z[:] = z * (z + $complex)
    2 z[idx] *= $complex
    2 $vector[$cut] **= $small
    3 np.$inexact($array@cut, out=$vector[$cut])
    2 mask = $test@n
    | z[mask] = z[mask] ** 2 + $complex
""")

# A line of `$body` holds statements, and one of `$loop` a loop.
COMPOUND = rules("""
    6 if $condition:
    |     $body
    4 if $condition:
    |     $body
    | else:
    |     $body
    2 if $condition:
    |     $body
    | elif $condition:
    |     $body
    | else:
    |     $body
    1 with np.errstate(all='ignore'):
    |     $body
    1 try:
    |     $loop
    | except (IndexError, ArithmeticError, ValueError):
    |     $body
    .4 try:
    |     $loop
    | finally:
    |     t += 1
    .7 if $condition:
    |     return $result
""")

JUMPS = evenly("break; continue")

# Each loop has a weight, the axis that its counter indexes, and a head. `INDEX` is the counter and
# `ITEM` an element. A loop over the long axis goes as far as `$length`, or through `$head`.
LOOPS = [
    (8, "n", "for INDEX in range($length):"),
    (3, "n", "for INDEX in range(1, $length - 1):"),
    (3, "n", "for INDEX in range($length - 1, -1, -1):"),
    (1, "n", "for INDEX in reversed(range($length)):"),
    (2, "n", "for INDEX in range($first, $length, $small):"),
    (2, "n", "for INDEX in range(min($first, $length)):"),
    (1, "n", "for INDEX in range($length - 1, $first, -2):"),
    (2, "n", "for INDEX, ITEM in enumerate($vector$head):"),
    (1, "n", "for INDEX, (ITEM, e) in enumerate(zip(a$head, b[::-1])):"),
    (6, "m", "for INDEX in range(m):"),
    (2, "m", "for INDEX in range(A.shape[1] - 1, 0, -1):"),
    (3, None, "for INDEX in range(k):"),
    (2, None, "for INDEX in range($small):"),
    (1, None, "for INDEX in range($py % 4, k - 3, -1):"),
    (0.3, None, "for INDEX in range(0, 4, k - 1):"),
    (0.5, None, "for INDEX in (2, 0, 3):"),
    (2, None, "for ITEM in $vector$head:"),
    (1, None, "for ITEM, c in zip($vector$head, u[1:]):"),
    (1, None, "for r in A$head:"),
    (2, None, "INDEX = 0\nwhile INDEX < $small:\n    INDEX += 1"),
    (2, None, "INDEX = 0\nwhile $condition and INDEX < 6:\n    INDEX += 1"),
    (1, None, "INDEX = 0\nwhile True:\n    INDEX += 1\n    if INDEX > k:\n        break"),
]

# The slices in a group have the same length. FIRST is a position on the axis.
CUTS = [
    ("1:", ":-1"),
    ("1:", ":-1", ":0:-1"),
    ("1:-1", ":-2", "2:"),
    (":FIRST", "n - FIRST:", "FIRST:0:-1"),
    (":FIRST",),
    ("FIRST:", ":n - FIRST"),
    ("FIRST + 1:", "FIRST:-1"),
    ("::2", "::-2"),
    (":n // 2", "1::2", "n - n // 2:"),
    ("FIRST:FIRST + 3",),
    ("FIRST - 2:k",),
    ("::FIRST + 1", "::-1 - FIRST"),
    (":", "::-1"),
]
BLOCKS = [
    ("1:", ":-1"),
    (":, 1:", ":, :-1"),
    ("1:-1, 1:-1", ":-2, 1:-1", "2:, 1:-1", "1:-1, :-2", "1:-1, 2:"),
    (":FIRST, :", "n - FIRST:, ::-1"),
    ("FIRST:, ::2", ":n - FIRST, ::-2"),
]

WORDS = {
    "inexact": evenly("sin; cos; tanh; exp"),
    "result": evenly(
        "s; t; $real; $vector; $vector[$cut]; $array@n; $array@cut; $array@nm; A.T; $matrix[:, :1];"
        "$ints@n; $test@n; $whole@n; [s, $vector]; {'y': y, 'tail': y[1:]}; $condition; (z + gamma)"
    ),
}

# How each local variable starts.
LOCALS = {
    "s": evenly("0.0; 0.0; 0; alpha; $float_type(0.5)"),
    "e": evenly("1.0; 1; -0.25"),
    "t": evenly("0; 1; k"),
    "big": evenly("1; 2 ** 62; k - 2 ** 63; 2 ** 64 + 1"),
    "c": evenly("u.dtype.type(1)"),
    "zeta": evenly("0j; gamma; 0.0"),
    "y": evenly(
        "a.copy(); np.zeros(n); np.ones(n, dtype=$float_type); np.full(n, $float); a; b[::-1];"
        "np.zeros_like(a); np.ones_like(b); np.full_like(a, 2); np.arange(n) * 0.5"
    ),
    "pair": evenly("(0.5, k)"),
    "items": evenly("[0.0, 1.5, 2.0]; [0, alpha, 1.0]"),
    "table": evenly("{'low': 1.0, 'high': alpha}"),
}

HELPERS = {
    "blend": """
def blend(left, right):
    return left * 0.25 + right

def other_blend(left, right):
    return left - right * 0.5
""",
    "clamp": """
def clamp(value, low, high=1.0):
    if value < low:
        return low
    return high if value > high else value
""",
    "exchange": """
def exchange(target, position, value):
    old = target[position] * 1
    target[position] = value
    return old
""",
    "first_above": """
def first_above(values, limit):
    for position in range(min(len(values), 8)):
        if values[position] > limit:
            return position
    return -1
""",
    "relax": """
def relax(target, source, weight):
    target[1:] += weight * source[:-1]
    target[:1] = weight
""",
    "ordered": """
def ordered(left, right):
    if right < left:
        left, right = right, left
    return left, right
""",
    "tick": """
def tick():
    global COUNT
    COUNT += 1
    return COUNT
""",
}
