"""What goes to a Dask worker for each rank, and what comes back of them all."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpufake.cli.children import Run
from gpufake.machine.settings import Settings


@dataclass(frozen=True)
class Order:
    """What a worker needs to start a rank."""

    settings: Settings
    run: Run
    #: The launch, the rank and the size.
    place: tuple[int, int, int]
    #: As for `gpufake run`, if it is a Python program, or else a command.
    words: list[str]
    is_python: bool


@dataclass
class Outcome:
    """Of all the ranks on workers. Their reports go to the mailbox."""

    ranks: int = 0
    #: Why the first that was lost has no report.
    problem: str | None = None
    #: What they did to files: the paths that are really as they were, and what was refused.
    discarded: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
