"""What a report says of the steady step. Reports hold these, so this must load without NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from gpufake.sites import Site

#: The kinds of step.
TRAINING: Final = "training"
INFERENCE: Final = "inference"
DECODING: Final = "decoding"
LOOP: Final = "loop"

#: What a moment of a step waits for.
ARITHMETIC: Final = "arithmetic"
BANDWIDTH: Final = "memory bandwidth"
SMALL_KERNELS: Final = "small kernels"
COPIES: Final = "copies"
COMMUNICATION: Final = "communication"
OTHER_RANKS: Final = "other ranks"
HOST: Final = "the host"


class PhaseFigures(NamedTuple):
    seconds: float
    #: The most in use on the step's fullest device during the phase.
    peak_allocated: int


class ModuleFigures(NamedTuple):
    """They include those of the module's children."""

    #: The class of the outermost module, and the name that its `named_modules` gives this one.
    model: str
    name: str
    forward_seconds: float
    backward_seconds: float
    flops: int
    #: What its forward pass allocated that is alive when the backward pass begins.
    saved_bytes: int
    #: What it allocated in this step that is alive at the step's peak, gradients aside.
    peak_bytes: int
    #: Its own class.
    type: str = ""

    @property
    def amounts(self) -> tuple[Any, ...]:
        """The fields that add up."""
        return self[2:7]

    def with_amounts(self, name: str, amounts: Iterable[Any]) -> ModuleFigures:
        return ModuleFigures._make([self.model, name, *amounts, self.type])

    @property
    def seconds(self) -> float:
        return self.forward_seconds + self.backward_seconds


class Batch(NamedTuple):
    samples: int
    #: Only if the model's input is a matrix of integers.
    tokens: int | None
    #: Of the input to one forward pass.
    shape: tuple[int, ...]
    #: How many forward passes have samples of their own.
    inputs: int = 1


class Apart(NamedTuple):
    """Seconds that are no part of a steady step. Each is None if absent or unknown."""

    set_up: float | None = None
    first_step: float | None = None
    #: Of one batch.
    evaluation: float | None = None
    first_token: float | None = None


@dataclass(frozen=True)
class Step:
    """The step of median length. Each mapping of seconds has its largest entry first."""

    kind: str
    #: Where it ends, or the `for` or `while` of a loop.
    site: Site
    #: How many steps were made, and how many of the latest were compared to choose this one.
    count: int
    compared: int
    #: On the timeline.
    start: float
    end: float
    seconds: float
    range: tuple[float, float]
    shortest_seconds: float
    longest_seconds: float
    #: Of products, convolutions and attention, or of all kernels if there are none of those.
    flops: int
    #: From 0 to 1, of the GPUs' peak arithmetic and memory bandwidth.
    peak_share: float
    bandwidth_share: float
    batch: Batch | None
    #: The host, if it is busy all the time, or else the first of `by_bound`.
    bound: str
    #: Each of these four adds up to `seconds`.
    by_bound: Mapping[str, float]
    by_line: Mapping[Site, float]
    by_operation: Mapping[str, float]
    phases: Mapping[str, PhaseFigures]
    #: In the order of their first launches, and so each before its children.
    modules: tuple[ModuleFigures, ...]
    peak_allocated: int
    #: What each step adds to the memory in use, if that goes on.
    growth_bytes: int = 0
    apart: Apart = Apart()  # noqa: RUF009

    @property
    def outside_seconds(self) -> float:
        """Of the forward and backward phases, in no module."""
        passes = sum(each.seconds for name, each in self.phases.items() if name != "optimizer")
        return max(round(passes - sum(m.seconds for m in self.modules if not m.name), 12), 0.0)

    @property
    def samples_per_second(self) -> float | None:
        return self.batch.samples / self.seconds if self.batch else None

    @property
    def tokens_per_second(self) -> float | None:
        return self.batch.tokens / self.seconds if self.batch and self.batch.tokens else None
