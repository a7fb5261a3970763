"""CuPy as the wheel's SciPy layer sees it: ours, with the private names that the layer uses."""

from __future__ import annotations

from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from gpufake.cupy import _missing
from gpufake.cupy._core import copies, create_ufunc
from gpufake.cupy._core.ufunc import raise_if_invalid_cast
from gpufake.cupy._memo import memoize
from gpufake.cupy._wheel import kernels
from gpufake.errors import PerformanceWarning
from gpufake.machine.values import HostArray


def _convolution_method(first: Any, second: Any, mode: str) -> str:
    if first.ndim != 1 or second.ndim != 1:
        raise NotImplementedError("Only 1d inputs are supported currently")
    return "direct" if {first.dtype.kind, second.dtype.kind} & set("biu") else "fft"


def _boxes_as_slices(boxes: HostArray, absent: int) -> list[tuple[slice, ...] | None]:
    return [
        None if box[0] == absent else tuple(map(slice, box[::2], box[1::2]))
        for box in boxes.tolist()
    ]


def _sign_or_zero(x: HostArray) -> HostArray:
    """NaN has the sign 0, and a complex number that of its first part that is not 0."""
    part = np.where(x.real == 0, x.imag, x.real)
    return ((part > 0).astype(np.int8) - (part < 0)).astype(x.dtype)


_legacy_sign = create_ufunc(
    "cupy_sign", [f"{char}->{char}" for char in "bBhHiIlLqQefdFD"], on_host=_sign_or_zero
)
#: The wheel gets these in place of a program's classes.
_TRUSTED: dict[str, Any] = {
    "ElementwiseKernel": kernels.ElementwiseKernel,
    "RawKernel": kernels.RawKernel,
    "RawModule": kernels.RawModule,
    "ReductionKernel": kernels.ReductionKernel,
    "create_reduction_func": kernels.create_reduction_func,
    "create_ufunc": kernels.create_ufunc,
    "rawkernel": lambda: kernels.JitKernel,
}
_OVERRIDES: dict[str, dict[str, Any]] = {
    "cupy": _TRUSTED,
    "cupy._core": {**_TRUSTED, "elementwise_copy": copies.elementwise_copy},
    "cupy._core._dtype": {"_raise_if_invalid_cast": raise_if_invalid_cast, "get_dtype": np.dtype},
    "cupy._math": {},
    "cupy._math.misc": {"_choose_conv_method": _convolution_method, "_legacy_sign": _legacy_sign},
    "cupy._util": {"PerformanceWarning": PerformanceWarning, "memoize": memoize},
    "cupyx": {},
    "cupyx.cusparse": {},
    "cupyx.jit": _TRUSTED,
    "cupyx.scipy.ndimage._bbox_slices": {"create_bbox_slice_tuple": _boxes_as_slices},
}
#: Private homes of what we have under a public name.
_SAME = {"cupy_backends.cuda.api": "cupy.cuda", "cupy._core._routines_manipulation": "cupy"}


class _Overlay(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if (child := f"{self.__name__}.{name}") in _OVERRIDES or child in _SAME:
            return module_for_wheel(child)
        return getattr(_missing.own_module(self.__name__), name)


def overlay(real_name: str, **further: Any) -> ModuleType:
    module = _Overlay(real_name)
    vars(module).update(_OVERRIDES[real_name], **further)
    return module


def extend(real_name: str, **names: Any) -> None:
    """For what is defined above this module, and loaded only with the code that needs it."""
    vars(module_for_wheel(real_name)).update(names)


@cache
def module_for_wheel(real_name: str) -> ModuleType:
    real_name = _SAME.get(real_name, real_name)
    return overlay(real_name) if real_name in _OVERRIDES else _missing.own_module(real_name)
