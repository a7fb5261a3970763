"""What was recorded, as plain data. Reports hold it, so this must load without NumPy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from gpufake.analysis.findings import Finding
from gpufake.machine.roles import Role
from gpufake.sites import Site


class Activity(IntEnum):
    WAIT = 0
    KERNEL = 1
    COPY = 2
    CALL = 3


class Span(NamedTuple):
    """One operation or wait, or several neighbours. It is then named for the longest of them."""

    start: float
    end: float
    name: str
    site: Site
    members: int
    busy_seconds: float
    longest_seconds: float


@dataclass(frozen=True)
class Track:
    name: str
    #: None for the host.
    device: int | None
    spans: Mapping[Activity, tuple[Span, ...]]


class Arrow(NamedTuple):
    """From an event's recording to the end of a wait for it. Tracks are given by index."""

    source: int
    start: float
    target: int
    end: float


class Access(NamedTuple):
    track: int
    start: float
    end: float
    name: str
    #: False if this is only the first launch of the line on that stream.
    is_exact: bool


class Level(NamedTuple):
    """A device's memory from `start` until the next level: at its highest, if it changed."""

    start: float
    allocated: int
    lowest: int
    reserved: int
    changes: int
    #: How the bytes of each line, and of each role, differ from the level before.
    steps: Mapping[Site | Role, int]


@dataclass(frozen=True)
class MemoryCurve:
    levels: tuple[Level, ...]
    #: The latest allocation that failed: its time, its size, and the bytes reserved then.
    failure: tuple[float, int, int] | None


#: A race's two lines and two streams, as its finding gives them.
RaceKey = tuple[tuple[Site, ...], tuple[str, ...]]


def race_key(finding: Finding) -> RaceKey:
    return finding.locations[:2], finding.streams


@dataclass(frozen=True)
class History:
    tracks: tuple[Track, ...]
    arrows: tuple[Arrow, ...]
    #: Of which `arrows` may be a sample.
    arrow_count: int
    #: Where each race first happens.
    races: Mapping[RaceKey, tuple[Access, ...]]
    memory: tuple[MemoryCurve, ...]
