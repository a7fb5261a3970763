"""What passes between the comparing process and the two runs of the program."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from gpufake.validate.observing import Observation
from gpufake.validate.oracles.base import Provenance

#: The name of the side that is not an oracle.
FAKE = "gpufake"


class Runnable(Protocol):
    def run(self) -> None: ...


class Files(Protocol):
    """Keeps the process that enters it from changing the user's files."""

    def enter(self) -> None: ...

    def remove(self) -> None: ...


class Setup(NamedTuple):
    """What the real side found, which the fake side then copies."""

    provenance: Provenance
    #: The key of the nearest profile.
    gpu: str
    gpus: int
    #: What to record, as (module or class, attribute).
    targets: list[tuple[str, str]]


class Job(NamedTuple):
    side: str
    program: Runnable
    #: For the host's global random generators.
    seed: int
    #: None for a run on a real GPU, whose results are true.
    files: Files | None
    setup: Setup | None = None
    #: What torch-host poses as.
    gpu: str | None = None


class Place(NamedTuple):
    file: str
    line: int


class Bound(NamedTuple):
    """A size that depends on values which gpufake does not know."""

    low: int
    high: int | None
    chosen: int


class Answers(NamedTuple):
    """What gpufake told the program in a step, for the null runtime to say too."""

    operation: str
    #: Each size that depended on values, in order.
    sizes: tuple[int, ...]
    #: The bytes behind each argument on the device; none where they are too many.
    contents: tuple[bytes, ...]
    is_true: bool


class Kind(Enum):
    OPERATION = auto()
    #: The program asked the null device for a value.
    READ = auto()
    UNSUPPORTED = auto()
    #: The null runtime cannot do what the program asked.
    LACKING = auto()
    END = auto()
    CRASH = auto()


@dataclass
class Step:
    kind: Kind
    #: The operation or the missing feature, or a phrase such as "exits with status 2".
    name: str
    place: Place | None = None
    observation: Observation = field(default_factory=dict)
    #: None where other threads make the figure a matter of timing.
    used_bytes: int | None = None
    used_threads: bool = False
    #: Where gpufake last answered with a placeholder.
    placeholder: Place | None = None
    bounds: tuple[Bound, ...] = ()
    answers: Answers | None = None
    #: The most that PyTorch's allocator has had allocated so far.
    peak_allocated: int | None = None


class Order(Enum):
    """A run waits for one of these after each step."""

    GO_ON = auto()
    #: Collect cyclic garbage, and send the step again.
    COLLECT = auto()
