"""The grammar of expressions. Each has one right answer, to the bit, so any may feed a branch.

A rule is a line with a weight and a template. `$real` stands for an expression of that kind, and
`$array@n` for one of that kind and shape. `arguments.py` says what the variables hold.

    py       a Python integer
    int      a scalar of the dtype of `u` and `v`; `ints` is an array of them
    real     any real scalar, Python's or NumPy's, integers included
    array    an array of floats; `test` is an array of booleans
    whole    an array of whole numbers up to 36, the only floats that are summed or multiplied out

No float is cast to an integer dtype unless it is whole, since NumPy leaves NaN's cast undefined.
No divisor is a float zero, whose sign a sum may change. One side of each product is bounded, so
that Python's integers grow slowly.
"""


def rules(text):
    """Return the weights and templates in a table. A line that starts with `|` adds a line."""
    parsed = []
    for line in map(str.strip, text.strip().splitlines()):
        if line.startswith("|"):
            parsed[-1] = (parsed[-1][0], f"{parsed[-1][1]}\n{line[2:]}")
        else:
            weight, template = line.split(" ", 1)
            parsed.append((float(weight), template))
    return parsed


def evenly(text):
    """Return rules of equal weight, from templates with semicolons between them."""
    return [(1.0, template.strip()) for template in text.split(";")]


# These end a recursion. Those of arrays have a table for each shape: `n` and `m` are vectors, `nm`
# a matrix, `cut` and `block` slices that agree within a statement, and `mask` a selection.
LEAVES = {
    "op": evenly("+; +; -; *"),
    "sign": evenly("+; -"),
    "bitwise": evenly("&; |; ^; +; -; *"),
    "compare": evenly("<; <; <=; >; >; >=; ==; !="),
    "small": evenly("1; 2; 3; 5; 7"),
    "float": evenly("0.5; 0.1; 1.5; (-0.75); 2.0; 0.3; (-1.1)"),
    "float_type": evenly("np.float64; np.float64; np.float32; np.float16; float"),
    "int_type": evenly(
        "np.int8; np.int16; np.int32; np.int64; np.uint8; np.uint16; np.uint32; np.uint64"
    ),
    "vector": evenly("a; a; b; y; self.buffer"),
    "matrix": evenly("A; A; B"),
    "element": evenly("$vector[$i]; $vector[$i]; $matrix[$i, $j]; A[$i][$j]; r[$j]"),
    "factor": evenly("$float; $float; $element; $small; alpha"),
    "py": evenly("$small; $counter; $counter; t; t; k; n; len($vector); A.shape[1]; COUNT; self.n"),
    "int": evenly("u[$i]; v[$i]; u[$i]; c"),
    "real": evenly(
        "$element; $element; $element; $item; $item; s; s; e; alpha; $float; $counter; self.x;"
        "SCALE; offset; TABLE[$counter % 4]; pair[0]; items[$counter % 3]; table['low']"
    ),
    "complex": evenly("z[$i]; z[$i]; gamma; zeta; 1.5j; (2 - 0.5j)"),
    "condition": evenly(
        "($element $compare $float); ($element $compare $real); ($counter % 2 == 0);"
        "($py $compare $py); flags[$i]; (u[$i] > v[$i])"
    ),
    "array@n": evenly("$vector; $vector; $vector; $vector[::-1]; $matrix[:, $j]; $vector[idx]"),
    "array@m": evenly("$matrix[$i]; $matrix[$i, :]; A[$i, ::-1]; r"),
    "array@nm": evenly(
        "$matrix; $matrix; $matrix[::-1]; ($matrix $op r); ($matrix $op $vector[:, None]);"
        "np.outer($vector, r); ($vector[:, None] $op r[None, :]); A[idx]"
    ),
    "array@cut": evenly("$vector[$cut]; $vector[$cut]; $vector[$cut]; $matrix[$cut, $j]"),
    "array@block": evenly("$matrix[$block]"),
    "array@mask": evenly("$vector[mask]"),
    "ints@n": evenly("u; v; u[::-1]; v[idx]"),
    "ints@cut": evenly("u[$cut]; v[$cut]"),
    "ints@mask": evenly("u[mask]; v[mask]"),
    "whole@n": evenly("p; q; p[::-1]; (p * q); (p - q); P[:, $j]"),
    "whole@cut": evenly("p[$cut]; q[$cut]; (p[$cut] * q[$cut]); P[$cut, $j]"),
    "whole@nm": evenly("P; (P * w); (P + p[:, None]); np.outer(p, w)"),
    "test": evenly("($array $compare $float); ($array $compare $array); ($array > $real)"),
}

