"""The translation of each instruction, by family.

A new family is a module with handlers that is listed here. If it reaches
memory, it does so through the runtime, and `pointers.Reach` must learn what it reads and writes.
"""

from gpufake.ptx.instructions import (
    calls,
    conversions,
    floats,
    integers,
    memory,
    textures,
    video,
    warps,
)
from gpufake.ptx.instructions.table import handler_of

__all__ = [
    "calls",
    "conversions",
    "floats",
    "handler_of",
    "integers",
    "memory",
    "textures",
    "video",
    "warps",
]
