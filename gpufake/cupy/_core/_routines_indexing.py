"""`cupy._core._routines_indexing`, of which libraries use the function behind `argwhere`."""

from gpufake.cupy._routines.selection import argwhere as _ndarray_argwhere

__all__ = ["_ndarray_argwhere"]
