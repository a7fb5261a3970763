"""Tells apart the kinds of function, method and wrapper."""

from __future__ import annotations

import functools
import inspect
import random
from contextlib import suppress
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

from gpufake.tracing.state import libraries
from gpufake.tracing.state.bindings import Arguments, Attributes
from gpufake.tracing.state.handlers import Treatment

BOUND_BUILTIN = Treatment(
    (Attributes("__self__", "__name__", writable=False),),
    lambda cls, shape, children: getattr(*children),
    by_value=True,
)
CACHE_WRAPPER = type(functools.cache(len))


def is_bound_builtin(value: Any) -> bool:
    """Whether it is a compiled method of some object, such as `log.append`."""
    return type(value) in (BuiltinFunctionType, MethodWrapperType) and not (
        value.__self__ is None
        or issubclass(type(value.__self__), ModuleType | type)
        or type(value.__self__).__name__.startswith(("PyCapsule", "pybind11"))
    )


def is_random_function(value: Any) -> bool:
    bound = type(value) in (BuiltinFunctionType, MethodType)
    return bound and value.__self__ is vars(random)["_inst"]


def is_code(value: Any) -> bool:
    """Whether it is a module, class, function or cell, all of which are matched by identity."""
    cls = type(value)
    return (
        cls in (FunctionType, BuiltinFunctionType, CellType, CACHE_WRAPPER)
        or issubclass(cls, type | ModuleType)
        or is_random_function(value)
        or is_cython_function(value)
    )


def is_cython_function(value: Any) -> bool:
    return type(value).__name__ in ("cython_function_or_method", "fused_cython_function")


def file_of(function: object) -> str:
    return function.__code__.co_filename if type(function) is FunctionType else ""


def leads_to_user_code(value: object) -> bool:
    if type(value) is FunctionType:
        return not libraries.is_library_file(file_of(value)) or hasattr(value, "__wrapped__")
    if type(value) in (MethodType, functools.partial):
        return not is_random_function(value)
    return not libraries.is_library_class(value if isinstance(value, type) else type(value))


def arguments_of(function: Any) -> Arguments:
    target = function.__func__ if type(function) is MethodType else function
    path = getattr(target, "__name__", None) if type(target) is FunctionType else None
    parameters, rest = [], "args"
    with suppress(TypeError, ValueError):
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                rest = parameter.name
            elif parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                parameters.append(parameter.name)
    named = path is not None and not vars(target) and not libraries.is_library_file(file_of(target))
    return Arguments(path or "self", parameters, rest, named)
