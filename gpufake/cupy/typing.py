"""`cupy.typing`."""

from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpufake.cupy._core import ndarray

__all__ = ["ArrayLike", "DTypeLike", "NDArray"]

_Scalar = TypeVar("_Scalar", bound=np.generic)
NDArray: TypeAlias = ndarray[Any, np.dtype[_Scalar]]  # type: ignore[type-arg]

#: In CuPy this is a package, whose private module can be imported.
__path__: list[str] = []
