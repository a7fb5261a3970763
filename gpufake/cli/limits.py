"""The flags that end a run early, and those that make it a CI gate."""

from __future__ import annotations

import argparse
import re
from dataclasses import dataclass

from gpufake.machine.quantities import parse_size

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_DURATION = re.compile(r"\s*([0-9.]+(?:e[-+]?[0-9]+)?)\s*(s|m|min|h|)\s*", re.IGNORECASE)
_MAX_SECONDS = 365 * 24 * 3600
_MAX_STEPS = 10**18


@dataclass(frozen=True)
class Limits:
    max_steps: int | None = None
    #: Seconds of real time.
    timeout: float | None = None

    def reason(self, limit: str) -> str:
        """Why the run ended, given the limit's name in the report."""
        value = self.max_steps if limit == "max-steps" else f"{self.timeout:g}"
        return f"--{limit} {value} ended the run, so the figures leave out the rest of the program"


def add_flags(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument
    return [
        add("--max-steps", type=_steps, metavar="N", help="end the run after N optimizer steps"),
        add("--timeout", type=_seconds, metavar="S", help="end the run after S real seconds"),
        add(
            "--max-memory",
            type=_size,
            metavar="SIZE",
            help="fail if a GPU's peak allocated memory exceeds this, such as 20GiB",
        ),
        add(
            "--fail-on",
            action="append",
            default=[],
            metavar="KIND[,KIND]",
            help="make such findings errors, or with `any` every warning; may be repeated",
        ),
    ]


def _steps(text: str) -> int:
    try:
        steps = int(text)
    except ValueError:
        steps = 0
    if not 1 <= steps <= _MAX_STEPS:
        raise argparse.ArgumentTypeError(f"give a whole number from 1 to 10**18, not {text!r}")
    return steps


def _seconds(text: str) -> float:
    match = _DURATION.fullmatch(text)
    try:
        seconds = float(match[1]) * _SECONDS[match[2].lower()] if match else 0
    except ValueError:
        seconds = 0
    if not 0 < seconds <= _MAX_SECONDS:
        raise argparse.ArgumentTypeError(
            f"give a time above 0 and up to a year, such as 90, 2.5s, 10m or 1h, not {text!r}"
        )
    return seconds


def _size(text: str) -> int:
    if (size := parse_size(text)) is None:
        raise argparse.ArgumentTypeError(
            f"give a size such as 20GiB, 1.5G, 500MB or a number of bytes, not {text!r}"
        )
    return size
