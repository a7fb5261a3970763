"""CuPy as the wheel's distributed arrays see it."""

from __future__ import annotations

from functools import cache
from types import ModuleType
from typing import Any

import gpufake.cupy as cp
from gpufake.cupy import _missing
from gpufake.cupy._core import ndarray, ufunc
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._routines import reductions
from gpufake.errors import UnsupportedError
from gpufake.machine.dispatcher import infer


class _TypedKernel:
    """A ufunc or an `ElementwiseKernel`, with the one way to ask for its results' types."""

    def __init__(self, kernel: Any) -> None:
        self._kernel, self.nin = kernel, kernel.nin

    def __call__(self, *args: Any) -> Any:
        return self._kernel(*args)

    def _decide_params_type(self, inputs: Any, outputs: Any) -> tuple[Any, list[Any], None]:
        layouts = [infer("cupy.empty", as_dtype(each), "C", 1) for each in inputs]
        if isinstance(self._kernel, ufunc):
            plan = infer("cupy.ufunc", self._kernel._table, *layouts)
        else:
            plan = infer("cupy.elementwise", self._kernel._signature, None, *layouts)
        return inputs, [each.dtype.numpy for each in plan.outputs], None


_PRIVATE: dict[str, dict[str, Any]] = {
    "cupy": {},
    "cupy._core": {},
    "cupy._core._kernel": {
        "ElementwiseKernel": _TypedKernel,
        "ufunc": ufunc,
        "_check_peer_access": lambda array, device: None,  # Every launch checks that itself.
    },
    "cupy._core._routines_math": {
        "sum_auto_dtype": reductions._sum._widening,
        "sum_keep_dtype": reductions._sum._typed,
        "prod_auto_dtype": reductions._prod._widening,
        "prod_keep_dtype": reductions._prod._typed,
    },
    "cupy._core._routines_statistics": {
        "amax": reductions._max.fallback,
        "amin": reductions._min.fallback,
    },
    "cupy._core.core": {"ndarray": ndarray},
    "cupy._creation": {"basic": cp, "from_data": cp},
    "cupy._manipulation": {"dims": cp},
    "cupy.linalg": {"_product": cp},
}


@cache
def module_for_arrays(real_name: str) -> ModuleType:
    if real_name not in _PRIVATE:
        return _missing.own_module(real_name)

    def look_up(name: str) -> Any:
        if (child := f"{real_name}.{name}") in _PRIVATE:
            return module_for_arrays(child)
        return getattr(_missing.own_module(real_name), name)

    module = ModuleType(real_name)
    vars(module).update(_PRIVATE[real_name], __getattr__=look_up)
    return module


def _refuse_memory(array: Any) -> Any:
    """CuPy would hand its null pointer to a kernel, or call a method that it refuses."""
    raise UnsupportedError("this use of a DistributedArray", "it has no memory but its chunks'")


def adapt(module: ModuleType, real_name: str) -> None:
    namespace, leaf = vars(module), real_name.rpartition(".")[2]
    if leaf == "_array":
        slot: Any = ndarray._storage  # type: ignore[misc]
        namespace["DistributedArray"]._storage = property(_refuse_memory, slot.__set__)
    elif leaf == "_elementwise":
        execute = namespace["_execute_peer_access"]
        namespace["_execute_peer_access"] = lambda kernel, *rest: execute(
            _TypedKernel(kernel), *rest
        )
