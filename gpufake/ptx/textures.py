"""What a texture object is to a kernel: the address of one of these descriptors."""

from __future__ import annotations

import struct
from typing import NamedTuple

# The values of CUDA's enumerations.
WRAP, CLAMP, MIRROR, BORDER = range(4)
SIGNED, UNSIGNED, FLOAT = range(3)


class Descriptor(NamedTuple):
    """Each field is a word. Axes run from the fastest, and those that are unused have size 1."""

    address: int
    row_bytes: int
    width: int
    height: int
    depth: int
    channels: int
    channel_bytes: int
    kind: int
    is_linear: int
    has_unit_coordinates: int
    #: Whether integers are read as floats in [0, 1] or [-1, 1].
    has_unit_values: int
    mode_x: int
    mode_y: int
    mode_z: int
    #: The bits that each channel has outside, two to a word.
    border_xy: int
    border_zw: int

    def packed(self) -> bytes:
        return struct.pack(f"<{len(self)}Q", *self)
