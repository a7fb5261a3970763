"""`cupy.cuda.profiler`."""

from gpufake.cupy.cuda.runtime import profilerStart as start
from gpufake.cupy.cuda.runtime import profilerStop as stop

__all__ = ["start", "stop"]
