"""The real time of the program's DataLoaders, which is kept apart from the predictions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Final

from gpufake.report.formatting import counted, format_seconds

_BASIS: Final = "measured on this machine"
#: Less than this share of the predicted time makes no difference to it.
_SHARE: Final = 0.1
#: Less than this may be only the cost of a first call.
_LEAST_SECONDS: Final = 0.1


@dataclass(frozen=True)
class DataLoading:
    batches: int
    #: The most that a loader had.
    workers: int
    #: With workers, their time divided by their number.
    seconds: float
    #: The part of that which the modelled work would not hide.
    starved_seconds: float

    def plus(self, other: DataLoading | None) -> DataLoading:
        if other is None:
            return self
        return DataLoading(
            self.batches + other.batches,
            max(self.workers, other.workers),
            self.seconds + other.seconds,
            self.starved_seconds + other.starved_seconds,
        )

    def starves_gpu(self, predicted_seconds: float) -> bool:
        return 0 < _SHARE * predicted_seconds < self.starved_seconds

    def to_dict(self, predicted_seconds: float) -> dict[str, Any]:
        return {**asdict(self), "starves_gpu": self.starves_gpu(predicted_seconds), "basis": _BASIS}


def worst(loadings: Iterable[DataLoading | None]) -> DataLoading | None:
    """Ranks go at the pace of the slowest."""
    found = filter(None, loadings)
    return max(found, key=lambda each: (each.starved_seconds, each.seconds), default=None)


def loading_line(loading: DataLoading | None, predicted_seconds: float) -> Iterator[str]:
    if loading is None or loading.seconds < max(_LEAST_SECONDS, _SHARE * predicted_seconds):
        return
    verdict = "would keep up with the GPU"
    if loading.starves_gpu(predicted_seconds):
        verdict = f"would starve the GPU for {format_seconds(loading.starved_seconds)}"
    yield (
        f"Data loading ({_BASIS}, and left out above): {format_seconds(loading.seconds)} "
        f"with {counted(loading.workers, 'worker')}, which {verdict}."
    )
