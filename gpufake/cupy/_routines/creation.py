from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.transfers import array

__all__ = ["array", "asarray", "empty"]


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order, blocking=blocking)


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)
