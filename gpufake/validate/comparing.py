"""Finds the first way in which two observations differ."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpufake.validate.observing import Observation

TOTALS = (
    "bytes kept",
    "peak bytes",
    "bytes kept by backward",
    "peak bytes of backward",
    "waits",
    "warnings of waits",
)
_BACK_END = "attention back end"


class Difference(NamedTuple):
    #: What differs: "exception", "shape", "strides", "bytes kept" and so on.
    aspect: str
    #: Which part of the result, as in "result[1]"; empty for the call as a whole.
    place: str
    expected: Any
    actual: Any
    #: For values: both sides have the same ones, in another order.
    is_reordering: bool = False

    def reported(self) -> dict[str, Any]:
        """Its part of a JSON report."""
        return {key: getattr(self, key) for key in ("aspect", "place", "expected", "actual")}

    def describe(self, oracle: str) -> str:
        subject = f"{self.aspect} of {self.place}" if self.place else self.aspect
        return f"{subject}: {oracle} gives {self.expected}, gpufake gives {self.actual}"


def differences(expected: Observation, actual: Observation) -> Iterator[Difference]:
    """Most telling first. Only what both sides observed is compared."""
    if "raises" in expected or "raises" in actual:
        if expected.get("raises") != actual.get("raises"):
            yield Difference("exception", "", _outcome(expected), _outcome(actual))
        return
    if expected.get(_BACK_END) != actual.get(_BACK_END):
        yield Difference(_BACK_END, "", expected.get(_BACK_END), actual.get(_BACK_END))
    yield from compare_results(expected["result"], actual["result"])
    for aspect in TOTALS:
        if aspect in expected and aspect in actual and expected[aspect] != actual[aspect]:
            yield Difference(aspect, "", expected[aspect], actual[aspect])


def _outcome(observation: Observation) -> str:
    if "raises" not in observation:
        return "no error"
    message = observation.get("message")
    return str(observation["raises"]) + (f" ({message})" if message else "")


def compare_results(expected: Any, actual: Any, place: str = "result") -> Iterator[Difference]:
    if _kind(expected) != _kind(actual):
        yield Difference("type", place, _kind(expected), _kind(actual))
    elif isinstance(expected, list):
        for position, pair in enumerate(zip(expected, actual, strict=True)):
            yield from compare_results(*pair, f"{place}[{position}]")
    else:
        for aspect, value in expected.items():
            if aspect in actual and actual[aspect] != value:
                yield Difference(aspect, place, value, actual[aspect])


def _kind(described: Any) -> str:
    if isinstance(described, list):
        return f"a sequence of {len(described)}"
    return str(described.get("type", "an array"))


def outside_bounds(real: Any, low: Any, high: Any, place: str = "result") -> Iterator[Difference]:
    """Where a real shape is not between the least and the most. `high` is None with no bound."""
    if _kind(real) != _kind(low):
        return
    if isinstance(real, list):
        for position, parts in enumerate(zip(real, low, high or [None] * len(real), strict=True)):
            yield from outside_bounds(*parts, f"{place}[{position}]")
    elif "shape" in real:
        least, most = low["shape"], high["shape"] if high else real["shape"]
        if not all(a <= size <= b for a, size, b in zip(least, real["shape"], most, strict=False)):
            bounds = f"from {least} to {most if high else 'any size'}"
            yield Difference("size bounds", place, real["shape"], bounds)
