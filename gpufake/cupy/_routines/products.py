"""Matrix and tensor products."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from math import prod
from typing import Any

from numpy.exceptions import AxisError

from gpufake.cupy._core import copies, gemm, views
from gpufake.cupy._core._routines_linalg import allows_tf32
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype, promote
from gpufake.cupy._core.operands import as_operand, require_array
from gpufake.cupy._core.operators import OPERATOR_UFUNCS
from gpufake.machine.dispatcher import infer, launch
from gpufake.rules.cupy.axes import normalize_axes
from gpufake.rules.cupy.loops import check_cast
from gpufake.symbolic.sizes import Shape, Symbolic, expect, expect_same, guard_same

__all__ = ["dot", "inner", "kron", "matmul", "outer", "tensordot", "trace", "vdot"]

_MISMATCH = "Axis dimension mismatch"


def multiply_matrices(a: ndarray, b: ndarray, out: ndarray | None = None) -> ndarray:
    """`a @ b`."""
    if (
        out is None
        and (plan := infer("cupy.matmul", a._layout, b._layout, allows_tf32())) is not None
    ):
        result: ndarray = launch(plan, (a, b), ndarray, gemm.multiply_on_host)
        return result
    if not (a.ndim and b.ndim):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    if a.ndim > 2 or b.ndim > 2:
        return gemm.multiply_stacks(a, b, out)
    dtype = promote(a._layout.dtype, b._layout.dtype)
    if out is None or (out._layout.c_contiguous and out._layout.dtype is dtype):
        return _dot(a, b, out)
    copies.elementwise_copy(_dot(a, b, ndarray._empty(out.shape, dtype)), out)
    return out


def matmul(
    a: Any,
    b: Any,
    /,
    *,
    axes: Any = None,
    axis: Any = None,
    keepdims: Any = False,
    casting: str = "same_kind",
    dtype: Any = None,
    signature: Any = None,
    order: str = "K",
    out: Any = None,
) -> ndarray:
    if signature is not None:
        raise TypeError("No loop matching the specified signature was found for ufunc matmul")
    if axis is not None or keepdims:
        raise ValueError("matmul takes neither `axis` nor `keepdims`: its result has core axes")
    is_plain = axes is None and dtype is None and casting == "same_kind" and order == "K"
    a, b = as_operand(a), as_operand(b)
    is_uniform = out is None or all(
        isinstance(each, ndarray) and each.dtype == out.dtype for each in (out, a, b)
    )
    if is_uniform and is_plain:
        return multiply_matrices(require_array(a, "a"), require_array(b, "b"), out)
    return _general_matmul(
        a, b, _single_output(out), dtype, casting, order.upper(), _core_axes(axes)
    )


def _single_output(out: Any) -> ndarray | None:
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if out is None or isinstance(out, ndarray):
        return out
    raise TypeError("`out` must be a `cupy.ndarray`, or a tuple of one")


def _core_axes(axes: Any) -> list[Any]:
    """For the two operands and the result, the axes that hold the matrices; None for the last."""
    if axes is None:
        return [None] * 3
    if not isinstance(axes, list) or len(axes) != 3:
        raise ValueError("`axes` has to be a list with one entry for each operand and the result")
    return [(each,) if isinstance(each, int) else each for each in axes]


def _core_last(ndim: int, axes: Any, count: int) -> list[int]:
    """The order of axes that puts an operand's `count` core axes at its end."""
    if axes is None:
        return list(range(ndim))
    if len(axes) != count:
        raise AxisError(f"matmul: {len(axes)} axes are given for an operand that has {count}")
    core = normalize_axes(axes, ndim)
    return [*(axis for axis in range(ndim) if axis not in core), *core]


def _permuted(array: Any, order: list[int]) -> Any:
    return array if order == sorted(order) else array.transpose(order)


def _general_matmul(
    a: Any, b: Any, out: ndarray | None, dtype: Any, casting: str, order: str, axes: list[Any]
) -> ndarray:
    """The gufunc's own path. It broadcasts first, so a shared matrix is copied for each product.

    `dtype` is the type of the result alone: the arithmetic stays in that of the operands.
    """
    dtype = promote(as_dtype(a.dtype), as_dtype(b.dtype)) if dtype is None else as_dtype(dtype)
    if order not in ("C", "F", "A", "K"):
        raise RuntimeError(f"Unknown order {order}")
    all_fortran = order == "A" and all(
        x.flags.f_contiguous and not x.flags.c_contiguous for x in (a, b)
    )
    a = _permuted(a, _core_last(a.ndim, axes[0], min(max(a.ndim, 1), 2)))
    b = _permuted(b, _core_last(b.ndim, axes[1], min(max(b.ndim, 1), 2)))
    product = gemm.product_shape(a, b)
    moved = _core_last(len(product), axes[2], (a.ndim > 1) + (b.ndim > 1))
    shape = tuple(product[moved.index(axis)] for axis in range(len(product)))
    if out is None:
        is_fortran = order == "F" or all_fortran
        out = ndarray._empty(shape, dtype, "F" if is_fortran else "C")
    elif expect_same(out.shape, shape):
        check_cast(dtype, out._layout.dtype, casting, "out dtype")
    else:
        # CuPy trips over an output of too few axes while it words this message.
        error = IndexError if out.ndim < len(shape) else ValueError
        raise error(f"Output operand 0 has invalid shape {out.shape} expected {shape}")
    # Only now does CuPy notice an operand that is on the host.
    a, b = gemm.as_matrices(require_array(a, "a"), require_array(b, "b"))
    batch = product[: max(a.ndim, b.ndim) - 2]
    target = views.reshape(_permuted(out, moved), (*batch, a.shape[-2], b.shape[-1]))
    multiply_matrices(_with_batch(a, batch), _with_batch(b, batch), target)
    return out


