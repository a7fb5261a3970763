"""Square systems: the LU, Cholesky and LDL factors, what is solved with them, and determinants."""

from __future__ import annotations

from math import prod

from gpufake.meta.dtypes import INT32, INT64, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, contiguous_copies, dense
from gpufake.rules.aten.checks import require, require_on_device
from gpufake.rules.aten.indexing import scatter
from gpufake.rules.aten.layout import broadcast
from gpufake.rules.aten.matrices import (
    POINTER_BYTES,
    Blocks,
    batch_count,
    broadcast_copy,
    by_columns,
    column_copy,
    is_by_columns,
    largest,
    require_alike,
    require_inexact,
    require_matrices,
    require_solver,
    require_square,
    solved,
)
from gpufake.rules.aten.promotion import real_type
from gpufake.rules.solvers import Stage, workspace_bytes
from gpufake.symbolic.sizes import Shape, Size

_INDEX_BYTES = INT64.itemsize


def lu_library(shape: Shape) -> str:
    """Which library factors such matrices, unless the program prefers one."""
    count, (rows, columns) = batch_count(shape), shape[-2:]
    if rows != columns:
        return "magma"
    if count == 1:
        return "cusolver"
    return "cublas" if rows <= 16 or (rows <= 128 and count <= 16) else "magma"


def takes_vectors(matrices: Shape, sides: Shape) -> bool:
    return len(sides) == 1 or sides == matrices[:-1]


def _factors(matrices: TensorMeta) -> tuple[TensorMeta, TensorMeta, TensorMeta]:
    """The packed factors, the pivots, and a status for each matrix."""
    *batch, rows, columns = matrices.shape
    pivots = dense((*batch, min(rows, columns)), INT32)
    return by_columns(matrices.shape, matrices.dtype), pivots, dense(tuple(batch), INT32)


def _factored(
    outputs: tuple[TensorMeta, ...], matrices: TensorMeta, held: Blocks = (), later: Blocks = ()
) -> Result:
    """An LU factorisation. `held` lasts throughout, and `later` follows it."""
    library, count = lu_library(matrices.shape), batch_count(matrices.shape)
    require_solver(f"lu_factor_{library}", matrices)
    rows, columns = matrices.shape[-2:]
    stage = ("getrf", rows, columns, min(rows, columns))
    pointers = (count * POINTER_BYTES,) if library == "cublas" else ()
    return solved(
        outputs,
        [stage],
        count,
        matrices.dtype,
        held + largest(pointers, later),
        workspace=_workspace(stage, matrices.dtype) if library == "cusolver" else 0,
        uses_cublas=library != "cusolver",
    )


def _workspace(stage: Stage, dtype: DType) -> Size:
    return workspace_bytes(stage[0], dtype, *stage[1:], 1)


@aten_rule("linalg_lu_factor_ex")
def lu_factor(call: Call, matrices: TensorMeta, pivot: bool, check_errors: bool) -> Result:
    require_matrices("torch.lu_factor", matrices)
    return _factored(_factors(matrices), matrices)


def _unpacked(packed: TensorMeta, has_data: bool, has_pivots: bool) -> tuple[TensorMeta, ...]:
    *batch, rows, columns = packed.shape
    short = min(rows, columns)
    wanted = ((rows, rows, has_pivots), (rows, short, has_data), (short, columns, has_data))
    return tuple(
        dense((*batch, m, n) if is_made else (0,), packed.dtype) for m, n, is_made in wanted
    )


def _permutations(shape: Shape) -> Blocks:
    return (prod(shape[:-1]) * _INDEX_BYTES,)


@aten_rule("linalg_lu")
def lu(call: Call, matrices: TensorMeta, pivot: bool) -> Result:
    require_matrices("linalg.lu", matrices)
    packed, pivots, status = _factors(matrices)
    # The results are laid out by rows, so the factors cannot be made in place in one of them.
    scratch = largest((packed.nbytes,), _permutations(matrices.shape) * pivot)
    outputs = _unpacked(matrices, True, pivot)
    return _factored(outputs, matrices, (pivots.nbytes, status.nbytes, *scratch))


@aten_rule("lu_unpack")
def lu_unpack(
    call: Call, packed: TensorMeta, pivots: TensorMeta, has_data: bool, has_pivots: bool
) -> Result:
    require_matrices("torch.lu_unpack", packed, "LU_data")
    if has_pivots:
        _require_pivots("torch.lu_unpack", pivots, _factors(packed)[1].shape)
    outputs = _unpacked(packed, has_data, has_pivots)
    scratch = _permutations(packed.shape) * has_pivots
    return Result(outputs, sum(meta.size for meta in outputs), packed.dtype, scratch=scratch)


