"""`cupy.linalg`."""

from numpy.linalg import LinAlgError

from gpufake.cupy._routines.products import matmul
from gpufake.cupy.linalg._norms import norm

__all__ = ["LinAlgError", "matmul", "norm"]
