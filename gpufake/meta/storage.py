"""Device memory as tensors see it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from gpufake.meta.device import Device
from gpufake.symbolic.sizes import Size

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from gpufake.machine.events import Allocate
    from gpufake.machine.roles import Role
    from gpufake.meta.dtypes import DType


storage_ids = itertools.count(1)


class Cause(NamedTuple):
    """Why values are unknown."""

    subject: str
    reason: str
    #: Whether floats are taken for ordinary numbers. If not they read as zero, as a flag should.
    is_ordinary: bool = True


#: Under `--values real`, this alone can still be read. It holds zeros.
UNWRITTEN = Cause("memory that was never written", "it holds whatever was there before")


class Assumption(NamedTuple):
    """Values that are held, but stand in for unknown ones."""

    #: A result takes the highest among its inputs.
    rank: int
    #: Tells the report that the program relies on them.
    note_use: Callable[[], None]

    @property
    def is_draw(self) -> bool:
        """A draw is one outcome that a GPU could give, so it may size arrays. A guess may not."""
        return not self.rank


class Garbage(NamedTuple):
    #: For each byte, whether it was never written, or was computed from one that was not.
    marks: NDArray[np.uint8]
    #: The line that allocated the memory.
    site: object


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class Storage:
    """One allocation, shared by its views. Allocators subclass it, and free it in `__del__`.

    The id is never reused, unlike the address.
    """

    id: int = 0
    device: Device = field(init=False)
    address: int = 0
    #: Where the driver's allocation that holds it starts. Only storages of one segment can overlap.
    segment: int = 0
    #: The size asked for; the allocator may have set more aside.
    nbytes: Size = 0
    #: None if the log has not heard of it.
    allocation: Allocate | None = None
    #: Whether it is CUDA's managed memory, which the host may use too.
    is_managed: bool = False
    role: Role | None = None
    #: Goes up with each write through any view.
    version: int = 0
    #: A bound on integer values that may be unknown: the version and type it is for, and the bound.
    value_limit: tuple[int, DType, Size] | None = None
    #: The symbols that stand for its values, and the version that they are for.
    symbols: tuple[int, dict[Any, Any]] | None = None
    #: The seed of the choices drawn from its unknown values, and the version that it is for.
    draw: tuple[int, int] | None = None

    # At most one of `data`, `constant` and `deferred` is set.
    #: The bytes, where any are known.
    data: NDArray[np.uint8] | None = None
    #: The bytes of the one element that fills it.
    constant: NDArray[np.uint8] | None = None
    #: Stands for its contents until something reads them.
    deferred: Storage | Callable[[Storage], None] | None = None
    #: Marks the bytes of `data` that are not known; None when all are.
    unknown: NDArray[np.bool_] | None = None
    #: Why some or all of the bytes are not known; None only when all are.
    cause: Cause | None = UNWRITTEN
    assumption: Assumption | None = None
    garbage: Garbage | None = None
    #: Another storage has the same `data`, so it is copied before it is written.
    shares_data: bool = False
    #: About how many bytes have been written, and so take the host's memory.
    committed: int = 0
