"""The exceptions that NCCL's status codes turn into."""

from __future__ import annotations

from typing import Any, Final

from gpufake.errors import DeviceMemoryError

CUDA_ERROR: Final = 1
INVALID_ARGUMENT: Final = 4
INVALID_USAGE: Final = 5

_SEE_WARNINGS = "(run with NCCL_DEBUG=WARN for details)"
_SEE_INFO = "(run with NCCL_DEBUG=INFO for details)"
_MESSAGES = {
    0: "SUCCESS: no error",
    1: f"UNHANDLED_CUDA_ERROR: unhandled cuda error {_SEE_INFO}",
    2: f"SYSTEM_ERROR: unhandled system error {_SEE_INFO}",
    3: "INTERNAL_ERROR: internal error - please report this issue to the NCCL developers",
    4: f"INVALID_ARGUMENT: invalid argument {_SEE_WARNINGS}",
    5: f"INVALID_USAGE: invalid usage {_SEE_WARNINGS}",
    6: "REMOTE_ERROR: remote process exited or there was a network error",
}


class NcclError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(f"NCCL_ERROR_{_MESSAGES[status]}")
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status,)


class NcclMemoryError(NcclError, DeviceMemoryError):
    """A communicator does not fit. Reports count it as running out of memory."""


class HangError(RuntimeError):
    """Raised where real NCCL would wait for ever."""


def failure(status: int, cause: str) -> NcclError:
    error = NcclError(status)
    error.add_note(cause)
    return error
