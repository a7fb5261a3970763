"""The mistakes in a raw kernel's arguments that a GPU would let through."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpufake.cupy import cuda
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.operands import describe
from gpufake.cupy._core.structs import ArrayStruct
from gpufake.cupy._kernels.signatures import Parameter
from gpufake.machine.kernels.arguments import POINTER_BYTES
from gpufake.machine.runtime import current
from gpufake.meta.dtypes import DType, real_part
from gpufake.meta.layout import TensorMeta
from gpufake.symbolic.sizes import Size, Symbolic, assume_or_false, estimate

# No allocation, on the host or on a device, lies below this address.
_LOWEST_ADDRESS = 1 << 16


def report_mistakes(kernel: str, parameters: Sequence[Parameter], args: Sequence[Any]) -> None:
    if len(args) != len(parameters):
        _report(f"kernel {kernel} takes {len(parameters)} arguments, but is given {len(args)}")
        return
    for position, (parameter, argument) in enumerate(zip(parameters, args, strict=True), 1):
        if mistake := _mistake(parameter, argument, args):
            _report(f"argument {position} of kernel {kernel}, `{parameter.text}`, {mistake}")


def _report(message: str) -> None:
    current().runtime.note("kernel-argument", "warning", message)


def _mistake(parameter: Parameter, argument: Any, args: Sequence[Any]) -> str | None:
    if isinstance(argument, ArrayStruct):
        return None
    if parameter.is_pointer:
        if isinstance(argument, ndarray):
            return _array_mistake(parameter.dtype, argument._layout, args)
        is_number = isinstance(argument, float | complex | np.inexact)
        is_number |= isinstance(argument, int | np.integer) and 0 < int(argument) < _LOWEST_ADDRESS
        return "is given a number, which the kernel takes for an address" if is_number else None
    dtype = parameter.dtype
    if dtype is None or argument is None:
        return None
    if isinstance(argument, ndarray | cuda.MemoryPointer):
        if dtype.kind in "iu" and dtype.itemsize == POINTER_BYTES:
            return None
        return f"is given device memory, so the kernel gets its address; pass a {dtype} scalar"
    return _scalar_mistake(dtype, argument)


def _array_mistake(wanted: DType | None, meta: TensorMeta, args: Sequence[Any]) -> str | None:
    if meta.is_empty or wanted is None:
        return None
    if not _may_stand_for(wanted, meta.dtype):
        return f"is given an array of {meta.dtype}, whose bytes the kernel takes for {wanted}"
    if meta.c_contiguous or meta.f_contiguous or _is_told_strides(meta, args):
        return None
    return (
        "is given a view that is not contiguous, and the kernel sees no strides; "
        "use cupy.ascontiguousarray"
    )


def _may_stand_for(wanted: DType, given: DType) -> bool:
    """Kernels do take arrays as bytes, with the other sign, or as the parts of complex numbers."""
    if wanted in (given, real_part(given)):
        return True
    if wanted.kind in "iu" and wanted.itemsize == 1:
        return True
    return wanted.kind in "biu" and given.kind in "biu" and wanted.itemsize == given.itemsize


def _is_told_strides(meta: TensorMeta, args: Sequence[Any]) -> bool:
    """Whether each stride of a view, in elements or bytes, is among the kernel's arguments."""
    numbers: list[Any] = [arg for arg in args if isinstance(arg, int | np.integer | Symbolic)]
    itemsize = meta.dtype.itemsize
    return all(
        assume_or_false(size == 1)
        or assume_or_false(stride == itemsize)
        or any(_may_equal(n, stride) or _may_equal(n, stride // itemsize) for n in numbers)
        for size, stride in zip(meta.shape, meta.strides, strict=True)
    )


def _may_equal(number: Any, size: Size) -> bool:
    """By the hints. Only a finding depends on it, so it adds no guard."""
    same = (number if isinstance(number, Symbolic) else int(number)) == size
    return estimate(same) is not False


def _scalar_mistake(wanted: DType, argument: Any) -> str | None:
    """CuPy passes a scalar's own bytes, so what counts is the value that the kernel sees."""
    if isinstance(argument, np.ndarray):
        argument = argument.reshape(())[()]
    if isinstance(argument, np.void | Symbolic):
        return None
    given = describe(argument).dtype
    if given is wanted or not wanted.in_numpy:
        return None
    passed = given.numpy.type(argument).tobytes().ljust(wanted.itemsize, b"\0")[: wanted.itemsize]
    if wanted.kind in "biu" and given.kind in "biu":
        seen = [int.from_bytes(passed, "little", signed=sign) for sign in (False, True)]
        is_intact = int(argument) in seen
    else:
        is_intact = np.frombuffer(passed, wanted.numpy).item() == complex(argument)
    if is_intact:
        return None
    kind = given.name if isinstance(argument, np.generic) else f"Python {type(argument).__name__}"
    return f"is given a {kind}, whose bytes the kernel takes for {wanted}; pass numpy.{wanted}(...)"
