"""The range in which four real times out of five lie, from the errors of a run's parts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Final

from gpufake.analysis.times import Basis, Spread

if TYPE_CHECKING:
    from gpufake.analysis.clock.device import Operation

# Each is the 10th and the 90th percentile of real over predicted time, on held-out rows, as the
# scripts in benchmarks/times/ print them: for a GPU that was fitted, and for one that was left out.
_BY_FAMILY: Final = {
    "matmul": (Spread(0.92, 1.14), Spread(0.85, 1.2)),
    "pointwise": (Spread(0.93, 1.12), Spread(0.88, 1.2)),
    "convolution": (Spread(0.8, 1.25), Spread(0.75, 1.3)),
    "attention": (Spread(0.85, 1.2), Spread(0.8, 1.25)),
    "collective": (Spread(0.85, 1.2), Spread(0.8, 1.3)),
    "triton": (Spread(0.8, 1.25), Spread(0.8, 1.25)),
}
_LIKE_POINTWISE: Final = ("reduction", "softmax", "layer norm", "tensor lists")
HOST: Final = Spread(0.75, 1.35)
#: Assumptions, for the models that have no timings and for work that is not known.
_UNTIMED: Final = Spread(0.6, 1.7)
_UNKNOWN: Final = Spread(0.5, 10.0)


def spread_of(operations: Iterable[Operation]) -> Spread:
    """Errors are taken to go the same way, since launches share their GPU and their models."""
    total = low = high = 0.0
    for each in operations:
        seconds, spread = sum(seconds for _, seconds in each.tally.values()), _own(each)
        total, low, high = total + seconds, low + seconds * spread.low, high + seconds * spread.high
    return Spread(low / total, high / total) if total else Spread()


def _own(operation: Operation) -> Spread:
    if operation.basis is Basis.UNKNOWN:
        return _UNKNOWN
    family = "pointwise" if operation.family.endswith(_LIKE_POINTWISE) else operation.family
    spreads = next((each for name, each in _BY_FAMILY.items() if name in family), None)
    return _UNTIMED if spreads is None else spreads[operation.basis is Basis.SCALED]
