"""CuPy as the wheel's SciPy layer sees it: ours, with the private names that the layer uses."""

from __future__ import annotations

from functools import cache
from types import ModuleType
from typing import Any

from gpufake.cupy import _missing
from gpufake.cupy._core import copies
from gpufake.cupy._memo import memoize
from gpufake.cupy._wheel import kernels
from gpufake.errors import PerformanceWarning
from gpufake.machine.values import HostArray
from gpufake.rules.cupy.axes import normalize_axes, normalize_axis


def _sorted_axes(axes: Any, ndim: int, sort_axes: bool = True) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim))
    normalized = normalize_axes(axes if isinstance(axes, tuple) else (axes,), ndim)
    if len(set(normalized)) < len(normalized):
        raise ValueError("Duplicate value in 'axis'")
    return tuple(sorted(normalized)) if sort_axes else normalized


def _convolution_method(first: Any, second: Any, mode: str) -> str:
    if first.ndim != 1 or second.ndim != 1:
        raise NotImplementedError("Only 1d inputs are supported currently")
    return "direct" if {first.dtype.kind, second.dtype.kind} & set("biu") else "fft"


def _boxes_as_slices(boxes: HostArray, absent: int) -> list[tuple[slice, ...] | None]:
    return [
        None if box[0] == absent else tuple(map(slice, box[::2], box[1::2]))
        for box in boxes.tolist()
    ]


#: The wheel's kernels are not compiled, because it gets these in place of a program's classes.
#: Take a name out, and the kernels that the wheel makes with it are compiled and run.
_UNCOMPILED: dict[str, Any] = {
    "ElementwiseKernel": kernels.ElementwiseKernel,
    "RawKernel": kernels.RawKernel,
    "RawModule": kernels.RawModule,
    "ReductionKernel": kernels.ReductionKernel,
    "create_reduction_func": kernels.create_reduction_func,
    "create_ufunc": kernels.create_ufunc,
    "rawkernel": lambda: kernels.JitKernel,
}
_OVERRIDES: dict[str, dict[str, Any]] = {
    "cupy": _UNCOMPILED,
    "cupy._core": {**_UNCOMPILED, "elementwise_copy": copies.elementwise_copy},
    "cupy._core.internal": {
        "_normalize_axis_index": normalize_axis,
        "_normalize_axis_indices": _sorted_axes,
    },
    "cupy._math": {},
    "cupy._math.misc": {"_choose_conv_method": _convolution_method},
    "cupy._util": {"PerformanceWarning": PerformanceWarning, "memoize": memoize},
    "cupyx": {},
    "cupyx.jit": _UNCOMPILED,
    "cupyx.scipy.ndimage._bbox_slices": {"create_bbox_slice_tuple": _boxes_as_slices},
}


class _Overlay(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if (child := f"{self.__name__}.{name}") in _OVERRIDES:
            return module_for_wheel(child)
        return getattr(_missing.own_module(self.__name__), name)


def overlay(real_name: str, **further: Any) -> ModuleType:
    module = _Overlay(real_name)
    vars(module).update(_OVERRIDES[real_name], **further)
    return module


@cache
def module_for_wheel(real_name: str) -> ModuleType:
    return overlay(real_name) if real_name in _OVERRIDES else _missing.own_module(real_name)
