"""CuPy as the wheel's transpiler sees it, and what is changed in the transpiler."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from gpufake.cupy import _missing
from gpufake.cupy._core import ufunc
from gpufake.cupy._core.ufunc import raise_if_invalid_cast
from gpufake.cupy._kernels import modules, routines
from gpufake.cupy._kernels.declarations import traits_of
from gpufake.cupy._wheel import loader

_PUBLIC_HOMES = (
    "cupy._binary.elementwise",
    "cupy._logic.comparison",
    "cupy._logic.ops",
    "cupy._math.arithmetic",
)


def _compile(*args: Any, **kwargs: Any) -> modules.Module:
    module = modules.compile_with_cache(*args, **kwargs)
    module._checks_arguments = False  # The signature was written for them.
    return module


_OVERRIDES: dict[str, dict[str, Any]] = {
    "cupy": {},
    "cupy._binary": {},
    "cupy._core": {
        "create_comparison": routines.create_comparison,
        "create_ufunc": routines.create_ufunc,
    },
    "cupy._core._dtype": {"_raise_if_invalid_cast": raise_if_invalid_cast},
    "cupy._core._kernel": {"ufunc": ufunc},
    "cupy._core.core": {"compile_with_cache": _compile},
    "cupy._logic": {},
    "cupy._math": {},
}


class _Overlay(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if (child := f"{self.__name__}.{name}") in (*_OVERRIDES, *_PUBLIC_HOMES):
            return module_for_transpiler(child)
        return getattr(_missing.own_module(self.__name__), name)


@cache
def module_for_transpiler(real_name: str) -> ModuleType:
    if real_name in _PUBLIC_HOMES:
        return _missing.own_module("cupy")
    if real_name == "cupy._core._codeblock":
        return loader.run_apart(real_name, _missing.own_module)
    if real_name not in _OVERRIDES:
        return _missing.own_module(real_name)
    module = _Overlay(real_name)
    vars(module).update(_OVERRIDES[real_name])
    return module


class _Thread(threading.local):
    #: The function that is being transpiled.
    function: Any = None


_thread = _Thread()


def adapt(module: ModuleType, real_name: str) -> None:
    namespace = vars(module)
    if real_name == "cupyx.jit._cuda_types":
        namespace["CArray"].from_ndarray = classmethod(
            lambda cls, array: cls(array.dtype, *traits_of(array._layout))
        )
    elif real_name == "cupyx.jit._compile":
        call = namespace["_call_ufunc"]
        namespace["_call_ufunc"] = lambda each, *rest: call(routines.with_source(each), *rest)
        namespace["_transpile_func_obj"] = _noting_function(namespace["_transpile_func_obj"])
        namespace["_transpile_stmt"] = _marking_lines(namespace["_transpile_stmt"])


def _noting_function(transpile: Callable[..., Any]) -> Callable[..., Any]:
    def transpile_function(function: Any, *rest: Any) -> Any:
        outer, _thread.function = _thread.function, function
        try:
            return transpile(function, *rest)
        finally:
            _thread.function = outer

    return transpile_function


def _marking_lines(transpile: Callable[..., Any]) -> Callable[..., Any]:
    """So that the compiler, and then findings, name the Python line of each statement."""

    def transpile_statement(statement: Any, *rest: Any) -> Any:
        code = getattr(_thread.function, "__code__", None)
        lines = transpile(statement, *rest)
        if code is None or not lines:
            return lines
        line = code.co_firstlineno + getattr(statement, "lineno", 1) - 1
        mark = f"#line {line} {json.dumps(code.co_filename, ensure_ascii=False)}"
        return [each for part in lines for each in (mark, part)]

    return transpile_statement
