"""Decorators that are wrong on purpose, each in one way. The fuzzer has to notice them all."""

import contextlib
import functools
import os
import signal
import types

import numpy as np


def around(fault):
    """Make a decorator from a function that makes the call."""

    @functools.wraps(fault)
    def decorator(function):
        return lambda *arguments: fault(function, *arguments)

    return decorator


def on_results(change):
    """Make a decorator from a function that alters each value returned."""

    @around
    def decorator(function, *arguments):
        result = function(*arguments)
        return tuple(map(change, result)) if type(result) is tuple else change(result)

    return decorator


@on_results
def unboxes_scalars(value):
    return float(value) if type(value) is np.float64 else value


@on_results
def wraps_integers(value):
    return (value + 2**63) % 2**64 - 2**63 if type(value) is int else value


@on_results
def is_off_by_one_bit(value):
    return np.nextafter(value, np.inf) if type(value) is np.float64 else value


@on_results
def copies_views(value):
    return value.copy() if type(value) is np.ndarray and value.base is not None else value


@on_results
def returns_borrowed_memory(value):
    return value[...] if type(value) is np.ndarray and value.flags.owndata else value


@around
def ignores_subclasses(function, *arguments):
    return function(*(np.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments))


@around
def ignores_overlap(function, *arguments):
    def is_copied(x):
        others = (other for other in arguments if type(other) is np.ndarray and other is not x)
        shares = type(x) is np.ndarray and any(np.shares_memory(x, other) for other in others)
        return shares and x.flags.writeable

    copies = [x.copy() if is_copied(x) else x for x in arguments]
    try:
        return function(*copies)
    finally:
        for original, copy in zip(arguments, copies, strict=True):
            if copy is not original:
                original[...] = copy


@around
def loses_the_line(function, *arguments):
    try:
        return function(*arguments)
    except IndexError:
        raise IndexError from None


@around
def swallows_exceptions(function, *arguments):
    with contextlib.suppress(ValueError):
        return function(*arguments)


@around
def draws_too_much(function, *arguments):
    result = function(*arguments)
    for argument in arguments:
        if isinstance(argument, np.random.Generator):
            argument.random()
    return result


def freezes_globals(function):
    @functools.cache
    def frozen():
        names = dict(function.__globals__)
        return types.FunctionType(function.__code__, names, closure=function.__closure__)

    return lambda *arguments: frozen()(*arguments)


def dies(_):
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(_):
    signal.pause()