# These are chosen while there is depth left. A shape's table adds to that of its kind.
BRANCHES = {
    "py": rules("""
        4 ($py $sign $py)
        2 ($py * $small)
        2 ($py % $small)
        1 ($py // -$small)
        1 ($py & $py)
        1 ($py >> 1)
        1 abs($py)
        1 min($py, $py)
        1 max($py, $py, 2)
        1 int($int)
        .3 int($element)
        .2 math.floor($element)
        .2 round($element)
        .2 ($py // $py)
        1 ($py if $condition else $py)
        1 int($condition)
        1 (big % 11)
        1 int(np.argmax($array@n))
        1 int(($test@n).sum())
        1 tick()
    """),
    "int": rules("""
        5 ($int $bitwise $int)
        2 ($int $bitwise $small)
        1 ($int // $small)
        1 ($int % $int)
        1 ($int << $small)
        1 ($int >> 1)
        1 (~$int)
        1 abs($int)
        1 max($int, $int)
        1 ($ints@n).min()
    """),
    "real": rules("""
        8 ($real $sign $real)
        6 ($real * $factor)
        2 ($real / $float)
        1 ($real / (abs($element) + 1))
        .2 ($real / $py)
        .5 ($real % $float)
        .5 ($real // 2)
        1 (-$real)
        1 abs($real)
        1 min($real, $real)
        1 max($real, $real)
        1 float($real)
        1 $float_type($real)
        .7 ($element $op $int_type($counter % 100))
        .5 ($int_type($small) $op $int_type($counter % 100))
        1 math.sqrt(abs($element))
        .1 math.sqrt($real)
        .5 math.fabs($real)
        .5 np.sqrt(abs($element))
        2 ($real if $condition else $real)
        .5 ($real or $real)
        .5 ($condition and $element) * 1.0
        1 $py
        2 $int
        2 ($complex).real
        2 ($complex).imag
        2 ($array@n).max()
        1 np.min($array@nm)
        2 ($whole@cut).sum()
        1 np.sum($whole@nm)
        1 ($whole@n).mean()
        2 (p[$cut] @ q[$cut])
        1 np.dot(P[$i], w)
        1 ($ints@cut).sum()
        .5 ($ints@n).prod()
        2 blend($real, $real)
        2 clamp($real, -1, high=$float)
        3 exchange($vector, $i, $real)
        2 first_above($vector, $float)
        2 self.advance($real)
        2 shifted($real)
        2 rng.random()
        1 rng.uniform(-1.0, 2.0)
        2 np.random.rand()
        1 max([$real * index for index in range(1, 4)])
        1 sum(value for value in ($element, $element))
        .5 ($element, $real)[$counter % 2]
    """),
    "complex": rules("""
        4 ($complex $sign $complex)
        2 ($complex $sign $real)
        1 (-$complex)
        1 ($complex).conjugate()
        1 complex($real, $real)
        1 (complex($small, $counter % 5) * (2 - 1j))
    """),
    "condition": rules("""
        4 ($real $compare $real)
        2 ($condition and $condition)
        2 ($condition or $condition)
        1 (not $condition)
        2 ($float < $real <= $real)
        1 (0 <= $py < n)
        1 ($int $compare $py)
        1 ($complex == $complex)
        1 (big > 2 ** 63)
        .5 math.isnan($element)
        .5 ($py in (1, 2, 5))
        1 ($test@cut).any()
        .5 np.all($test@n)
    """),
    "array": rules("""
        8 ($array $op $array)
        4 ($array $op $real)
        3 ($factor * $array)
        1 ($array / $float)
        1 ($array / (np.abs($array) + 1))
        1 (-$array)
        1 np.sqrt(np.abs($array))
        .5 np.floor($array)
        1 np.maximum($array, $array)
        .5 np.clip($array, -1, 1.5)
        2 np.where($test, $array, $float)
        1 ($array * $test)
        .5 ($array).astype($float_type)
        .5 ($array).copy()
        2 blend($array, $array)
    """),
    "array@n": rules("""
        2 ($array $op $ints)
        2 ($array + $whole)
        1 ($array * np.arange(n))
        1 ($array + np.ones(n, $float_type))
        1 np.full(n, $float)
        2 ($array@nm).max(axis=1)
        2 ($array + ($whole@nm).sum(axis=-1))
        3 ($array + P @ w)
        1 ($array - np.cumsum($whole))
        2 z.real.copy()
        3 rng.random(n)
        2 np.random.rand(n)
        1 np.take($vector, idx)
    """),
    "array@m": rules("""
        2 np.min($array@nm, axis=0)
        3 ($array + ($whole@nm).sum(axis=0))
        3 ($array + p[$cut] @ P[$cut])
        2 ($array + np.dot(P.T, q))
        1 rng.uniform(0.5, 2.0, size=m)
    """),
    "array@nm": rules("""
        2 ($array - ($array).max(axis=1, keepdims=True))
        3 ($array + P @ W)
        1 ($array).T.copy().T
        1 rng.random((n, m))
    """),
    "ints": rules("""
        5 ($ints $bitwise $ints)
        2 ($ints $bitwise $int)
        1 ($ints // $small)
        1 ($ints % $small)
        1 ($ints >> 1)
        1 np.minimum($ints, $ints)
        1 np.where($test, $ints, $ints)
    """),
    "test": rules("""
        2 ($test & $test)
        1 ($test | $test)
        1 (~$test)
    """),
    "test@n": evenly("flags; ($ints > $small); (p $compare q)"),
}

