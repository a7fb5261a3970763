"""What every oracle offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpufake.validate.cases import Case
from gpufake.validate.observing import Observation


class OracleUnavailableError(Exception):
    """The oracle cannot run here. The message is one line that says why."""


@dataclass(frozen=True)
class Provenance:
    """What produced a set of observations."""

    oracle: str
    library: str
    #: These are None unless a real GPU ran the cases.
    gpu: str | None = None
    driver: str | None = None
    #: The key of the GPU that a null runtime said it was.
    profile: str | None = None

    def __str__(self) -> str:
        if self.gpu is None:
            posing = f" as on {self.profile}" if self.profile else ""
            return f"{self.oracle} ({self.library}{posing}; no GPU was involved)"
        return f"{self.oracle} ({self.library} on {self.gpu}, driver {self.driver})"


class Oracle(ABC):
    provenance: Provenance

    @abstractmethod
    def observe(self, cases: Iterable[Case]) -> Iterator[tuple[Case, Observation]]:
        """Each case with what it did, in order. If it was not observed, `skipped` says why."""

    def close(self) -> None:  # noqa: B027
        """Release any processes."""
