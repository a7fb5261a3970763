"""Eigenvalues, singular values, and the matrix exponential."""

from __future__ import annotations

from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, dense
from gpufake.rules.aten.checks import require
from gpufake.rules.aten.matrices import (
    Blocks,
    batch_count,
    by_columns,
    require_inexact,
    require_matrices,
    require_solver,
    require_square,
    solved,
)
from gpufake.rules.aten.promotion import complex_type, real_type
from gpufake.rules.plan import UNKNOWN_WORK
from gpufake.rules.solvers import workspace_bytes

#: Up to this size, Jacobi's method takes a whole batch at once.
_LARGEST_BATCHED = 32
_SVD_DRIVERS = (None, "gesvdj", "gesvd", "gesvda")


@aten_rule("_linalg_eigh")
def symmetric_eigenvalues(
    call: Call, matrices: TensorMeta, triangle: str, has_vectors: bool
) -> Result:
    require_square("linalg.eigh", matrices)
    require(
        triangle.upper() in ("L", "U"),
        f"Expected UPLO argument to be 'L' or 'U', but got {triangle}",
    )
    require_solver("linalg_eigh_cuda", matrices)
    dtype, count, order = matrices.dtype, batch_count(matrices.shape), matrices.shape[-1]
    values = dense(matrices.shape[:-1], real_type(dtype))
    vectors = by_columns(matrices.shape if has_vectors else (0,), dtype)
    sizes = (order, order, order * has_vectors)
    return solved(
        (values, vectors),
        [("syevd", *sizes)],
        count,
        dtype,
        (matrices.nbytes * (not has_vectors), 4 * count),
        # A batch goes to cuSOLVER in one call, so each matrix is taken to need the room of one.
        workspace=workspace_bytes("syevd", dtype, *sizes, count),
    )


@aten_rule("linalg_eig", "_linalg_eigvals", "linalg_eigvals.out")
def eigenvalues(call: Call, matrices: TensorMeta) -> Result:
    has_vectors = call.name == "linalg_eig"
    require_square("linalg.eig" if has_vectors else "linalg.eigvals", matrices)
    require_solver("linalg_eig_cuda", matrices)
    require_inexact("linalg.eig", matrices)
    dtype, count, order = matrices.dtype, batch_count(matrices.shape), matrices.shape[-1]
    values = dense(matrices.shape[:-1], complex_type(dtype))
    vectors = dense(matrices.shape, values.dtype)
    sizes = (order, order, order * has_vectors)
    # The results are made elsewhere, and copied once the input's working copy has gone.
    staged = values.nbytes * (has_vectors or dtype.kind == "f")
    return solved(
        (values, vectors) if has_vectors else (values,),
        [("geev", *sizes)],
        count,
        dtype,
        (4 * count, staged, (vectors if has_vectors else matrices).nbytes),
        workspace=workspace_bytes("geev", dtype, *sizes, 1),
    )._replace(casts_result=True, needs_layout=False)


@aten_rule("_linalg_svd")
def singular_values(
    call: Call, matrices: TensorMeta, is_full: bool, has_vectors: bool, driver: str | None
) -> Result:
    require_matrices("linalg.svd", matrices)
    require_inexact("linalg.svd", matrices)
    require(
        driver in _SVD_DRIVERS or matrices.is_empty,
        f"torch.linalg.svd: unknown svd driver {driver} in svd_cusolver computation.",
    )
    *batch, rows, columns = matrices.shape
    dtype, count = matrices.dtype, batch_count(matrices.shape)
    short, long = sorted((rows, columns))
    is_batched = driver in (None, "gesvdj") and long <= _LARGEST_BATCHED
    require_solver("svd_cuda_gesvdjBatched" if is_batched else "svd_cuda_gesvdj", matrices)
    left, right = dense((0,), dtype), dense((0,), dtype)
    if has_vectors:
        left = by_columns((*batch, rows, rows if is_full else short), dtype)
        right = dense((*batch, columns if is_full else short, columns), dtype)

    # Elements of vectors that the routine writes, though they were not asked for in that form.
    unwanted: Blocks
    if driver == "gesvd":
        unwanted = (short * short * has_vectors,)
    elif is_batched and has_vectors:
        unwanted = (count * long * long * (long > short and not is_full),)
    elif is_batched:
        unwanted = (count * rows * rows, count * columns * columns)
    else:
        together = 0 if has_vectors else count if driver == "gesvda" else 1
        unwanted = (together * rows * short, together * columns * short)
    sizes = (rows, columns, short * has_vectors)
    # Only the batched form of Jacobi's method was measured. The others count as gesvd does.
    routine, at_once = ("gesvdj", count) if is_batched else ("gesvd", 1)
    return solved(
        (left, dense((*batch, short), real_type(dtype)), right),
        [("gesvdj", *sizes)],
        count,
        dtype,
        (4 * count, matrices.nbytes, *(each * dtype.itemsize for each in unwanted)),
        workspace=workspace_bytes(routine, dtype, *sizes, count if driver == "gesvda" else at_once),
    )


@aten_rule("linalg_matrix_exp")
def exponential(call: Call, matrices: TensorMeta) -> Result:
    """A lone matrix of small norm takes a shorter series. The longest is assumed."""
    require_square("linalg.matrix_exp", matrices)
    require_inexact("linalg.matrix_exp", matrices)
    result = Result((dense(matrices.shape, matrices.dtype),), matrices.size, matrices.dtype)
    if matrices.shape[-1] <= 1:
        return result
    # Five powers of the scaled input, and five combinations of them. The result replaces the first.
    scratch = (5 * matrices.nbytes,) * 2 + (matrices.nbytes,) * 2 * (
        batch_count(matrices.shape) == 1
    )
    return result._replace(scratch=scratch, libraries=("cublas",), work=UNKNOWN_WORK)
