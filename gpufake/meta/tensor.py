"""The fake tensor that front ends build their arrays on."""

from __future__ import annotations

from gpufake.meta.device import Device
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage
from gpufake.symbolic.sizes import Size, assume_or_false


class FakeTensor:
    """A layout placed in a storage at a byte offset.

    Every name has an underscore, because subclasses must show only their library's attributes.
    """

    __slots__ = ("__weakref__", "_base", "_layout", "_offset", "_storage")

    _layout: TensorMeta
    _storage: Storage
    _offset: Size
    _base: FakeTensor | None

    def _reach_from(self, device: Device) -> None:
        """Called when a kernel on another device uses this tensor; raises if it may not."""
        raise ValueError(f"a kernel on {device.name} uses a tensor on {self._storage.device.name}")


def bounds_overlap(first: FakeTensor, second: FakeTensor) -> bool:
    """Whether the byte ranges that two tensors span meet. Their elements may still be disjoint."""
    if first._storage is not second._storage or first._layout.is_empty or second._layout.is_empty:
        return False
    first_low, first_high = first._layout.extent
    second_low, second_high = second._layout.extent
    shift = second._offset - first._offset
    return not (
        assume_or_false(first_low >= second_high + shift)
        or assume_or_false(second_low + shift >= first_high)
    )
