"""The breakdown of predicted time, as JSON and as sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Final

from gpufake.analysis.times import PathShare, Spent, TimeBreakdown
from gpufake.report.formatting import format_seconds
from gpufake.sites import Site

_MAX_ROWS: Final = 3


def time_document(times: TimeBreakdown) -> dict[str, Any]:
    return {
        "basis": {basis.value: share for basis, share in times.basis_shares().items()},
        "range_seconds": list(times.range),
        "host_basis": times.host_basis,
        "host_bound": times.is_host_bound,
        "by_line": [{**site.to_dict(), **_spent(each)} for site, each in times.by_line.items()],
        "by_operation": [
            {"name": name, **_spent(each)} for name, each in times.by_operation.items()
        ],
        "critical_path": {
            **times.path_totals._asdict(),
            "lines": [
                {**site.to_dict(), **share._asdict()} for site, share in times.critical_path.items()
            ],
        },
    }


def _spent(spent: Spent) -> dict[str, Any]:
    return {"count": spent.launches, "seconds": spent.seconds, "basis": spent.basis.value}


def basis_lines(times: TimeBreakdown) -> Iterator[str]:
    shares = [each for each in times.basis_shares().items() if each[1] >= 0.005]
    yield "GPU times: " + ", ".join(f"{share:.0%} {basis.value}" for basis, share in shares)
    yield "  Four real times in five should lie within the ranges."
    if times.is_host_bound:
        yield f"  The host's times are rough: they are from {times.host_basis}."


def verdict(times: TimeBreakdown) -> Iterator[str]:
    """For a run with no steady step. It ends with the heading of `path_rows`."""
    operations = islice(times.by_operation.items(), _MAX_ROWS)
    yield "  Most time: " + ", ".join(
        f"{name} {with_range(spent.seconds, [spent.seconds * n for n in times.spreads[name]])}"
        for name, spent in operations
    )
    host = times.path_totals.host_seconds / times.seconds
    side, share = ("host", host) if times.is_host_bound else ("GPU", 1 - host)
    yield f"  Bound by the {side}, which has {share:.0%} of the critical path. Its longest lines:"


def path_rows(times: TimeBreakdown) -> list[tuple[Site, str]]:
    longest = islice(times.critical_path.items(), _MAX_ROWS)
    return [(site, _share(share, times)) for site, share in longest]


def with_range(seconds: float, bounds: Sequence[float]) -> str:
    """As in "1.2 ms -8/+14%"."""
    if not (seconds and any(bounds)):
        return format_seconds(seconds)
    below, above = (round(100 * abs(each / seconds - 1)) for each in bounds)
    return f"{format_seconds(seconds)} -{below}/+{above}%"


def _share(share: PathShare, times: TimeBreakdown) -> str:
    side = ", mostly on the host" if share.host_seconds > share.device_seconds else ""
    return with_range(sum(share), times.range_of(share)) + side
