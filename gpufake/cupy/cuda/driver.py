"""`cupy.cuda.driver`."""

from gpufake.cupy.cuda._errors import CUDADriverError

__all__ = ["CUDADriverError"]
