"""`cupy.cuda.function`."""

from gpufake.cupy._kernels.functions import Function
from gpufake.cupy._kernels.modules import Module

__all__ = ["Function", "Module"]
