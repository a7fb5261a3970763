"""Householder reflections: the QR decomposition, its parts, and least squares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpufake.meta.dtypes import INT64, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import (
    Call,
    Result,
    aten_rule,
    contiguous_copies,
    dense,
    steps,
    strided,
)
from gpufake.rules.aten.checks import require
from gpufake.rules.aten.layout import broadcast
from gpufake.rules.aten.linear_systems import takes_vectors
from gpufake.rules.aten.matrices import (
    POINTER_BYTES,
    SOLVER_TYPES,
    batch_count,
    broadcast_copy,
    by_columns,
    column_copy,
    largest,
    require_alike,
    require_inexact,
    require_matrices,
    require_solver,
    solved,
)
from gpufake.rules.aten.promotion import real_type
from gpufake.rules.solvers import Stage, workspace_bytes
from gpufake.symbolic.sizes import Size


def _is_batched(count: Size, rows: Size) -> bool:
    """Whether cuBLAS factors the whole batch, in place of cuSOLVER on each matrix."""
    return rows <= 256 and count >= max(2, rows // 16)


def _workspace(stages: Sequence[Stage], dtype: DType) -> Size:
    """Each routine frees its own, and uses it for one matrix after another."""
    return max((workspace_bytes(name, dtype, m, n, k, 1) for name, m, n, k in stages), default=0)


def _factored(
    outputs: tuple[TensorMeta, ...], matrices: TensorMeta, later: list[Stage], *scratch: Size
) -> Result:
    count, (rows, columns) = batch_count(matrices.shape), matrices.shape[-2:]
    is_batched = _is_batched(count, rows)
    require_solver("geqrf_batched_cuda" if is_batched else "geqrf_cuda", matrices)
    stages = [("geqrf", rows, columns, min(rows, columns)), *later]
    return solved(
        outputs,
        stages,
        count,
        matrices.dtype,
        scratch + (count * POINTER_BYTES,) * 2 * is_batched,
        workspace=_workspace(stages[is_batched:], matrices.dtype),
        uses_cublas=is_batched,
    )


def _scales(matrices: TensorMeta) -> TensorMeta:
    """LAPACK's tau."""
    return dense((*matrices.shape[:-2], min(matrices.shape[-2:])), matrices.dtype)


@aten_rule("geqrf")
def householder_factors(call: Call, matrices: TensorMeta) -> Result:
    require_matrices("torch.geqrf", matrices, "input")
    outputs = (by_columns(matrices.shape, matrices.dtype), _scales(matrices))
    return _factored(outputs, matrices, [])._replace(casts_result=True)


@aten_rule("linalg_qr")
def qr(call: Call, matrices: TensorMeta, mode: str) -> Result:
    require_matrices("linalg.qr", matrices)
    require_inexact("linalg.qr", matrices)
    require(
        mode in ("reduced", "complete", "r"),
        f"qr received unrecognized mode '{mode}' "
        "but expected one of 'reduced' (default), 'r', or 'complete'",
    )
    *batch, rows, columns = matrices.shape
    inner = rows if mode == "complete" else min(rows, columns)
    q = by_columns((0,) if mode == "r" else (*batch, rows, inner), matrices.dtype)
    r = by_columns((*batch, inner, columns), matrices.dtype)
    # The factors are made in a result that has the input's shape, if there is one.
    copy = matrices.nbytes * (matrices.shape not in (q.shape, r.shape))
    later: list[Stage] = [] if mode == "r" else [("orgqr", rows, inner, min(rows, columns))]
    return _factored((q, r), matrices, later, _scales(matrices).nbytes, copy)


def _require_scales(function: str, reflectors: TensorMeta, scales: TensorMeta) -> None:
    require_matrices(function, reflectors, "input")
    require_alike(function, input=reflectors, tau=scales)
    require(
        reflectors.ndim - scales.ndim == 1,
        f"{function}: Expected tau to have one dimension less than input, but got tau.ndim equal "
        f"to {scales.ndim} and input.ndim is equal to {reflectors.ndim}",
    )
    require(
        scales.shape[:-1] == reflectors.shape[:-2],
        f"{function}: Expected batch dimensions of tau to be equal to input.shape[:-2], "
        f"but got {list(scales.shape[:-1])}",
    )


