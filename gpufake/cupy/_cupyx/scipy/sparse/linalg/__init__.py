"""`cupyx.scipy.sparse.linalg`, from the wheel."""

from typing import Any as _Any

from gpufake.cupy import _missing
from gpufake.cupy._wheel import loader as _loader

#: These call cuSOLVER's and cuSPARSE's direct solvers.
_LACKING = ("SuperLU", "factorized", "lsqr", "spilu", "splu")
_exported = _loader.exports(__name__)


def __getattr__(name: str) -> _Any:
    if name in _LACKING:
        raise AttributeError(name)
    return _exported(name)


_missing.complete_module(__name__)
