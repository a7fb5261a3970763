"""`cupy.lib`."""

from gpufake.cupy.lib import stride_tricks

__all__ = ["stride_tricks"]
