"""The finding for a peak that exceeds a memory budget."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice

from gpufake.analysis.findings import Finding
from gpufake.report.formatting import format_bytes
from gpufake.sites import Site

_MAX_LINES = 8


def over_budget(memory: str, peak: int, budget: str, holders: Mapping[Site, int]) -> Finding:
    """`memory` and `budget` name the two figures. `holders` has the largest first."""
    largest = dict(islice(holders.items(), _MAX_LINES))
    return Finding(
        "max-memory",
        "error",
        f"{memory} peaks at {format_bytes(peak)} ({peak:,} bytes), over {budget}",
        tuple(largest),
        remarks=tuple(f"holds {format_bytes(nbytes)}" for nbytes in largest.values()),
    )