def _require_pivots(function: str, pivots: TensorMeta, shape: Shape) -> None:
    require_on_device(pivots)
    require(
        pivots.dtype is INT32, f"{function}: pivots should be a Tensor of scalar type torch.int32"
    )
    require(
        pivots.shape == shape,
        f"{function}: Expected pivots of shape {list(shape)}, but got {list(pivots.shape)} instead",
    )


@aten_rule("_linalg_det", "_linalg_slogdet")
def determinant(call: Call, matrices: TensorMeta) -> Result:
    function, dtype = call.name.replace("_linalg_", "linalg."), matrices.dtype
    is_logarithm = function == "linalg.slogdet"
    require_square(function, matrices)
    require_inexact(function, matrices, takes_halves=not is_logarithm)
    packed, pivots, status = _factors(matrices)
    number, diagonals = dense(status.shape, dtype), pivots.size * dtype.itemsize
    # The sign comes from a count of the rows that moved.
    signs = status.size * _INDEX_BYTES
    counting = (pivots.size, signs, pivots.size * _INDEX_BYTES)
    if not is_logarithm:
        later: Blocks = (number.nbytes, *counting)
        return _factored((number, packed, pivots), matrices, (status.nbytes,), later)
    magnitudes = (diagonals, diagonals // 2) if dtype.kind == "c" else ()
    later = largest(counting, (signs, diagonals, number.nbytes), magnitudes)
    outputs = (number, dense(status.shape, real_type(dtype)), packed, pivots)
    return _factored(outputs, matrices, (status.nbytes,), later)


def _solution_shape(function: str, matrices: TensorMeta, sides: Shape, is_left: bool) -> Shape:
    require_square(function, matrices)
    require(len(sides) >= 2, f"{function}: The input tensor B must have at least 2 dimensions.")
    order = matrices.shape[-1]
    require(
        sides[-2 if is_left else -1] == order,
        f"{function}: Incompatible shapes of A and B for the equation "
        f"{'AX = B' if is_left else 'XA = B'} ({order}x{order} and {sides[-2]}x{sides[-1]})",
    )
    return (*broadcast(matrices.shape[:-2], sides[:-2]), *sides[-2:])


def _lu_solver(count: Size, order: Size, sides: Size, is_adjoint: bool) -> str:
    """cuSOLVER on each matrix, cuBLAS on the batch, or a permutation and two triangular solves."""
    if order == sides:
        return "cublas" if order <= 16 else "triangular"
    if order <= 8:
        return "cublas"
    if order <= 64:
        if count <= 2 and (sides <= 64 or is_adjoint):
            return "cusolver"
        return "cublas" if sides <= 8 else "triangular"
    if order <= 128 and sides <= 2:
        return "cusolver" if count <= 2 else "cublas"
    return "triangular"


def _permuting(call: Call, solution: TensorMeta, is_in_place: bool) -> Blocks:
    """A copy of the sides, and what scattering their rows takes in deterministic mode."""
    target = solution if is_in_place else dense(solution.shape, solution.dtype)
    if solution.ndim == 2:  # Whole rows are moved, with one index for each.
        copies = contiguous_copies(target, solution) if call.avoids_atomics else ()
        return (solution.nbytes, *copies)
    scattering = call._replace(name="scatter.src", form="in-place" if is_in_place else "functional")
    index = dense(solution.shape, INT64)
    return (solution.nbytes, *scatter(scattering, target, -2, index, solution).scratch)


def _substitution(
    call: Call, packed: TensorMeta, solution: Shape, is_left: bool, is_adjoint: bool
) -> tuple[Stage, Blocks, bool]:
    """The work of solving with LU factors, its temporaries, and whether cuBLAS takes part."""
    count, order, sides = batch_count(solution), packed.shape[-1], solution[-1 if is_left else -2]
    stage = ("getrs", order, order, sides)
    is_adjoint ^= not is_left  # XA = B is solved as its adjoint.
    solver = _lu_solver(count, order, sides, is_adjoint)
    if solver == "cusolver" or not prod(solution):
        return stage, (), False
    scratch = broadcast_copy(packed, count)
    scratch += (count * order * INT32.itemsize,) * len(scratch)
    pointers = (count * POINTER_BYTES,) * 2
    if solver == "cublas":
        return stage, scratch + pointers, True
    permutation = count * order * _INDEX_BYTES
    permuting = _permuting(
        call, by_columns((*solution[:-2], order, sides), packed.dtype), is_adjoint
    )
    if is_adjoint:
        return stage, (*scratch, permutation, *permuting), True
    return stage, (*scratch, permutation, permutation, *permuting, *pointers), True


@aten_rule("linalg_lu_solve")
def lu_solve(
    call: Call,
    packed: TensorMeta,
    pivots: TensorMeta,
    sides: TensorMeta,
    is_left: bool,
    is_adjoint: bool,
) -> Result:
    require_alike("linalg.lu_solve", LU=packed, B=sides)
    require_inexact("linalg.lu_solve", packed)
    shape = _solution_shape("linalg.lu_solve", packed, sides.shape, is_left)
    _require_pivots("linalg.lu_solve", pivots, packed.shape[:-1])
    solution = (by_columns if is_left else dense)(shape, packed.dtype)
    require_solver("lu_solve_cuda", solution)
    stage, scratch, uses_cublas = _substitution(call, packed, shape, is_left, is_adjoint)
    scratch = column_copy(packed) + contiguous_copies(pivots) + scratch
    count = batch_count(shape)
    return solved((solution,), [stage], count, packed.dtype, scratch, uses_cublas=uses_cublas)


def _factored_and_solved(
    call: Call,
    outputs: tuple[TensorMeta, ...],
    matrices: TensorMeta,
    shape: Shape,
    is_left: bool,
    held: Blocks,
) -> Result:
    stage, later, uses_cublas = _substitution(call, matrices, shape, is_left, False)
    result = _factored(outputs, matrices, held, later)
    # Matrices that are broadcast are factored once, so their sides count as those of one system.
    count = batch_count(matrices.shape)
    _, order, _, sides = stage
    whole = ("gesv", order, order, sides * batch_count(shape) // max(count, 1))
    uses_cublas = uses_cublas or bool(result.libraries)
    both = solved(outputs, [whole], count, matrices.dtype, result.scratch, uses_cublas=uses_cublas)
    return both._replace(workspace=result.workspace)


@aten_rule("_linalg_solve_ex")
def solve(
    call: Call, matrices: TensorMeta, sides: TensorMeta, is_left: bool, check_errors: bool
) -> Result:
    require_alike("linalg.solve", A=matrices, B=sides)
    require_inexact("linalg.solve", matrices)
    are_vectors = takes_vectors(matrices.shape, sides.shape)
    wide = (*sides.shape, 1) if are_vectors else sides.shape
    shape = _solution_shape("linalg.solve", matrices, wide, is_left)
    require(
        is_left or not are_vectors,
        "linalg.solve: Vector broadcasting of the left hand side is not supported for left=False. "
        "In this case linalg.solve is equivalent to B / A.squeeze(-1)",
    )
    solution = (by_columns if is_left else dense)(shape[:-1] if are_vectors else shape, sides.dtype)
    # A batch of vectors is laid out as one matrix would be, which the solver cannot write to.
    held = (solution.nbytes,) * are_vectors
    return _factored_and_solved(
        call, (solution, *_factors(matrices)), matrices, shape, is_left, held
    )


@aten_rule("linalg_inv_ex")
def inverse(call: Call, matrices: TensorMeta, check_errors: bool) -> Result:
    require_square("linalg.inv", matrices)
    require_inexact("linalg.inv", matrices, takes_halves=False)
    packed, pivots, status = _factors(matrices)
    held = (packed.nbytes, pivots.nbytes)
    return _factored_and_solved(call, (packed, status), matrices, matrices.shape, True, held)


def _triangle_copy(triangles: TensorMeta, count: Size) -> Blocks:
    """cuBLAS takes matrices by rows too, as their transposes."""
    is_usable = triangles.c_contiguous or is_by_columns(triangles)
    return broadcast_copy(triangles, count) or (triangles.nbytes,) * (not is_usable)


def _triangular(
    outputs: tuple[TensorMeta, ...], routine: str, order: Size, scratch: Blocks
) -> Result:
    """The first output is the solution."""
    solution = outputs[0]
    require_solver("triangular_solve_cuda", solution)
    count = batch_count(solution.shape)
    stage = (routine, order, order, solution.size // max(count * order, 1))
    pointers = (count * POINTER_BYTES,) * 2 if count > 8 else ()
    return solved(outputs, [stage], count, solution.dtype, scratch + pointers, uses_cublas=True)


@aten_rule("linalg_solve_triangular")
def solve_triangular(
    call: Call, triangles: TensorMeta, sides: TensorMeta, upper: bool, is_left: bool, is_unit: bool
) -> Result:
    require_alike("linalg.solve_triangular", A=triangles, B=sides)
    shape = _solution_shape("linalg.solve_triangular", triangles, sides.shape, is_left)
    scratch = _triangle_copy(triangles, batch_count(shape))
    result = _triangular((by_columns(shape, sides.dtype),), "trsm", triangles.shape[-1], scratch)
    return result._replace(needs_layout=False)


@aten_rule("triangular_solve")
def solve_with_copied_triangles(
    call: Call, sides: TensorMeta, triangles: TensorMeta, *options: bool
) -> Result:
    require_alike("triangular_solve", b=sides, A=triangles)
    shape = _solution_shape("triangular_solve", triangles, sides.shape, True)
    copies = by_columns((*shape[:-2], *triangles.shape[-2:]), sides.dtype)
    return _triangular((by_columns(shape, sides.dtype), copies), "trsm", shape[-2], ())


@aten_rule("linalg_cholesky_ex", "cholesky")
def cholesky(call: Call, matrices: TensorMeta, *options: bool) -> Result:
    require_square("linalg.cholesky", matrices)
    require_inexact("linalg.cholesky", matrices)
    require_solver("cholesky_cusolver", matrices)
    factor, _, status = _factors(matrices)
    count, order = status.size, matrices.shape[-1]
    stage = ("potrf", order, order, order)
    if call.name == "cholesky" and matrices.is_empty:
        return Result((dense(matrices.shape, matrices.dtype),))
    return solved(
        (factor,) if call.name == "cholesky" else (factor, status),
        [stage],
        count,
        matrices.dtype,
        (count * POINTER_BYTES,) * (count > 1),
        workspace=_workspace(stage, matrices.dtype) if count == 1 else 0,
    )


def _with_cholesky_factors(solution: TensorMeta, factors: TensorMeta, held: Blocks) -> Result:
    order = factors.shape[-1]
    if batch_count(solution.shape) == 1:
        require_solver("cholesky_cuda_potrs", solution)
        stage = ("potrs", order, order, solution.shape[-1])
        return solved((solution,), [stage], 1, solution.dtype, (*held, factors.nbytes))
    # One of the two solves is with the adjoint, which cuBLAS takes only of matrices by columns.
    copy = column_copy(factors) if factors.dtype.kind == "c" else ()
    copy = _triangle_copy(factors, batch_count(solution.shape)) or copy
    return _triangular((solution,), "potrs", order, held + copy)


@aten_rule("_cholesky_solve_helper")
def cholesky_solve(call: Call, sides: TensorMeta, factors: TensorMeta, upper: bool) -> Result:
    require_alike("cholesky_solve", b=sides, A=factors)
    shape = _solution_shape("cholesky_solve", factors, sides.shape, True)
    return _with_cholesky_factors(by_columns(shape, sides.dtype), factors, ())


@aten_rule("cholesky_inverse")
def cholesky_inverse(call: Call, factors: TensorMeta, upper: bool) -> Result:
    require_square("cholesky_inverse", factors)
    result = by_columns(factors.shape, factors.dtype)
    return _with_cholesky_factors(result, result, (result.nbytes,))._replace(casts_result=True)


@aten_rule("linalg_ldl_factor_ex")
def ldl_factor(call: Call, matrices: TensorMeta, is_hermitian: bool, check_errors: bool) -> Result:
    require_square("torch.linalg.ldl_factor_ex", matrices)
    require_inexact("torch.linalg.ldl_factor_ex", matrices)
    require_solver("ldl_factor_looped_cusolver", matrices)
    order = matrices.shape[-1]
    stage, count = ("getrf", order, order, order), batch_count(matrices.shape)
    workspace = _workspace(stage, matrices.dtype)
    return solved(_factors(matrices), [stage], count, matrices.dtype, workspace=workspace)


@aten_rule("linalg_ldl_solve")
def ldl_solve(
    call: Call, packed: TensorMeta, pivots: TensorMeta, sides: TensorMeta, is_hermitian: bool
) -> Result:
    function = "torch.linalg.ldl_solve"
    require_alike(function, LD=packed, B=sides)
    require_inexact(function, packed)
    shape = _solution_shape(function, packed, sides.shape, True)
    require_on_device(pivots)
    require(
        pivots.shape == packed.shape[:-1],
        f"{function}: Expected LD.shape[:-1] and pivots.shape to be the same, "
        f"but got pivots with shape {list(pivots.shape)} instead",
    )
    require(pivots.dtype.kind in "iu", f"{function}: Expected pivots to be integers.")
    solution = by_columns(shape, sides.dtype)
    require(
        solution.is_empty or not (is_hermitian and packed.dtype.kind == "c"),
        f"{function}: complex tensors with hermitian=True flag are not supported on CUDA.",
    )
    require_solver("ldl_solve_looped_cusolver", solution)
    widened = (pivots.size * _INDEX_BYTES,) * (pivots.dtype is not INT64)
    scratch = column_copy(packed) + contiguous_copies(pivots) + widened
    stage = ("getrs", shape[-2], shape[-2], shape[-1])
    return solved((solution,), [stage], batch_count(shape), sides.dtype, scratch)
