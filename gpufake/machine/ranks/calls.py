"""What one rank says of a collective, a send or a receive, and what it hears back.

Ranks are numbered across the whole job here, whatever the group.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import groupby
from typing import NamedTuple

from gpufake.sites import UNKNOWN_SITE, Site

_MAX_RUNS = 6


class Group(NamedTuple):
    """Its calls are matched in order. A backend for the host has an order of its own."""

    members: Sequence[int]
    #: Tells groups of the same members apart.
    number: int = 0
    is_on_host: bool = False


@dataclass
class Call:
    group: Group
    operation: str
    #: What has to be the same on every rank, by name, as in {"dtype": "float32"}.
    terms: Mapping[str, str] = field(default_factory=dict)
    #: For an all-to-all: the bytes that go to each member, and that come from each.
    splits: tuple[Sequence[int], Sequence[int]] | None = None
    #: A rank that this one cannot stand in for, since what that sends is its own.
    source: int | None = None
    #: "send" or "recv", for a call between two ranks. A receive with no `peer` takes any.
    direction: str | None = None
    peer: int | None = None
    tag: int = 0
    #: A rank's sends and receives of one batch do not wait for each other. 0 is for no batch.
    batch: int = 0
    #: What it contributes, in a form of the front end's.
    payload: bytes | None = None
    site: Site = UNKNOWN_SITE
    #: The predicted time at which this rank can start it.
    ready: float = 0.0
    #: The rank's last read of a placeholder that may have chosen its path.
    steered_at: Site | None = None


class Answer(NamedTuple):
    #: When the last of the ranks is ready.
    start: float
    #: By rank, of those that ran. The others are mirrored.
    payloads: Mapping[int, bytes | None]


class Need(Enum):
    """Why a rank waits for an answer. It has to only if its host would."""

    #: The call is asynchronous, so the wait is only for its values and its time.
    NONE = 0
    #: The rank's stream waits, and its host could go on.
    STREAM = 1
    HOST = 2


def compact(ranks: Iterable[int]) -> Sequence[int]:
    """The same value for the same ranks, which is small if they are evenly spaced."""
    listed = tuple(ranks)
    step = listed[1] - listed[0] if len(listed) > 1 else 1
    spaced = range(listed[0], listed[-1] + 1, max(step, 1))
    return spaced if tuple(spaced) == listed else listed


def name_ranks(ranks: Iterable[int]) -> str:
    """As in "rank 3", or "ranks 0-2, 5"."""
    listed = sorted(ranks)
    runs = [
        [rank for _, rank in run] for _, run in groupby(enumerate(listed), lambda p: p[1] - p[0])
    ]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(texts) > _MAX_RUNS:
        texts[_MAX_RUNS - 2 : -1] = ["..."]
    return f"rank{'s' * (len(listed) != 1)} {', '.join(texts)}"
