"""`cupy.cuda.driver`."""

from gpufake.cupy.cuda._errors import CUDADriverError
from gpufake.machine.runtime import current

__all__ = ["CUDADriverError"]


def get_build_version() -> int:
    """That of the wheel which gpufake follows."""
    return 13000


def ctxGetDevice() -> int:
    return current().gpu.index


def _is_cuda_python() -> bool:
    return False
