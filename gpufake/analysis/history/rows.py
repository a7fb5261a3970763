"""A course as rows of doubles. It is converted at once, while its objects are in the cache."""

from __future__ import annotations

from array import array
from typing import Any, Final

from gpufake.analysis.clock.course import CHANGE_FIELDS, SPAN_FIELDS, Span
from gpufake.machine.compiled import shortcut
from gpufake.machine.events import Allocate, Event, Exhaust, Free, Label, Reserve

#: The kinds of row: a change of what is in use, a label, and an allocation that failed.
CHANGE, LABEL, FAILURE = range(3)
CHANGE_COLUMNS: Final = 8
SPAN_COLUMNS: Final = SPAN_FIELDS - 1


def _change_row(event: Any) -> tuple[int, ...]:
    """Its kind, device, bytes allocated, bytes reserved, storage, site, and role or -1."""
    if type(event) is Allocate:
        return CHANGE, event.device, event.nbytes, 0, event.storage, event.site, -1
    if type(event) is Free:
        role = -1 if event.role is None else event.role
        return CHANGE, event.device, -event.nbytes, 0, 0, event.site, role
    if type(event) is Reserve:
        return CHANGE, event.device, 0, event.nbytes, 0, 0, -1
    if type(event) is Label:
        return LABEL, event.device, event.nbytes, 0, event.storage, 0, event.role
    assert type(event) is Exhaust
    return FAILURE, event.device, event.nbytes, 0, 0, 0, -1


@shortcut(change_row=_change_row)
def change_rows(fields: list[Any]) -> bytes:
    """Each ends with its time."""
    changes = zip(*[iter(fields)] * CHANGE_FIELDS, strict=True)
    rows = ((*_change_row(event), max(times)) for event, *times in changes)
    return array("d", [each for row in rows for each in row]).tobytes()


def spans(events: list[Event], rows: bytes) -> list[Span]:
    columns = zip(events, *[iter(array("d", rows))] * SPAN_COLUMNS, strict=True)
    return [
        Span(event, int(stream), int(caption), int(site), start, end)
        for event, stream, caption, site, start, end in columns
    ]


@shortcut()
def span_rows(fields: list[Any]) -> bytes:
    """Without their events."""
    return array("d", [each for n, each in enumerate(fields) if n % SPAN_FIELDS]).tobytes()