def _with_batch(stack: ndarray, batch: Shape) -> ndarray:
    if guard_same(stack.shape[:-2], batch):
        return stack
    return views.broadcast_to(stack, batch + stack.shape[-2:])


def dot(a: Any, b: Any, out: Any = None) -> Any:
    if not isinstance(a, ndarray):
        return a.dot(b, out)
    b = require_array(b, "b")
    if out is None and 0 < a.ndim <= 2 and 0 < b.ndim <= 2:
        return multiply_matrices(a, b)
    return _dot(a, b, None if out is None else require_array(out, "out"))


def _dot(a: ndarray, b: ndarray, out: ndarray | None) -> ndarray:
    if out is not None:
        if promote(a._layout.dtype, b._layout.dtype) is not out._layout.dtype:
            raise ValueError("Not supported dtype combination.")
        if not out._layout.is_surely_contiguous():
            raise ValueError("Output array must be C-contiguous")
    if not (a.ndim and b.ndim):
        return _multiply(a, b, out)
    return _sum_over(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)], out)


def _sum_over(
    a: ndarray, b: ndarray, a_axes: Sequence[int], b_axes: Sequence[int], out: ndarray | None = None
) -> ndarray:
    # Pair by pair, so that a mismatch is reported before a later axis that is out of range.
    if not all(expect(a.shape[i] == b.shape[j]) for i, j in zip(a_axes, b_axes, strict=True)):
        raise ValueError(f"{_MISMATCH}: shapes {a.shape} and {b.shape}")
    summed = [a.shape[axis] for axis in a_axes]
    a, b = _leading(a, a_axes), _leading(b, b_axes)
    a_kept, b_kept = a.shape[len(summed) :], b.shape[len(summed) :]
    n, k, m = prod(a_kept), prod(summed), prod(b_kept)
    if out is not None and not expect((k == 0) | (out.size == n * m)):
        raise ValueError("Output array has an invalid size")
    return gemm.contract(a, b, out, (n, k, m), a_kept + b_kept)


def _leading(array: ndarray, axes: Sequence[int]) -> ndarray:
    first = [axis % array.ndim for axis in axes]
    return views.transpose(array, first + [i for i in range(array.ndim) if i not in first])


def _multiply(a: Any, b: Any, out: Any = None) -> ndarray:
    result: ndarray = OPERATOR_UFUNCS["multiply"](a, b, out=out)
    return result


def vdot(a: Any, b: Any) -> ndarray:
    if not expect(a.size == b.size):
        raise ValueError(f"{_MISMATCH}: sizes {a.size} and {b.size}")
    a = require_array(a).conj()
    return gemm.contract(a, require_array(b, "b"), None, (1, a.size, 1), ())


def inner(a: Any, b: Any) -> ndarray:
    if 0 in (a.ndim, b.ndim):
        return _multiply(a, b)
    if not expect((a.shape[-1] != 0) | (b.shape[-1] != 0)):
        raise ZeroDivisionError("cupy.inner divides by the length of the last axis, which is zero")
    return _sum_over(require_array(a), require_array(b, "b"), [-1], [-1])


def outer(a: Any, b: Any, out: Any = None) -> ndarray:
    return _multiply(a.ravel()[:, None], b.ravel()[None, :], out)


def tensordot(a: Any, b: Any, axes: Any = 2) -> ndarray:
    if 0 in (a.ndim, b.ndim):
        if axes not in (0, ((), ())):
            raise ValueError("An input is zero-dim while axes has dimensions")
        return _multiply(a, b)
    if not isinstance(axes, Sequence):
        axes = range(a.ndim - axes, a.ndim), range(axes)
    if len(axes) != 2:
        raise ValueError("Axes must consist of two arrays.")
    a_axes, b_axes = map(views.unpack_sizes, axes)
    if len(a_axes) != len(b_axes):
        raise ValueError("Axes length mismatch")
    return _sum_over(require_array(a), require_array(b, "b"), a_axes, b_axes)


def kron(a: Any, b: Any) -> Any:
    are_numbers = [isinstance(factor, numbers.Number | Symbolic) for factor in (a, b)]
    if all(are_numbers):
        return a * b
    if any(are_numbers) or 0 in (a.ndim, b.ndim):
        return _multiply(a, b)
    ndim = max(a.ndim, b.ndim)
    a_shape, b_shape = ((1,) * (ndim - factor.ndim) + factor.shape for factor in (a, b))
    blocks = a.reshape([n for size in a_shape for n in (size, 1)])
    within = b.reshape([n for size in b_shape for n in (1, size)])
    return _multiply(blocks, within).reshape([n * m for n, m in zip(a_shape, b_shape, strict=True)])


def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return a.trace(offset, axis1, axis2, dtype, out)
