"""Words the races on pinned host memory as findings."""

from __future__ import annotations

from gpufake.analysis.findings import Finding
from gpufake.analysis.races.verdicts import line_beside
from gpufake.machine.host_copies import HostCopies, HostRace, Party
from gpufake.sites import UNKNOWN_SITE


def host_findings(copies: HostCopies) -> list[Finding]:
    copies.verify_all()
    return [_word(race, copies.counts[key]) for key, race in copies.races.items()] + [
        Finding("skipped", "note", f"the search for host races leaves out {what}", (site,))
        for what, site in copies.gaps.items()
    ]


def _word(race: HostRace, count: int) -> Finding:
    copy, other = race.copy, race.other
    message = f"race on {race.nbytes:,} bytes of pinned memory"
    if race.allocated is not UNKNOWN_SITE:
        message += f" allocated at {race.allocated}"
    found = "finds it changed: the host wrote it since the copy was enqueued"
    places = [
        (copy.site, _remark(copy)),
        (other.site, found if race.is_inferred else _remark(other)),
        (None if race.allocated is UNKNOWN_SITE else race.allocated, "allocates it"),
        (race.reissued, "is handed its memory after it is freed"),
    ]
    known = [(site, remark) for site, remark in places if site is not None]
    return Finding(
        "host-race",
        "error",
        message,
        tuple(site for site, _ in known),
        count,
        remarks=tuple(remark for _, remark in known),
        advice=_advice(race),
        streams=(str(copy.stream), str(other.stream or "the host")),
    )


def _remark(party: Party) -> str:
    if party.stream is None:
        return f"{'writes' if party.writes else 'reads'} it on the host"
    return f"starts a copy {'into' if party.writes else 'from'} it on {party.stream}"


def _advice(race: HostRace) -> str:
    stream, earlier = race.copy.stream, race.copy.site or UNKNOWN_SITE
    later = race.other.site or earlier
    after, before = line_beside(earlier, later), line_beside(later, earlier)
    wait = f"synchronize {stream}, or an event recorded on it after {after}."
    if race.is_inferred:
        when = "while the copy could be running" if race.other.site else "and never waited"
        advice = f"The host wrote it {when}, at a line that is not known. Before writing, {wait}"
    elif race.other.stream is None:
        advice = f"The copy may still be running. Before {before}, {wait}"
    else:
        advice = (
            f"Nothing orders these. Before {before}, make {race.other.stream} wait for an event "
            f"recorded on {stream} after {after}."
        )
    return advice + (" Or keep the array alive until the copy is done." if race.reissued else "")
