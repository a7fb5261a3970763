"""Calls into cuSOLVER and cuBLAS: the launch, its workspace, and the check of its status.

Operands are views that show each matrix the way the routine understands it.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import gpufake.rules.cupy.linalg  # noqa: F401
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.checking import checked
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._routines import creation
from gpufake.cupy.linalg._on_host import copy_lower
from gpufake.errors import UnsupportedError
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.gpu import label
from gpufake.machine.roles import Role
from gpufake.machine.runtime import current
from gpufake.machine.values import Compute, HostArray, known_values
from gpufake.rules.solvers import workspace_bytes
from gpufake.sites import call_site
from gpufake.symbolic.sizes import Shape, Size, expect


def run(routine: str, compute: Compute | None, modes: str, *operands: ndarray, k: Size = 0) -> None:
    """The first operand is the matrices. The rule explains `modes` and `k`."""
    plan = infer("cupy.linalg.routine", routine, modes, k, *(each._layout for each in operands))
    launch(plan, operands, ndarray, compute)


def workspace(routine: str, matrices: ndarray, k: Size = 0, count: Size = 1) -> ndarray | None:
    """An array, not part of the launch, because CuPy holds it for longer than that."""
    runtime = current().runtime
    if not runtime.models_workspaces:
        return None
    message = f"the memory figures include an estimate of the workspace of {routine}"
    runtime.note("estimate", "note", message, call_site())
    m, n = matrices.shape[-2:]
    nbytes = workspace_bytes(routine, matrices._layout.dtype, m, n, k, count)
    current().gpu.count_workspace(nbytes)
    block = ndarray(nbytes, np.int8)
    label(block._storage, Role.WORKSPACE)
    return block


def statuses(shape: Any = 1) -> ndarray:
    return ndarray(shape, np.int32)


def check_status(routine: str, info: ndarray) -> None:
    """CuPy looks, and so waits, only under `cupyx.errstate(linalg="raise")`."""
    from gpufake.cupy._cupyx._ufunc_config import get_config_linalg

    if get_config_linalg() == "raise" and checked((info != 0).any(), f"the status of {routine}"):
        raise LinAlgError(f"Error reported by {routine}. devInfo = {known_values(info)}.")


def addresses(count: Size) -> ndarray:
    """The table through which a batched routine finds its matrices."""
    return creation.arange(count, dtype=np.uintp)


def require_right_sides(count: Size) -> None:
    """CuPy steps through a stack's addresses by the size of one matrix, even if that is zero."""
    if not expect(count != 0):
        raise ZeroDivisionError("CuPy cannot solve a stack of systems with no right-hand sides")


def flipped(matrices: ndarray) -> ndarray:
    return matrices.swapaxes(-2, -1)


def as_stack(matrices: ndarray) -> ndarray:
    """With exactly one batch axis."""
    return matrices.reshape(prod(matrices.shape[:-2]), *matrices.shape[-2:])


def as_columns(b: ndarray) -> ndarray:
    return b[:, None] if b.ndim == 1 else b


def require_vector_or_matrix(b: ndarray, function: str) -> None:
    if b.ndim > 2:
        raise UnsupportedError(f"{function} with more than two axes in b", "CuPy solves only part")


def set_diagonals(zeros: ndarray, positions: ndarray) -> ndarray:
    zeros[..., positions, positions] = 1
    return zeros


def identities(batch: Shape, n: Size, dtype: Any) -> ndarray:
    positions = creation.arange(n)
    return set_diagonals(creation.zeros((*batch, n, n), dtype), positions)


def identities_like(matrices: ndarray) -> ndarray:
    positions = creation.arange(matrices.shape[-1])
    return set_diagonals(creation.zeros_like(matrices), positions)


def _keep_upper_on_host(x: HostArray, out: HostArray) -> None:
    out[...] = x  # Free where they are one array, as they are here.
    copy_lower(np.broadcast_to(np.zeros((), out.dtype), out.shape), out, diagonal=-1)


_keep_upper = builtin_kernel("cupy_triu_kernel", "T x", "T y", _keep_upper_on_host)


def clear_below_diagonal(matrices: ndarray) -> ndarray:
    _keep_upper(matrices, matrices)
    return matrices