@aten_rule("linalg_householder_product")
def householder_product(call: Call, reflectors: TensorMeta, scales: TensorMeta) -> Result:
    function, dtype = "torch.linalg.householder_product", reflectors.dtype
    _require_scales(function, reflectors, scales)
    rows, columns = reflectors.shape[-2:]
    bound = "must be greater than or equal to"
    require(rows >= columns, f"{function}: input.shape[-2] {bound} input.shape[-1]")
    require(columns >= scales.shape[-1], f"{function}: input.shape[-1] {bound} tau.shape[-1]")
    require_solver("orgqr_cuda", reflectors)
    stages = [("orgqr", rows, columns, scales.shape[-1])]
    outputs, count = (by_columns(reflectors.shape, dtype),), batch_count(reflectors.shape)
    scratch = contiguous_copies(scales)
    result = solved(outputs, stages, count, dtype, scratch, workspace=_workspace(stages, dtype))
    return result._replace(casts_result=True)


@aten_rule("ormqr")
def reflect(
    call: Call,
    reflectors: TensorMeta,
    scales: TensorMeta,
    other: TensorMeta,
    is_left: bool,
    is_transposed: bool,
) -> Result:
    function, dtype = "torch.ormqr", reflectors.dtype
    _require_scales(function, reflectors, scales)
    require_matrices(function, other, "other")
    require_alike(function, input=reflectors, other=other)
    (rows, columns), axis = reflectors.shape[-2:], -2 if is_left else -1
    require(
        other.shape[axis] == rows,
        f"{function}: other.shape[{axis}] must be equal to input.shape[-2]",
    )
    require(
        scales.shape[-1] == min(rows, columns),
        f"{function}: tau.shape[-1] must be equal to min(other.shape[{axis}], input.shape[-1])",
    )
    require(
        other.shape[:-2] == reflectors.shape[:-2],
        f"{function}: Expected batch dimensions of other to be equal to input.shape[:-2], "
        f"but got {list(other.shape[:-2])}",
    )
    require_solver("ormqr_cuda", other)
    stages = [("ormqr", rows, scales.shape[-1], other.shape[-1 if is_left else -2])]
    outputs, count = (by_columns(other.shape, dtype),), batch_count(other.shape)
    scratch = column_copy(reflectors) + contiguous_copies(scales)
    result = solved(outputs, stages, count, dtype, scratch, workspace=_workspace(stages, dtype))
    return result._replace(casts_result=True)


@aten_rule("linalg_lstsq.out")
def least_squares(
    call: Call, matrices: TensorMeta, targets: TensorMeta, rcond: Any, driver: str | None
) -> Result:
    """CUDA's only driver assumes full rank, so here no size depends on values."""
    function, dtype = "torch.linalg.lstsq", matrices.dtype
    require_matrices(function, matrices, "input")
    require_alike(function, input=matrices, other=targets)
    require(
        driver is None or driver.lower() == "gels",
        f"{function}: `driver` other than `gels` is not supported on CUDA",
    )
    require(dtype in SOLVER_TYPES, "This function doesn't handle types other than float and double")
    rows, columns = matrices.shape[-2:]
    are_vectors = takes_vectors(matrices.shape, targets.shape)
    wide = (*targets.shape, 1) if are_vectors else targets.shape
    require(
        len(wide) == matrices.ndim and wide[-2] == rows,
        f"{function}: shapes {list(matrices.shape)} and {list(targets.shape)} do not match",
    )
    batch = broadcast(matrices.shape[:-2], wide[:-2])
    long, short, sides = max(rows, columns), min(rows, columns), wide[-1]
    # The solution is the top of a matrix that first held the targets.
    whole = by_columns((*batch, long, sides), dtype)
    shape = (*batch, columns) if are_vectors else (*batch, columns, sides)
    solution = strided(shape, steps(whole)[: len(shape)], dtype)
    real = real_type(dtype)
    residuals = dense((*batch, sides) if rows > columns else (0,), real)

    count = batch_count(whole.shape)
    stages = [(name, long, short, sides) for name in ("geqrf", "ormqr", "trsm")]
    spread, pointers = broadcast_copy(matrices, count), (count * POINTER_BYTES,) * 2
    if rows >= columns and _is_batched(count, rows):
        solving, workspace = (spread or (matrices.nbytes,)) + pointers, 0
    else:
        # A wide matrix is solved through the factors of its adjoint.
        solving = (_scales(matrices).nbytes, matrices.nbytes * (rows < columns), *spread)
        solving += largest((count * short * dtype.itemsize,) * len(spread), pointers)
        workspace = _workspace(stages[:2], dtype)
    conjugates = (count * (rows - short) * sides * dtype.itemsize,) * (dtype.kind == "c")
    return solved(
        (solution, residuals, dense((0,), INT64), dense((0,), real)),
        stages,
        count,
        dtype,
        (matrices.nbytes, *largest(solving, conjugates)),
        workspace=workspace,
        uses_cublas=True,
    )._replace(casts_result=True)
