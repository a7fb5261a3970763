"""What the clock tells its listeners: when everything in a chunk of the log happens."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, Protocol

from gpufake.analysis.history.model import Arrow
from gpufake.machine.events import Event

#: In the place of a stream.
HOST: Final = 0
#: The categories of a caption, beside those that are the value of an `Engine`.
ENQUEUE: Final = "enqueue"
HOST_SYNC: Final = "host-sync"
EVENT: Final = "event"
SPAN_FIELDS: Final = 6
CHANGE_FIELDS: Final = 3


class Caption(NamedTuple):
    name: str
    category: str


class Captions(dict[tuple[str, str], int]):
    """Numbers each name and category as it is first asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.numbered: list[Caption] = []

    def __missing__(self, key: tuple[str, str]) -> int:
        self.numbered.append(Caption(*key))
        return self.setdefault(key, len(self.numbered) - 1)


class Span(NamedTuple):
    event: Event
    stream: int
    caption: int
    site: int
    start: float
    end: float


class Change(NamedTuple):
    """An event about memory."""

    event: Event
    time: float
    #: When the last launch so far on its device ends.
    device_time: float


@dataclass
class Course:
    """There are several spans and changes for each launch, so their fields lie in flat lists."""

    captions: list[Caption]
    span_fields: list[Any] = field(default_factory=list)
    change_fields: list[Any] = field(default_factory=list)
    #: Between streams.
    arrows: list[Arrow] = field(default_factory=list)

    def spans(self) -> Iterator[Span]:
        return map(Span, *[iter(self.span_fields)] * SPAN_FIELDS)

    def changes(self) -> Iterator[Change]:
        return map(Change, *[iter(self.change_fields)] * CHANGE_FIELDS)


class Listener(Protocol):
    def follow(self, course: Course) -> None: ...
