"""The `memory-growth` finding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Final

from gpufake.analysis.findings import Finding
from gpufake.analysis.steps.analysis import Steady
from gpufake.analysis.steps.model import LOOP
from gpufake.analysis.steps.source import keeper_of
from gpufake.report.formatting import format_bytes
from gpufake.sites import Site

#: Growth that would take more steps than this to fill the GPU is only a note.
_LONGEST_RUN: Final = 1_000_000
_MAX_LINES: Final = 3
_ADVICE: Final = (
    "Unless this stops by itself, keep such values on the host, with .item() or .cpu() in PyTorch "
    "or .get() in CuPy, or keep only the latest."
)


def growth_findings(
    steady: Steady, spare_bytes: int, sites: Mapping[int, Site]
) -> Iterator[Finding]:
    step, growth = steady
    if growth is None:
        return
    steps_left = spare_bytes // max(step.growth_bytes, growth.of_peak)
    places: dict[Site, str] = {}
    for number, nbytes in list(growth.by_site.items())[:_MAX_LINES]:
        keeper = keeper_of(sites[number])
        if keeper and keeper.bound is not None and keeper.bound <= step.count + steps_left:
            continue
        is_kept_nearby = keeper and keeper.site.file == (sites[number].caller or sites[number]).file
        if not is_kept_nearby and step.kind == LOOP and len(step.by_line) == 1:
            continue  # The loop is within one call of a library, which collects its results.
        places[sites[number]] = f"allocates {format_bytes(nbytes)} of it"
        if keeper:
            places.setdefault(keeper.site, f"keeps it in {keeper.name}")
    if places:
        yield Finding(
            "memory-growth",
            "warning" if steps_left < _LONGEST_RUN else "note",
            f"memory grows by {format_bytes(step.growth_bytes)} each step, so cuda:{growth.device} "
            f"would be full near step {step.count + steps_left + 1:,}",
            tuple(places),
            remarks=tuple(places.values()),
            advice=_ADVICE,
        )
