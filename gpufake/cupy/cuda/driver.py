"""`cupy.cuda.driver`."""

from gpufake.cupy.cuda._errors import CUDADriverError

__all__ = ["CUDADriverError"]


def get_build_version() -> int:
    """That of the wheel which gpufake follows."""
    return 13000


def _is_cuda_python() -> bool:
    return False
