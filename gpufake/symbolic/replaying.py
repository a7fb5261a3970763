"""Rebuilding an environment from its events, and finding where a claim about it first fails."""

from __future__ import annotations

import bisect as _bisect
from collections.abc import Callable, Iterable

from gpufake.symbolic.environment import ShapeEnv
from gpufake.symbolic.errors import EventError
from gpufake.symbolic.records import Event


def replay(events: Iterable[Event]) -> ShapeEnv:
    """A new environment, with symbols of its own. An EventError names the event that fails."""
    listed = list(events)
    if strays := [number for number, event in enumerate(listed) if not isinstance(event, Event)]:
        raise EventError(f"item {strays[0]} is a {type(listed[strays[0]]).__name__}, not an event")
    if not listed or listed[0].name != "create":
        raise EventError("event 0 must be the 'create' event that builds the environment")
    env = ShapeEnv(**listed[0].arguments)
    env._events[0] = listed[0]
    for number, event in enumerate(listed[1:], 1):
        env._apply(event, number)
    return env


def bisect(events: Iterable[Event], claim: Callable[[ShapeEnv], bool]) -> int | None:
    """The index of the first event after which the claim fails; None if it holds at the end.

    Once the claim has failed it must keep failing. It gets an environment of its own each time.
    """
    listed = list(events)
    replay(listed[:1])
    first = _bisect.bisect_left(
        range(len(listed)), True, key=lambda last: not claim(replay(listed[: last + 1]))
    )
    return first if first < len(listed) else None
