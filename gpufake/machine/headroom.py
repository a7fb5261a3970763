"""How close a GPU has come to running out of memory, and which estimates had a part in that."""

from __future__ import annotations

from dataclasses import dataclass

from gpufake.sites import Site
from gpufake.symbolic.sizes import Size


@dataclass
class Headroom:
    #: The least that the driver has had free.
    least_free: int
    #: The same, but with the cache that the allocator could have given back at that moment.
    least_obtainable: int
    #: The most that NCCL has held.
    nccl_bytes: int = 0
    #: The largest workspace whose size is an estimate.
    workspace_bytes: int = 0
    has_convolved: bool = False
    #: The largest workspace of a convolution for which there was no room, and its line.
    refusal: tuple[int, Site] | None = None

    def count_workspace(self, nbytes: Size) -> None:
        if type(nbytes) is int and nbytes > self.workspace_bytes:
            self.workspace_bytes = nbytes

    def count_refusal(self, nbytes: int, site: Site) -> None:
        if self.refusal is None or nbytes > self.refusal[0]:
            self.refusal = nbytes, site
