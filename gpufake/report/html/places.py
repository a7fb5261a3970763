"""Names for lines, which tell apart the files of one report that share a name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from gpufake.report.failures import Failure
from gpufake.report.formatting import FileNames
from gpufake.sites import Site, is_users_own

if TYPE_CHECKING:
    from gpufake.report.model import Report


class Places:
    def __init__(self, report: Report) -> None:
        self.file = FileNames(each.file for site in set(_sites(report)) for each in chain_of(site))

    def line(self, site: Site) -> str:
        """Without its caller."""
        return f"{self.file(site.file)}:{site.line}"

    def __call__(self, site: Site) -> str:
        return " > ".join(map(self.line, chain_of(site)))


def chain_of(site: Site) -> tuple[Site, ...]:
    """The user's own line, and then the library's."""
    return (site,) if site.caller is None else (site.caller, site)


def failing_line(failure: Failure) -> Site | None:
    """The innermost frame's, with the user's own line for its caller if it is a library's."""
    if not failure.frames:
        return None
    *outer, site = (each.site for each in failure.frames)
    own = None if is_users_own(site) else next(filter(is_users_own, reversed(outer)), None)
    return Site(site.file, site.line, caller=own)


def _sites(report: Report) -> Iterator[Site]:
    groups: list[Iterable[object]] = [report.time.by_line, report.time.critical_path]
    groups += (each.locations for each in report.findings)
    groups += ([each.peak_site, *each.peak_holders] for each in report.devices)
    groups.append(each.site for each in (*report.symbols, *report.guards))
    if report.step:
        groups.append(report.step.by_line)
    if failure := report.failure:
        groups.append([failing_line(failure)])
        if failure.exhaustion:
            groups.append([failure.exhaustion[1].site, *failure.exhaustion[1].holders])
    if history := report.history:
        groups += (level.steps for curve in history.memory for level in curve.levels)
        lanes = (spans for track in history.tracks for spans in track.spans.values())
        groups.append(span.site for spans in lanes for span in spans)
    return (each for group in groups for each in group if isinstance(each, Site))
