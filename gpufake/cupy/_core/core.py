"""`cupy._core.core`, of which libraries use the function that compiles."""

from gpufake.cupy._kernels.modules import compile_with_cache

__all__ = ["compile_with_cache"]
