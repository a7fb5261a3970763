"""`cupyx.cusolver`: which of cuSOLVER's routines there are, and its sparse solver."""

from __future__ import annotations

from typing import Any

from gpufake.cupy import cuda
from gpufake.cupy._core import ndarray
from gpufake.cupy._cupyx.scipy.sparse import issparse
from gpufake.cupy._cupyx.scipy.sparse._launching import run, wait_for_size
from gpufake.cupy._wheel.host import scipy_function
from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.symbolic.sizes import expect_same

_EVERYWHERE = "csrlsvqr geev gesvda gesvdj gesvdjBatched potrfBatched potrsBatched syevj"
_SINCE_VOLTA = ("gels", "gesv")


def check_availability(name: str) -> bool:
    if name in _SINCE_VOLTA:
        return int(cuda.Device().compute_capability) >= 70
    if name not in _EVERYWHERE.split():
        raise ValueError(f"No available version information specified for {name}")
    return True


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
