"""What the rules of dense linear algebra share: refusals, LAPACK's layout, and the final result."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

from gpufake.meta.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.aten.base import Result, dense, scalar_type
from gpufake.rules.aten.checks import require, require_kernel, require_on_device
from gpufake.rules.solvers import Stage, solver_effort
from gpufake.symbolic.sizes import Shape, Size

#: The bytes of temporaries that are live together.
Blocks: TypeAlias = tuple[Size, ...]
SOLVER_TYPES = frozenset({FLOAT32, FLOAT64, COMPLEX64, COMPLEX128})
POINTER_BYTES = 8


def require_matrices(function: str, matrices: TensorMeta, name: str = "A") -> None:
    require_on_device(matrices)
    require(
        matrices.ndim >= 2, f"{function}: The input tensor {name} must have at least 2 dimensions."
    )


def require_square(function: str, matrices: TensorMeta, name: str = "A") -> None:
    require_matrices(function, matrices, name)
    rows, columns = matrices.shape[-2:]
    require(
        rows == columns,
        f"{function}: {name} must be batches of square matrices, "
        f"but they are {rows} by {columns} matrices",
    )


def require_inexact(function: str, matrices: TensorMeta, *, takes_halves: bool = True) -> None:
    name = scalar_type(matrices.dtype)
    require(
        matrices.dtype.kind in "fc",
        f"{function}: Expected a floating point or complex tensor as input. Got {name}",
    )
    require(
        takes_halves or matrices.dtype in SOLVER_TYPES,
        f"{function}: Low precision dtypes not supported. Got {name}",
    )


def require_solver(kernel: str, matrices: TensorMeta) -> None:
    """Empty matrices never reach the kernel."""
    if not matrices.is_empty:
        require_kernel(kernel, matrices, SOLVER_TYPES)


def require_alike(function: str, **operands: TensorMeta) -> None:
    require_on_device(*operands.values())
    found = " and ".join(f"{k} of type {scalar_type(v.dtype)}" for k, v in operands.items())
    require(
        len({meta.dtype for meta in operands.values()}) == 1,
        f"{function}: Expected {' and '.join(operands)} to have the same dtype, but found {found}",
    )


def batch_count(shape: Shape) -> Size:
    return prod(shape[:-2])


def by_columns(shape: Shape, dtype: DType) -> TensorMeta:
    """New matrices, each with its columns one after another."""
    rank = len(shape) - 2
    return dense(shape, dtype, (*range(rank), rank + 1, rank) if rank >= 0 else None)


def is_by_columns(matrices: TensorMeta) -> bool:
    shape, strides = (
        (*each[:-2], each[-1], each[-2]) for each in (matrices.shape, matrices.strides)
    )
    return tensor_meta(shape, strides, matrices.dtype).c_contiguous


def column_copy(matrices: TensorMeta) -> Blocks:
    """For a routine that only reads matrices, which it takes as they are if it can."""
    return () if is_by_columns(matrices) else (matrices.nbytes,)


def broadcast_copy(matrices: TensorMeta, count: Size) -> Blocks:
    """For a routine that needs each of `count` problems to have a matrix of its own."""
    if batch_count(matrices.shape) == count:
        return ()
    return (count * prod(matrices.shape[-2:]) * matrices.dtype.itemsize,)


def largest(*phases: Blocks) -> Blocks:
    """Of phases that free their temporaries before the next begins, the one that sets the peak."""
    return max(phases, key=sum)


def solved(
    outputs: tuple[Any, ...],
    stages: Sequence[Stage],
    count: Size,
    dtype: DType,
    scratch: Blocks = (),
    *,
    workspace: Size = 0,
    uses_cublas: bool = False,
) -> Result:
    """The result of routines that run in turn on `count` matrices."""
    effort = solver_effort(stages, count, dtype)
    has_work = count and all(m and n for _, m, n, _ in stages)
    return Result(
        outputs,
        flops=effort.flops,
        dtype=dtype,
        traffic=effort.traffic,
        work=effort.work,
        scratch=tuple(filter(None, scratch)),
        workspace=(workspace,) if workspace and has_work else (),
        libraries=("cublas",) if uses_cublas and has_work else (),
        needs_layout=True,
    )
