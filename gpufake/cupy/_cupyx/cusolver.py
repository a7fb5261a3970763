"""`cupyx.cusolver`: the routines of cuSOLVER that `cupy.linalg` does not offer."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from gpufake.cupy import cuda
from gpufake.cupy._core import ndarray
from gpufake.cupy._cupyx.lapack import check_system, require_floats
from gpufake.cupy._cupyx.scipy.sparse import issparse
from gpufake.cupy._cupyx.scipy.sparse._launching import run, wait_for_size
from gpufake.cupy._routines import creation
from gpufake.cupy._wheel.host import discard, scipy_function
from gpufake.cupy.linalg import _library as library
from gpufake.cupy.linalg import _on_host as on_host
from gpufake.cupy.linalg._arguments import real_type
from gpufake.cupy.linalg._eigen import diagonalize
from gpufake.cupy.linalg._library import flipped
from gpufake.cupy.linalg._singular import JACOBI_LIMIT, by_rotations
from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.values import Compute, HostArray, UndefinedValueError
from gpufake.symbolic.sizes import assume_or_false, expect, expect_same, sym_min

_EVERYWHERE = "csrlsvqr geev gesvda gesvdj gesvdjBatched potrfBatched potrsBatched syevj"
_SINCE_VOLTA = ("gels", "gesv")


def check_availability(name: str) -> bool:
    if name in _SINCE_VOLTA:
        return int(cuda.Device().compute_capability) >= 70
    if name not in _EVERYWHERE.split():
        raise ValueError(f"No available version information specified for {name}")
    return True


def _require_elements(routine: str, *arrays: Any) -> None:
    """CuPy hands bare addresses on, so what follows from these is up to cuSOLVER."""
    if not all(isinstance(each, ndarray) and not each._layout.is_empty for each in arrays):
        raise UnsupportedError(f"cupyx.cusolver.{routine} of an empty array, or one on the host")


def gesvdj(
    a: Any, full_matrices: Any = True, compute_uv: Any = True, overwrite_a: Any = False
) -> Any:
    """Gives V, where `cupy.linalg.svd` gives its adjoint."""
    if a.ndim not in (2, 3):
        raise AssertionError(f"gesvdj takes a matrix or a stack of them, not the shape {a.shape}")
    require_floats(a, TypeError)
    _require_elements("gesvdj", a)
    m, n = a.shape[-2:]
    if a.ndim == 3 and not expect((m <= JACOBI_LIMIT) & (n <= JACOBI_LIMIT)):
        name = f"cupyx.cusolver.gesvdj of a stack of matrices larger than {JACOBI_LIMIT}"
        raise UnsupportedError(name, "cuSOLVER documents that limit; use cupy.linalg.svd")
    columns = flipped(flipped(a).astype(a.dtype, "C", copy=not overwrite_a))
    decompose = by_rotations if a.ndim == 3 else _rotate_matrix
    result = decompose(columns, full_matrices, compute_uv)
    if columns._storage is a._storage:
        discard(columns, "gesvdj has overwritten the matrix")
    return result


def _rotate_matrix(a: ndarray, is_full: Any, wants_vectors: Any) -> Any:
    k = sym_min(*a.shape)
    s = ndarray(k, real_type(a.dtype))
    is_full = is_full and wants_vectors
    u, v = (ndarray((size, size if is_full else k), a.dtype, order="F") for size in a.shape)
    _held = library.workspace("gesvd", a)  # That of gesvdj is known only for stacks.
    info = library.statuses()
    _decompose("gesvdj", "u", a, info, s, *((u, v) if wants_vectors else ()))
    library.check_status("gesvdj", info)
    return (u, s, v) if wants_vectors else s


def _decompose(
    routine: str, mode: str, a: ndarray, info: ndarray, s: ndarray, *vectors: ndarray
) -> None:
    compute, k = (on_host.gesvdj, s.shape[-1]) if vectors else (on_host.gesvd, 0)
    library.run(routine, compute, mode + "ww" + "w" * len(vectors), a, info, s, *vectors, k=k)


def gesvda(a: Any, compute_uv: Any = True) -> Any:
    """The thin decomposition of tall matrices. It is exact here, and approximate on a GPU."""
    if a.ndim < 2 or not expect(a.shape[-2] >= a.shape[-1]):
        raise AssertionError(f"gesvda takes matrices that are not wide, not the shape {a.shape}")
    require_floats(a, TypeError)
    _require_elements("gesvda", a)
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    count = prod(batch)
    stack = flipped(creation.ascontiguousarray(flipped(library.as_stack(a))))
    s = ndarray((count, n), real_type(a.dtype))
    u, v = (flipped(ndarray((count, n, size), a.dtype)) for size in (m, n))
    _held = library.workspace("gesvda", stack, count=count)
    _decompose("gesvda", "r", stack, library.statuses(count), s, *((u, v) if compute_uv else ()))
    s = s.reshape(*batch, n)
    return (u.reshape(*batch, m, n), s, v.reshape(*batch, n, n)) if compute_uv else s


def syevj(a: Any, UPLO: Any = "L", with_eigen_vector: Any = True) -> Any:
    if UPLO not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    if a.ndim < 2:
        raise AssertionError(f"syevj takes a matrix or a stack of them, not the shape {a.shape}")
    _require_elements("syevj", a)
    if not expect(a.shape[-2] == a.shape[-1]):
        raise UnsupportedError("cupyx.cusolver.syevj of a matrix that is not square")
    w, v = diagonalize(a, UPLO, bool(with_eigen_vector), "syevj")
    return (w, v) if with_eigen_vector else w


def _check_refinable(routine: str, a: Any, b: Any) -> None:
    if not check_availability(routine):
        raise RuntimeError(f"{routine} is not available.")
    check_system(a, b, ValueError, is_square=routine == "gesv")
    if not expect(a.shape[0] >= a.shape[1]):
        raise ValueError("m must be equal to or greater than n.")
    require_floats(a, ValueError if a.dtype == np.float16 else TypeError)
    _require_elements(routine, a, b)


def _refine(routine: str, compute: Compute, a: ndarray, b: ndarray, x: ndarray) -> None:
    """The solvers that refine their answer report how many rounds it took, so the host waits."""
    info, k = library.statuses(), b.shape[1]
    _held = library.workspace(routine, a, k)
    library.run(routine, compute, "uuww", a, b, x, info, k=k)
    context = current()
    message = f"{routine} is taken to converge, in the time of a direct solve in full precision"
    context.runtime.note("estimate", "note", message)
    context.runtime.synchronize(context.stream, routine)


def _solve(a: HostArray, b: HostArray, x: HostArray, info: HostArray) -> None:
    x[...] = b
    on_host.gesv(a, x, info)


def gesv(a: Any, b: Any) -> ndarray:
    _check_refinable("gesv", a, b)
    a, b = a.copy("F"), b.copy("F")
    x: ndarray = creation.empty_like(b)
    _pivots = ndarray(a.shape[0], np.int32)
    _refine("gesv", _solve, a, library.as_columns(b), library.as_columns(x))
    return x


def gels(a: Any, b: Any) -> ndarray:
    _check_refinable("gels", a, b)
    m, n = a.shape
    a, given = a.copy("F"), library.as_columns(b)
    # CuPy gives a tall system at least two right-hand sides.
    is_doubled = assume_or_false((m > n) & (given.shape[1] == 1))
    if is_doubled:
        columns = ndarray((m, 2), a.dtype, order="F")
        columns[...] = given
    else:
        columns = given.copy("F")
    x: ndarray = ndarray(columns.shape, a.dtype, order="F")[:n]
    _refine("gels", on_host.gels, a, columns, x)
    x = x[:, :1] if is_doubled else x
    return x.reshape(n) if b.ndim == 1 else x


def csrlsvqr(A: Any, b: Any, tol: float = 0, reorder: int = 1) -> ndarray:
    """Its own workspace is not known. A singular matrix gives unknown values, and no warning."""
    if not (issparse(A) and A.format == "csr" and isinstance(b, ndarray)):
        raise ValueError("csrlsvqr takes a CSR matrix and a cupy.ndarray")
    if A.indices.dtype != "int32":
        raise UnsupportedError("csrlsvqr with int64 indices", "CuPy misreads them")
    if b.ndim != 1 or not expect_same(A.shape, b.shape * 2):
        raise ValueError(f"invalid shapes {A.shape} and {b.shape} for a square system")
    if A.dtype != b.dtype:
        raise TypeError(f"dtype mismatch: {A.dtype} and {b.dtype}")
    if A.dtype.char not in "fdFD":
        raise TypeError(f"Invalid dtype (actual: {A.dtype})")
    form, x = A._form(), ndarray(b.shape, A.dtype)

    def solve(indptr: HostArray, indices: HostArray, data: HostArray, right: HostArray) -> Any:
        matrix = form.to_scipy(indptr, indices, data).tocsc()
        try:
            return [scipy_function("sparse.linalg.splu")(matrix).solve(right)]
        except RuntimeError:
            raise UndefinedValueError("the matrix given to spsolve is singular") from None

    current().runtime.note(
        "estimate", "note", "the workspace and time of cuSOLVER's sparse QR solver are not counted"
    )
    run("csrlsvqr", (*A._indices, A.data, b), [x], solve)
    wait_for_size("spsolve")
    return x