# These have one right answer only where NumPy's own bits are asked for.
ROUNDED = {
    "real": rules("""
        4 np.$inexact($real)
        2 math.$inexact(float($real) % 9)
        3 ($element ** $small)
        2 (abs($real) ** $float)
        1 (float($element) ** 2)
        1 np.power(abs($element), $float)
        1 math.hypot($element, $real)
        1 np.arctan2($real, $element)
        1 np.maximum($real, $float)
        2 abs($complex)
        2 np.abs($complex)
        4 ($array@cut).sum()
        2 np.sum($array@nm)
        2 ($array@n).mean()
        1 np.std($array@n)
        1 np.prod($array@cut)
        1 sum($array@cut)
        3 ($array@n @ $array@n)
        2 np.dot($array@cut, $array@cut)
        2 np.linalg.norm($array@n)
        2 $vector[$test@n].sum()
        1 np.median($array@n)
    """),
    "complex": rules("""
        6 ($complex * $complex)
        3 ($complex / $complex)
        2 ($complex * $real)
        1 ($complex ** 2)
        1 np.exp($complex)
        1 (z * z[::-1]).sum()
    """),
    "array": rules("""
        5 np.$inexact($array)
        2 ($array ** $small)
        2 (abs($array) ** $float)
        1 np.log1p(abs($array))
        1 np.hypot($array, $real)
    """),
    "array@n": rules("""
        3 ($array@nm).sum(axis=1)
        3 ($array@nm @ $array@m)
        2 abs(z * $complex)
        1 (z / (z[::-1] + 1)).imag
        1 np.sort($array)
        1 np.cumsum($array)
    """),
    "array@m": rules("""
        3 ($array@nm).mean(axis=0)
        3 ($array@n @ $array@nm)
        1 np.var($array@nm, 0)
    """),
    "array@nm": rules("""
        3 ($array @ (A.T @ A))
        2 ($array @ (B.T @ $array))
    """),
}
