"""Words the calls that can never complete, and those that do not match, as findings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpufake.analysis.findings import Finding
from gpufake.machine.ranks.calls import Call, name_ranks
from gpufake.machine.ranks.meetings import Meeting
from gpufake.sites import Site

#: A rank's line, and what it does there.
_Doing = tuple[Site, str]
_SAME_CALLS = "Every rank of a group has to make the same calls on it, in the same order."
_SAME_GROUPS = (
    "These are different groups of the same ranks. If they were meant to be one, have every rank "
    "make every group, in the same order, even those that it is not in."
)


def mismatch(meeting: Meeting) -> Finding:
    what = " and ".join(meeting.differences)
    if meeting.sequence is None:
        message = f"a send and its receive differ in {what}"
    else:
        group = name_ranks(meeting.group.members)
        message = f"collective {meeting.sequence + 1:,} of {group} differs between them in {what}"
    doings = {
        rank: (call.site, _describe(call, meeting.differences))
        for rank, call in meeting.calls.items()
    }
    advice = f"{_SAME_CALLS} Otherwise the job hangs, or gives wrong values."
    return _finding("collective-mismatch", message, doings, meeting.calls.values(), advice)


def hang(waiting: Mapping[int, tuple[Meeting, list[int]]], gone: Mapping[int, str]) -> Finding:
    """Each waiting rank has its meeting and who is missing from it. `gone` says why some are."""
    calls = {rank: meeting.calls[rank] for rank, (meeting, _) in waiting.items()}
    doings = {
        rank: (
            call.site,
            f"{_describe(call, ())}{_group(call)}, waiting for {name_ranks(waiting[rank][1])}",
        )
        for rank, call in calls.items()
    }
    needed = {rank for _, missing in waiting.values() for rank in missing}
    if absent := sorted(needed & gone.keys()):
        like = [rank for rank in absent if gone[rank] == gone[absent[0]]]
        message, advice = (
            f"{name_ranks(like)} {gone[absent[0]]} without making this call",
            _SAME_CALLS,
        )
    elif all(call.direction for call in calls.values()):
        message = "these sends and receives wait for each other"
        advice = "Let one side receive first, or start both directions in one batch or group."
    else:
        message = "these calls wait for each other"
        advice = "Ranks that share several groups have to enter them in the same order."
    groups = {call.group[:2] for call in calls.values()}
    if len({members for members, _ in groups}) < len(groups):
        advice += f"\n{_SAME_GROUPS}"
    return _finding("hang", f"the job hangs: {message}", doings, calls.values(), advice)


def _group(call: Call) -> str:
    return "" if call.direction else f" in the group of {name_ranks(call.group.members)}"


def _describe(call: Call, differences: Iterable[str]) -> str:
    text = call.operation
    if call.direction is not None:
        peer = "any rank" if call.peer is None else f"rank {call.peer}"
        text += f" {'to' if call.direction == 'send' else 'from'} {peer}"
    terms = [f"{name} {call.terms[name]}" for name in differences if name in call.terms]
    if "splits" in differences and call.splits:
        terms.append(f"sending {list(call.splits[0])} bytes and receiving {list(call.splits[1])}")
    return f"{text} ({', '.join(terms)})" if terms else text


def _finding(
    kind: str, message: str, doings: Mapping[int, _Doing], calls: Iterable[Call], advice: str
) -> Finding:
    alike: defaultdict[_Doing, list[int]] = defaultdict(list)
    for rank in sorted(doings):
        alike[doings[rank]].append(rank)
    if read := next((call.steered_at for call in calls if call.steered_at), None):
        advice += f"\nThis may be due to the placeholder read at {read}; try --values real."
    return Finding(
        kind,
        "error",
        message,
        tuple(site for site, _ in alike),
        remarks=tuple(f"{name_ranks(ranks)}: {text}" for (_, text), ranks in alike.items()),
        advice=advice,
        ranks=tuple(sorted(doings)),
    )
