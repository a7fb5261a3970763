"""Linear algebra's waits for the host, its lazily conjugated results, and its composites."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.layout import broadcast
from gpufake.rules.aten.linear_systems import lu_library, takes_vectors
from gpufake.rules.aten.matrices import require_inexact, require_matrices, require_square
from gpufake.torch._execution import handler, run, run_named
from gpufake.torch._handlers import _sizes
from gpufake.torch._operators import Operator
from gpufake.torch._state import enter
from gpufake.torch._tensors import known, meta_of

#: MAGMA pivots and factors square matrices up to this order in one kernel, which spares it a wait.
_IN_ONE_KERNEL = 32


def _wait(matrices: Tensor, function: str, times: int = 1, *, is_hidden: bool = False) -> None:
    """For a status that the kernel reads for itself, or, hidden, for a library that waits."""
    context = enter(matrices.get_device())
    for _ in range(times):
        context.runtime.synchronize(context.stream, f"torch.{function}", is_hidden)


def _wait_for_lu(matrices: Tensor, has_pivots: bool = True) -> None:
    is_default = torch.backends.cuda.preferred_linalg_library() == torch._C._LinalgBackend.Default
    if matrices.numel() and is_default and lu_library(tuple(matrices.shape)) == "magma":
        is_small = has_pivots and matrices.size(-2) == matrices.size(-1) <= _IN_ONE_KERNEL
        _wait(matrices, "linalg.lu_factor in MAGMA", 2 if is_small else 3, is_hidden=True)


def _check(status: Tensor, function: str) -> None:
    torch.ops.aten._linalg_check_errors(status, function, is_matrix=not status.ndim)


def _conjugated(like: Tensor) -> Tensor:
    """An `out=` tensor that will hold the conjugates of its values, as some results do."""
    out = like.new_empty(0)
    torch._C._set_conj(out, True)
    return out


@handler(
    "linalg_lu",
    "linalg_lu.out",
    "_linalg_det",
    "_linalg_det.result",
    "_linalg_slogdet",
    "_linalg_slogdet.sign",
)
def with_lu(operator: Operator, matrices: Tensor, **kwargs: Any) -> Any:
    results = run(operator, matrices, **kwargs)
    _wait_for_lu(matrices, kwargs.get("pivot", True))
    return results


@handler("linalg_lu_factor_ex", "linalg_lu_factor_ex.out", "linalg_inv_ex", "linalg_inv_ex.inverse")
def with_checked_lu(
    operator: Operator, matrices: Tensor, check_errors: bool = False, **kwargs: Any
) -> Any:
    results = with_lu(operator, matrices, **kwargs)
    if check_errors and (matrices.numel() or operator.name.startswith("linalg_inv")):
        _check(results[-1], _public_name(operator))
    return results


def _public_name(operator: Operator) -> str:
    return "torch." + operator.name.partition(".")[0].lstrip("_").replace("linalg_", "linalg.")


@handler("_linalg_solve_ex", "_linalg_solve_ex.result")
def solve(
    operator: Operator, matrices: Tensor, sides: Tensor, check_errors: bool = False, **kwargs: Any
) -> Any:
    if operator.form != "out" and matrices.is_complex() and not kwargs.get("left", True):
        integers = {name: matrices.new_empty(0, dtype=torch.int32) for name in ("pivots", "info")}
        outs = {"result": _conjugated(matrices), "LU": matrices.new_empty(0), **integers}
        results = run_named("_linalg_solve_ex.result", matrices, sides, **kwargs, **outs)
    else:
        results = run(operator, matrices, sides, **kwargs)
    _wait_for_lu(matrices)
    if check_errors:
        _check(results[-1], _public_name(operator))
    return results


@handler("linalg_lu_solve")
def lu_solve(operator: Operator, packed: Tensor, *args: Any, **kwargs: Any) -> Any:
    if packed.is_complex() and not kwargs.get("left", True):
        return run_named("linalg_lu_solve.out", packed, *args, **kwargs, out=_conjugated(packed))
    return run(operator, packed, *args, **kwargs)


@handler("linalg_solve_triangular")
def solve_triangular(operator: Operator, triangles: Tensor, sides: Tensor, **kwargs: Any) -> Any:
    """A result that is laid out by rows spares cuBLAS a copy of an adjoint."""
    if triangles.is_conj() and min(triangles.ndim, sides.ndim) > 1 and triangles.mT.is_contiguous():
        batch = broadcast(tuple(triangles.shape[:-2]), tuple(sides.shape[:-2]))
        out = sides.new_empty((*batch, *sides.shape[-2:]))
        return run_named("linalg_solve_triangular.out", triangles, sides, **kwargs, out=out)
    return run(operator, triangles, sides, **kwargs)


@handler(
    "linalg_cholesky_ex", "linalg_cholesky_ex.L", "linalg_ldl_factor_ex", "linalg_ldl_factor_ex.out"
)
def factor_symmetric(
    operator: Operator, matrices: Tensor, check_errors: bool = False, **kwargs: Any
) -> Any:
    results = run(operator, matrices, **kwargs)
    if matrices.numel():
        if kwargs.get("hermitian") and matrices.is_complex():
            _wait(matrices, "linalg.ldl_factor in MAGMA", is_hidden=True)
        if check_errors:
            _check(results[-1], _public_name(operator))
    return results


@handler("cholesky", "cholesky.out", "_linalg_eigh", "_linalg_eigh.eigenvalues")
def with_status(operator: Operator, matrices: Tensor, *args: Any, **kwargs: Any) -> Any:
    results = run(operator, matrices, *args, **kwargs)
    _wait(matrices, _public_name(operator).removeprefix("torch."), bool(matrices.numel()))
    return results


@handler("linalg_ldl_solve", "linalg_ldl_solve.out")
def ldl_solve(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    solution = run(operator, *args, **kwargs)
    _wait(solution, "linalg.ldl_solve", bool(solution.numel()), is_hidden=True)
    return solution


@handler("linalg_lstsq.out")
def least_squares(
    operator: Operator, matrices: Tensor, targets: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """The solution overwrites a copy of the targets, which may have more rows."""
    solution, shape = kwargs["solution"], tuple(targets.shape)
    wide = (*shape, 1) if takes_vectors(tuple(matrices.shape), shape) else shape
    if not solution.numel() and len(wide) == matrices.ndim >= 2:
        batch = broadcast(tuple(matrices.shape[:-2]), wide[:-2])
        solution.resize_(math.prod(batch) * max(matrices.shape[-2:]) * wide[-1]).resize_(0)
    results = run(operator, matrices, targets, *args, **kwargs)
    _wait(matrices, "linalg.lstsq")
    return results


@handler("linalg_eig", "linalg_eig.out", "_linalg_eigvals", "linalg_eigvals.out")
def eigenvalues(operator: Operator, matrices: Tensor, **kwargs: Any) -> Any:
    if operator.name.partition(".")[0] == "linalg_eig":
        _sizes.wait_for_summary("linalg.eig", matrices)
        if (values := known(matrices)) is not None and not values.isfinite().all():
            raise RuntimeError("torch.linalg.eig: input tensor should not contain infs or NaNs.")
    results = run(operator, matrices, **kwargs)
    # Beside the status, it asks whether all the eigenvalues of real matrices are real.
    _wait(matrices, "linalg.eig", 1 if matrices.is_complex() else 2)
    return results


@handler("_linalg_svd", "_linalg_svd.U")
def singular_values(operator: Operator, matrices: Tensor, *args: Any, **kwargs: Any) -> Any:
    has_vectors = operator.bind((matrices, *args), kwargs)["compute_uv"]
    if operator.form != "out" and matrices.is_complex() and has_vectors:
        values = matrices.new_empty(0, dtype=matrices.dtype.to_real())
        outs = {"U": matrices.new_empty(0), "S": values, "Vh": _conjugated(matrices)}
        results = run_named("_linalg_svd.U", matrices, *args, **kwargs, **outs)
    else:
        results = run(operator, matrices, *args, **kwargs)
    if matrices.numel():
        # The iterative drivers look for matrices that did not converge, before the usual check.
        _wait(matrices, "linalg.svd", 1 if kwargs.get("driver") == "gesvd" else 2)
    return results


@handler("linalg_matrix_exp")
def exponential(operator: Operator, matrices: Tensor) -> Any:
    """The host counts the squarings. For a lone matrix it also chooses the series."""
    result = run(operator, matrices)
    if matrices.numel() and matrices.size(-1) > 1:
        _wait(matrices, "linalg.matrix_exp", 5 if math.prod(matrices.shape[:-2]) == 1 else 3)
    return result


def _hermitian_part(matrices: Tensor) -> Tensor:
    return (matrices + matrices.mH) * 0.5


@handler("linalg_matrix_sqrth")
def square_root(operator: Operator, matrices: Tensor) -> Tensor:
    require_square("linalg.matrix_sqrth", meta_of(matrices))
    require_inexact("linalg.matrix_sqrth", meta_of(matrices), takes_halves=False)
    values, vectors = torch.linalg.eigh(matrices)
    roots = values.clamp_min(0).sqrt()
    return _hermitian_part((vectors * roots.unsqueeze(-2)) @ vectors.mH)


@handler("linalg_polar", "linalg_polar.out")
def polar(operator: Operator, matrices: Tensor, **outs: Tensor) -> tuple[Tensor, Tensor]:
    require_matrices("linalg.polar", meta_of(matrices))
    require_inexact("linalg.polar", meta_of(matrices))
    *batch, rows, columns = matrices.shape
    if rows < columns:
        raise RuntimeError(
            "linalg.polar: input must have at least as many rows as columns, "
            f"but got {rows} by {columns} matrices"
        )
    shapes = {"U": matrices.shape, "H": (*batch, columns, columns)}
    outs = outs or {name: matrices.new_empty(shape) for name, shape in shapes.items()}
    left, values, right = torch.linalg.svd(matrices, full_matrices=False)
    positive = _hermitian_part(right.mH @ (values.unsqueeze(-1) * right))
    return _sizes.deliver(left @ right, outs["U"]), _sizes.deliver(positive, outs["H"])
