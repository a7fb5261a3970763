"""The work of cuSOLVER's dense routines, and estimates of their workspaces.

A routine works on matrices of `m` by `n`. `k` counts right-hand sides, or the vectors that a
decomposition is asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from gpufake.meta.dtypes import DType
from gpufake.rules.plan import Effort, Work
from gpufake.symbolic.sizes import Size, assume_or_false, ceil_div, estimate, sym_max, sym_min

#: A routine's name, and its `m`, `n` and `k`.
Stage: TypeAlias = tuple[str, Size, Size, Size]
#: Up to this order a matrix is solved within one block, so a batch of any routine runs at once.
_IN_ONE_BLOCK = 32
_PANEL = 128
_Formula: TypeAlias = Callable[[Size, Size, Size], Size]


def _elimination(m: int, n: int, k: int) -> int:
    short = min(m, n)
    return m * n * short - short * short * short // 3


def _singular_values(m: int, n: int, k: int) -> int:
    short = min(m, n)
    return 4 * _elimination(m, n, k) + k * (4 * m * n + 8 * short * short)


def _symmetric_eigenvalues(m: int, n: int, k: int) -> int:
    return 4 * n * n * n // 3 + 3 * n * n * k


class _Routine(NamedTuple):
    #: The textbook count for one real matrix. Those of iterative routines are typical, not exact.
    flops: Callable[[int, int, int], int]
    #: The waits for the whole device at each column, such as for a pivot or a norm. Assumed.
    waits: float
    #: How often each column reads what is left of the matrix, in products with a vector.
    rereads: float = 0
    has_batches: bool = False


ROUTINES = {
    "getrf": _Routine(_elimination, 2, has_batches=True),
    "getrs": _Routine(lambda m, n, k: 2 * n * n * k, 0.25, has_batches=True),
    "gesv": _Routine(lambda m, n, k: _elimination(m, n, k) + 2 * n * n * k, 2.25, has_batches=True),
    "potrf": _Routine(lambda m, n, k: n * n * n // 3, 0.5, has_batches=True),
    "potrs": _Routine(lambda m, n, k: 2 * n * n * k, 0.25, has_batches=True),
    "trsm": _Routine(lambda m, n, k: n * n * k, 0.125, has_batches=True),
    "geqrf": _Routine(lambda m, n, k: 2 * _elimination(m, n, k), 3),
    "orgqr": _Routine(lambda m, n, k: 2 * _elimination(m, n, k), 1),
    "ormqr": _Routine(lambda m, n, k: (4 * m - 2 * n) * n * k, 1),
    "gels": _Routine(lambda m, n, k: 2 * _elimination(m, n, k) + (4 * m - n) * n * k, 4.125),
    "gesvd": _Routine(_singular_values, 40, rereads=2),
    "gesvdj": _Routine(_singular_values, 40, rereads=2),
    "gesvda": _Routine(_singular_values, 30, rereads=2, has_batches=True),
    "syevd": _Routine(_symmetric_eigenvalues, 8, rereads=0.5),
    "syevj": _Routine(_symmetric_eigenvalues, 30, rereads=2),
    "geev": _Routine(lambda m, n, k: n * n * (10 * n + 15 * k), 200, rereads=1.5),
}


def solver_effort(stages: Iterable[Stage], count: Size, dtype: DType) -> Effort:
    """Routines that run in turn on `count` matrices. A symbol counts at its hint, or else as 1."""
    count, flops, elements, waits = _likely(count), 0, 0.0, 0.0
    for name, *sizes in stages:
        routine, (m, n, k) = ROUTINES[name], map(_likely, sizes)
        short = min(m, n)
        flops += max(routine.flops(m, n, k), 0)
        elements += 2 * n * (m + k) + routine.rereads * _elimination(m, n, k) / 2
        if max(m, n) <= _IN_ONE_BLOCK:
            waits += routine.waits * short / 8  # A block's own barrier is that much quicker.
        else:
            waits += routine.waits * short * (1 if routine.has_batches else count)
    return Effort(
        flops * count * (4 if dtype.kind == "c" else 1),
        round(elements) * count * dtype.itemsize,
        Work("solver", (round(waits),)),
    )


def _likely(size: Size) -> int:
    known = estimate(size)
    return 1 if known is None else known


def _factoring_space(m: Size, n: Size, k: Size) -> Size:
    return 1024 * (sym_max(sym_min(m, n), 256) + 512)


def _reflecting_space(m: Size, n: Size, k: Size) -> Size:
    """A panel of reflectors, and their products with the columns."""
    long, short = sym_max(m, n), sym_min(m, n)
    return long * sym_min(short, _PANEL) + _PANEL * sym_max(2 * short + _PANEL, 2 * _PANEL)


def _singular_value_space(m: Size, n: Size, k: Size) -> Size:
    """A matrix that is far from square is first reduced by QR."""
    long, short = sym_max(m, n), sym_min(m, n)
    if assume_or_false(long >= 2 * short):
        return 3 * m * n + _factoring_space(m, n, k) + _reflecting_space(m, n, k)
    return 3 * m * n + _PANEL * (m + n + 4 * _PANEL)


def _eigenvalue_space(m: Size, n: Size, k: Size) -> Size:
    """The larger of two phases, whether or not vectors are wanted."""
    return sym_max(3 * n * n + _PANEL * (6 * n + 4 * _PANEL), 4 * n * n + _PANEL * (n + 2 * _PANEL))


#: Elements of workspace for one matrix. cuSOLVER does not publish these. They are fitted to an
#: H100's, in tests/ci/workspaces_h100.json, except for ormqr's, which is taken to be like orgqr's.
_WORKSPACE: dict[str, _Formula] = {
    "getrf": lambda m, n, k: 4 * n,
    "potrf": lambda m, n, k: 48,
    "geqrf": _factoring_space,
    "orgqr": _reflecting_space,
    "ormqr": lambda m, n, k: _reflecting_space(m, n, k) + _PANEL * k,
    "gesvd": _singular_value_space,
    "gesvdj": lambda m, n, k: _PANEL,
    "syevd": _eigenvalue_space,
    "syevj": lambda m, n, k: n * n + 1120 * ceil_div(n, 32),
    "geev": _reflecting_space,
    # These are assumed. Iterative refinement keeps the matrix, and has residuals and corrections.
    "gesv": lambda m, n, k: n * (n + 2 * k + 4),
    "gels": lambda m, n, k: m * (n + 2 * k) + _factoring_space(m, n, k),
    "gesvda": lambda m, n, k: n * (m + 2 * n),
}


def workspace_bytes(routine: str, dtype: DType, m: Size, n: Size, k: Size, count: Size) -> Size:
    return _WORKSPACE[routine](m, n, k) * count * dtype.itemsize
