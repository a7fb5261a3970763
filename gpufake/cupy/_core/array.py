"""`cupy.ndarray`, bare. Its members call routines that need it, so `_methods.py` attaches them."""

from typing import TYPE_CHECKING

from gpufake.cupy._core.protocols import Protocols

if TYPE_CHECKING:
    from gpufake.cupy._methods import ndarray as ndarray
else:

    class ndarray(Protocols):
        """A CuPy array with no memory behind it."""

        __slots__ = ()
        __module__ = "cupy"
