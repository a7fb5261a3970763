"""Matrix products: cuBLAS for floating-point types, and CuPy's own kernel for the rest."""

from __future__ import annotations

from gpufake.meta.dtypes import FLOAT32, TF32, UINT64, DType, real_part
from gpufake.meta.layout import TensorMeta
from gpufake.rules.cupy.layout import new_meta
from gpufake.rules.matmul import matmul_flops, matmul_shape, matmul_work
from gpufake.rules.plan import READ, UPDATE, WRITE, Engine, Plan
from gpufake.rules.registry import register
from gpufake.symbolic.sizes import Size, assume_or_false


@register("cupy.matmul")
def matmul(left: TensorMeta, right: TensorMeta, allows_tf32: bool = False) -> Plan | None:
    """The whole of `left @ right`, where it is one cuBLAS call on the operands as they lie.

    None for any other call, valid or not: those take casts, copies or another kernel.
    """
    dtype = left.dtype
    if dtype is not right.dtype or dtype.kind not in "fc":
        return None
    if not (0 < left.ndim <= 2 and 0 < right.ndim <= 2) or left.is_empty or right.is_empty:
        return None
    if not (
        (left.c_contiguous or left.f_contiguous) and (right.c_contiguous or right.f_contiguous)
    ):
        return None
    shape = matmul_shape(left.shape, right.shape)
    if shape is None:
        return None
    result = new_meta(shape, dtype)
    if assume_or_false(result.size == 1):
        return None
    flops = matmul_flops(result.size, left.shape[-1], dtype)
    dtype = _arithmetic(dtype, allows_tf32)
    return Plan(
        "gemm",
        (left, right),
        (result,),
        flops=flops,
        dtype=dtype,
        engine=Engine.MATMUL,
        work=matmul_work(left.shape, right.shape, shape),
    )


@register("cupy.gemm")
def gemm(
    left: TensorMeta,
    right: TensorMeta,
    result: TensorMeta,
    allows_tf32: bool = False,
    adds: bool = False,
) -> Plan:
    """Matrices, or stacks of them, of one type and of matching shapes."""
    dtype = result.dtype
    return Plan(
        "gemm" if result.ndim == 2 else "batched gemm",
        (left, right, result),
        (),
        (READ, READ, UPDATE if adds else WRITE),
        flops=matmul_flops(result.size, left.shape[-1], dtype),
        dtype=_arithmetic(dtype, allows_tf32),
        # Integers never reach cuBLAS, so they get nothing from the matrix units.
        engine=Engine.MATMUL if dtype.kind in "fc" else Engine.KERNEL,
        work=matmul_work(left.shape, right.shape, result.shape),
    )


def _arithmetic(dtype: DType, allows_tf32: bool) -> DType:
    return TF32 if allows_tf32 and real_part(dtype) is FLOAT32 else dtype


@register("cupy.matrix_pointers")
def matrix_pointers(count: Size, *coarser: TensorMeta) -> Plan:
    """The addresses of `count` matrices, from the table for one batch axis fewer, if any."""
    return Plan("cupy_mat_ptrs", coarser, (new_meta((count,), UINT64),))
