"""The names that `ndfuse run` expects to compile are those that regions know."""

import importlib

import numpy as np

from ndfuse._basics import pure_names
from ndfuse._jit.native import draws, generators, library, pure
from ndfuse._run import costs


def test_the_estimates_name_the_functions_that_compile():
    groups = costs.ELEMENTWISE, costs.REDUCTIONS, costs.PRODUCTS, costs.CREATION, costs.OTHERS
    known = {x.__name__ for x in library.FUNCTIONS} | set(library.METHODS)
    assert known - set().union(*groups, costs.BUILT_INS, pure_names.ALL) == set()


def test_the_estimates_name_the_draws_that_compile():
    of_numpy = {*draws.HANDLERS[generators.LEGACY], *draws.HANDLERS[generators.MODERN]}
    assert set(costs.DRAWS) == of_numpy
    assert set(draws.HANDLERS[generators.PYTHON]) == costs.PYTHON_DRAWS


def test_every_pure_function_is_recognised():
    for module, names in pure_names.FUNCTIONS.items():
        functions = [getattr(importlib.import_module(module), name) for name in names]
        assert [x for x in functions if pure.behind(x) is not x] == []
    assert all(hasattr(np.ndarray, name) for name in pure_names.METHODS)
