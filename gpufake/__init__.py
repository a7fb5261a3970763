"""Run CUDA programs with no GPU, and learn what the GPU would have done."""

from gpufake.errors import UnsupportedError
from gpufake.session import Machine

__all__ = ["Machine", "UnsupportedError"]
