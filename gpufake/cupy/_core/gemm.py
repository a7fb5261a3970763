"""The casts, copies and pointer tables that CuPy puts around a matrix product."""

from __future__ import annotations

import numpy as np

import gpufake.rules.cupy.matmul  # noqa: F401
from gpufake.cupy._core import copies, views
from gpufake.cupy._core._routines_linalg import allows_tf32
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import promote
from gpufake.machine.computation import overwrites
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.values import HostArray, check_result
from gpufake.meta.dtypes import BFLOAT16, FLOAT16, FLOAT32
from gpufake.meta.tensor import bounds_overlap
from gpufake.rules.matmul import matmul_shape
from gpufake.rules.shapes import assume_same
from gpufake.symbolic.sizes import Shape, Size, expect_same, guard_or_false


@overwrites
def multiply_on_host(left: HostArray, right: HostArray, result: HostArray) -> None:
    if result.dtype.itemsize == 2 and result.dtype.kind not in "iu":
        # The GPU accumulates half-precision products in single precision.
        result[...] = left.astype(np.float32) @ right.astype(np.float32)
    else:
        check_result(
            result, matmul_shape(left.shape, right.shape) or (), np.result_type(left, right)
        )
        np.matmul(left, right, out=result)


def contract(
    a: ndarray, b: ndarray, out: ndarray | None, sizes: tuple[Size, Size, Size], shape: Shape
) -> ndarray:
    """Sum over the leading axes of both arrays, into a result of `shape`.

    With `sizes` of (n, k, m), `a` is taken as k by n and `b` as k by m. `out` is C-contiguous and
    of the promoted type.
    """
    n, k, m = sizes
    dtype = promote(a._layout.dtype, b._layout.dtype)
    if a._layout.is_empty or b._layout.is_empty:
        out = ndarray._empty(shape, dtype) if out is None else out
        out.fill(0)
        return out
    if guard_or_false((n == 1) & (m == 1)):
        out = ndarray._empty(shape, dtype) if out is None else out
        (a.ravel() * b.ravel()).sum(out=views.reshape(out, ()))
        return out

    # Each step lets go of the copy before it, at the moment that CuPy does.
    a = copies.astype(a, dtype, "K", None)
    b = copies.astype(b, dtype, "K", None)
    a = views.reshape(a, (k, n))
    b = views.reshape(b, (k, m))
    a = _dense_matrix(a).T
    b = _dense_matrix(b)
    if out is None:
        out = result = ndarray._empty(shape, dtype)
    else:
        result = ndarray._empty(shape, dtype) if _overlaps_either(out, a, b) else out
    if dtype.kind in "biu":
        a = copies.contiguous(a)
        b = copies.contiguous(b)
    _launch_gemm(a, b, views.reshape(result, (n, m)))
    return _deliver(result, out)


def multiply_stacks(a: ndarray, b: ndarray, out: ndarray | None) -> ndarray:
    """`a @ b`, where at least one has more than two axes."""
    shape = product_shape(a, b)
    if out is not None and not expect_same(out.shape, shape):
        raise ValueError("Output array has an invalid size")
    batch = shape[: max(a.ndim, b.ndim) - 2]
    result_dtype = promote(a._layout.dtype, b._layout.dtype)
    dtype = FLOAT32 if result_dtype is FLOAT16 else result_dtype
    a, b = as_matrices(a, b)
    a = copies.astype(a, dtype, "C", None)
    b = copies.astype(b, dtype, "C", None)
    if a._layout.is_empty or b._layout.is_empty:
        out = ndarray._empty(shape, result_dtype) if out is None else out
        out.fill(0)
        return out

    if dtype is BFLOAT16:
        raise TypeError("CuPy cannot multiply stacks of bfloat16 matrices; cast them to float32")

    takes_result = out is not None and out._layout.dtype is dtype and out._layout.c_contiguous
    if out is not None and takes_result and not _overlaps_either(out, a, b):
        result = out
    else:
        result = ndarray._empty(shape, dtype)
    if out is None:
        out = result if dtype is result_dtype else ndarray._empty(shape, result_dtype)

    is_strided = _fills_batch(a, batch) and _fills_batch(b, batch)
    if not is_strided:
        _require_forward_strides(a.strides[:-2], batch)
        _require_forward_strides(b.strides[:-2], batch)
        _require_forward_strides(result.strides[: len(batch)], batch)
    tables = [] if is_strided else [pointer_table(batch) for _ in range(3)]
    _launch_gemm(a, b, views.reshape(result, (*batch, a.shape[-2], b.shape[-1])))
    del tables
    return _deliver(result, out)


def product_shape(a: ndarray, b: ndarray) -> Shape:
    if not (a.ndim and b.ndim):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    shape = matmul_shape(a.shape, b.shape)
    if shape is None:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} not aligned")
    return shape


def as_matrices(a: ndarray, b: ndarray) -> tuple[ndarray, ndarray]:
    """A vector on the left becomes a row, and one on the right a column."""
    return (
        views.reshape(a, (1, a.size)) if a.ndim == 1 else a,
        views.reshape(b, (b.size, 1)) if b.ndim == 1 else b,
    )


def _dense_matrix(matrix: ndarray) -> ndarray:
    return matrix if matrix._layout.f_contiguous or matrix._layout.c_contiguous else matrix.copy()


def _overlaps_either(out: ndarray, a: ndarray, b: ndarray) -> bool:
    return bounds_overlap(out, a) or bounds_overlap(out, b)


def _fills_batch(stack: ndarray, batch: Shape) -> bool:
    own = stack.shape[:-2]
    return assume_same((1,) * (len(batch) - len(own)) + own, batch)


def _require_forward_strides(strides: Shape, batch: Shape) -> None:
    """CuPy builds its tables of addresses with unsigned strides.

    A contiguous stack can have a negative one on an axis of size 1. Broadcasting replaces it.
    """
    for stride, size in zip(reversed(strides), reversed(batch), strict=False):
        if guard_or_false(size == 1) and guard_or_false(stride < 0):
            raise OverflowError(f"Python integer {stride} out of bounds for uint64")


def pointer_table(batch: Shape) -> ndarray:
    """The address of each matrix of a stack. CuPy builds it one axis at a time."""
    table: ndarray = launch(infer("cupy.matrix_pointers", batch[0]), (), ndarray)
    for size in batch[1:]:
        plan = infer("cupy.matrix_pointers", table.size * size, table._layout)
        table = launch(plan, (table,), ndarray)
    return table


def _launch_gemm(left: ndarray, right: ndarray, result: ndarray) -> None:
    plan = infer("cupy.gemm", left._layout, right._layout, result._layout, allows_tf32())
    launch(plan, (left, right, result), ndarray, multiply_on_host)


def _deliver(result: ndarray, out: ndarray) -> ndarray:
    if out is not result:
        copies.elementwise_copy(result, out)
    return out
