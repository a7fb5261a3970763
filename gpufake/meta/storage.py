"""Device memory as tensors see it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpufake.meta.device import Device
from gpufake.meta.dtypes import DType
from gpufake.symbolic.sizes import Size

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Storage:
    """One allocation, shared by its views. Allocators subclass it, and free it in `__del__`.

    The id is never reused, unlike the address.
    """

    id: int
    device: Device
    address: int
    #: The size asked for; the allocator may have set more aside.
    nbytes: Size
    #: Goes up with each write through any view.
    version = 0
    #: A bound on integer values that may be unknown: the version and type it is for, and the bound.
    value_limit: tuple[int, DType, Size] | None = None
    #: The bytes, where any are known.
    data: NDArray[np.uint8] | None = None
    #: Marks the bytes of `data` that are not known; None when all are.
    unknown: NDArray[np.bool_] | None = None
