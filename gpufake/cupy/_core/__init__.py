"""The array, and the primitives that every routine is written through."""

from gpufake.cupy._core._accelerator import (
    get_elementwise_accelerators,
    get_reduction_accelerators,
    get_routine_accelerators,
    set_elementwise_accelerators,
    set_reduction_accelerators,
    set_routine_accelerators,
)
from gpufake.cupy._core._routines_linalg import get_compute_type, set_compute_type
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.copies import elementwise_copy
from gpufake.cupy._core.elementwise import ElementwiseKernel
from gpufake.cupy._core.internal import complete_slice, get_size
from gpufake.cupy._core.reduction import ReductionKernel, create_reduction_func
from gpufake.cupy._core.transfers import array
from gpufake.cupy._core.ufunc import create_ufunc, ufunc

__all__ = [
    "ElementwiseKernel",
    "ReductionKernel",
    "array",
    "complete_slice",
    "create_reduction_func",
    "create_ufunc",
    "elementwise_copy",
    "get_compute_type",
    "get_elementwise_accelerators",
    "get_reduction_accelerators",
    "get_routine_accelerators",
    "get_size",
    "ndarray",
    "set_compute_type",
    "set_elementwise_accelerators",
    "set_reduction_accelerators",
    "set_routine_accelerators",
    "ufunc",
]

_is_hip_7_plus = False


def _get_warpsize() -> int:
    return 32


def _full_mask() -> int:
    return 0xFFFFFFFF
