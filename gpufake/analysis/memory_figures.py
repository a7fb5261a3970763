"""What a report says of memory. Reports hold these, so this must load without NumPy."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from gpufake.sites import Site


@dataclass(frozen=True)
class Exhaustion:
    """An allocation that failed, and what was held then."""

    site: Site
    requested: int
    allocated: int
    reserved: int
    holders: dict[Site, int]


@dataclass(frozen=True)
class PeakSplit:
    """Bytes at the moment of the allocated peak. All but `fragmentation` add up to that peak."""

    #: With the modules' buffers.
    parameters: int
    gradients: int
    optimizer_state: int
    #: Every other tensor: those saved for backward, inputs, outputs and temporaries.
    activations: int
    #: Libraries' workspaces, and what a kernel allocates for itself.
    workspace: int
    #: Reserved but not allocated.
    fragmentation: int


@dataclass
class Headroom:
    """How close a GPU has come to running out of memory, and which estimates had a part in that."""

    #: The most that NCCL has held. Like the context, it is no part of the reserved memory.
    nccl_bytes: int = 0
    #: The least that the driver has had free.
    least_free: int = sys.maxsize
    #: The same, but with the cache that the allocator could have given back at that moment.
    least_obtainable: int = sys.maxsize
    #: The largest workspace whose size is an estimate.
    workspace_bytes: int = 0
    has_convolved: bool = False
    #: The largest workspace of a convolution for which there was no room, and its line.
    refusal: tuple[int, Site] | None = None
