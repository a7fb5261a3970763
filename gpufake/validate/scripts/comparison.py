"""Judges the two runs' steps pair by pair, and keeps the outcome."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpufake.validate.comparing import Difference, differences
from gpufake.validate.pytorch.catalogue import HOST
from gpufake.validate.pytorch.judging import matters
from gpufake.validate.scripts.messages import FAKE, Bound, Kind, Place, Setup, Step

USED_BYTES = "pool's used bytes"
# These follow from a result's size, so they say nothing once the sizes have parted.
_SIZED_ASPECTS = ("shape", "strides", "offset", "aliasing", "is view")


@dataclass
class Comparison:
    oracle: str
    #: None until the real side has started.
    setup: Setup | None = None
    #: "ok", "mismatch", "unsupported", "crash" or "interrupted"; None while it goes on.
    status: str | None = None
    #: Why it ended, as a clause, and where.
    reason: str = ""
    place: Place | None = None
    agreed: int = 0
    #: Of the operations that agreed, those that raised the same exception on both sides.
    agreed_exceptions: int = 0
    #: Operations that were reached but could not be compared.
    skipped: int = 0
    used_threads: bool = False
    placeholder: Place | None = None
    difference: Difference | None = None
    #: The real step and the fake one that differ.
    steps: tuple[Step, Step] | None = None
    #: Of PyTorch's allocator, in the real run and in the faked one.
    peaks: tuple[int, int] | None = None
    seconds: float = 0.0

    def end(self, status: str, reason: str, place: Place | None = None) -> None:
        self.status, self.reason, self.place = status, reason, place

    def end_in_crash(self, side: str, step: Step) -> None:
        run = "faked run" if side == FAKE else f"run on {side}"
        self.end("crash", f"the {run} crashed: it {step.name}")

    def judge(self, real: Step, fake: Step) -> None:
        self.used_threads |= real.used_threads or fake.used_threads
        self.placeholder = fake.placeholder or self.placeholder
        if real.peak_allocated is not None and fake.peak_allocated is not None:
            self.peaks = real.peak_allocated, fake.peak_allocated
        if fake.kind is Kind.UNSUPPORTED:
            self.skipped += 1
            self.end("unsupported", f"gpufake lacks {fake.name}", fake.place)
        elif (obstacle := self._obstacle(real, fake)) is not None:
            self.skipped += 1
            self.end("ok", obstacle, real.place)
        elif (difference := self.first_difference(real, fake)) is not None:
            self.difference, self.steps = difference, (real, fake)
            self.end("mismatch", "the two runs differ", real.place or fake.place)
        elif real.kind is Kind.END:
            self.end("ok", f"the program {real.name} in both runs", real.place)
        else:
            self.agreed += 1
            self.agreed_exceptions += "raises" in real.observation

    def first_difference(self, real: Step, fake: Step) -> Difference | None:
        found = _differences(real, fake)
        if self.oracle == HOST:
            found = [each for each in found if matters(each, share=0)]
        return found[0] if found else None

    def _obstacle(self, real: Step, fake: Step) -> str | None:
        """Why the runs cannot be compared from here on, through no fault of gpufake."""
        if real.kind is Kind.LACKING:
            return real.name
        if real.kind is Kind.READ:
            return f"{real.name} reads a value, and the null device computes none"
        if not _is_same_point(real, fake) or real.kind is not Kind.OPERATION:
            return None
        raised = real.observation.get("raises"), fake.observation.get("raises")
        if self.oracle == "cupy-host" and raised == (None, "OutOfMemoryError"):
            return f"{real.name} runs out of memory on gpufake, and the null device has no limit"
        if fake.bounds and raised == (None, None):
            found = list(differences(real.observation, fake.observation))
            has_parted = any(each.aspect == "shape" for each in found)
            if has_parted and not any(_beyond_bounds(found, fake.bounds)):
                return (
                    f"the size of the result of {real.name} depends on values, "
                    "and the real size lies within gpufake's bounds"
                )
        return None


def _differences(real: Step, fake: Step) -> list[Difference]:
    if not _is_same_point(real, fake):
        return [Difference("next step", "", _summary(real), _summary(fake))]
    totals: dict[str, tuple[int | None, int | None]] = {
        "length": (real.observation.get("length"), fake.observation.get("length")),
        USED_BYTES: (real.used_bytes, fake.used_bytes),
    }
    if real.kind is Kind.END:
        found, totals = [], {"peak allocated bytes": (real.peak_allocated, fake.peak_allocated)}
    else:
        found = list(differences(real.observation, fake.observation))
    if fake.bounds and any(each.aspect == "shape" for each in found):
        found = [*_beyond_bounds(found, fake.bounds), *found]
    for aspect, (expected, actual) in totals.items():
        if None not in (expected, actual) and expected != actual:
            found.append(Difference(aspect, "", expected, actual))
    return found


def _is_same_point(real: Step, fake: Step) -> bool:
    # Operations' names are left out, since the libraries differ in which functions are aliases.
    is_same_ending = real.kind is not Kind.END or real.name == fake.name
    return real.kind is fake.kind and real.place == fake.place and is_same_ending


def _summary(step: Step) -> str:
    text = f"a program that {step.name}" if step.kind is Kind.END else step.name
    return text if step.place is None else f"{text} at {step.place.file}:{step.place.line}"


def _beyond_bounds(found: list[Difference], bounds: tuple[Bound, ...]) -> Iterator[Difference]:
    """The differences that unknown sizes do not excuse."""
    for each in found:
        if each.aspect not in _SIZED_ASPECTS:
            yield each
        elif each.aspect == "shape" and not _shape_fits(each.expected, each.actual, bounds):
            yield each._replace(aspect="size bounds")


def _shape_fits(real: list[Any], fake: list[Any], bounds: tuple[Bound, ...]) -> bool:
    def fits(size: int, guess: int) -> bool:
        own = [bound for bound in bounds if bound.chosen == guess]
        if own:
            return any(low <= size and (high is None or size <= high) for low, high, _ in own)
        # A size that was worked out from an unknown one grows with it.
        return size <= guess or any(bound.high is None for bound in bounds)

    return len(real) == len(fake) and all(
        size == guess or fits(size, guess) for size, guess in zip(real, fake, strict=True)
    )
