"""Which of cuSPARSE's routines the CUDA 13 wheel of CuPy can call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

_PRESENT = """
    coo2csr coosort csc2csrEx2 cscsort csr2coo csr2cscEx2 csr2csr_compress csrgeam2 csrilu02 csrsort
    denseToSparse sparseToDense spgemm spmm spmv spsm
"""
#: CUDA 12 or an earlier release dropped these, so CuPy's functions of these names only raise.
REMOVED = (
    *("csc2dense", "csr2dense", "dense2csc", "dense2csr"),
    *("csrgeam", "csrgemm", "csrgemm2", "csrmm", "csrmm2", "csrmv", "csrsm2"),
)
#: CuPy has another way to do these, or no function for them.
_AVOIDED = ("csc2csr", "csr2csc", "gthr", "spgeam", "spgemm_int64")


def getVersion() -> int:
    """The series that comes with CUDA 13.0."""
    return 12600


def check_availability(name: str) -> bool:
    if name not in (*_PRESENT.split(), *REMOVED, *_AVOIDED):
        raise ValueError(f"No available version information specified for {name}")
    return name in _PRESENT.split()


def removed(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"{name} is not available.")

    refuse.__name__ = refuse.__qualname__ = name
    return refuse
