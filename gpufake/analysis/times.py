"""Where a run's predicted time goes, and what it rests on.

Reports hold these, so this module must load without the cost models, which need NumPy.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Final, NamedTuple, TypeVar

from gpufake.sites import Site


class Basis(Enum):
    """What a prediction rests on, most trusted first."""

    BENCHED = "measured by gpufake bench"
    MEASURED = "measured on this model of GPU"
    SCALED = "scaled from a data sheet"
    UNKNOWN = "unknown work, counted as one pass over its operands"


class Spent(NamedTuple):
    """Device time, with each launch counted as if it ran alone."""

    launches: int
    seconds: float
    #: The least trusted of the launches'.
    basis: Basis


_Key = TypeVar("_Key")
_TRUST: Final = list(Basis)


def added_up(rows: Iterable[tuple[_Key, Spent]]) -> dict[_Key, Spent]:
    totals: dict[_Key, Spent] = {}
    for key, spent in rows:
        launches, seconds, basis = totals.get(key) or (0, 0.0, spent.basis)
        basis = max(basis, spent.basis, key=_TRUST.index)
        totals[key] = Spent(launches + spent.launches, seconds + spent.seconds, basis)
    return dict(sorted(totals.items(), key=lambda item: -item[1].seconds))


class PathShare(NamedTuple):
    host_seconds: float
    device_seconds: float


class Spread(NamedTuple):
    """Factors on a predicted time. Four real times out of five lie between the products."""

    low: float = 1.0
    high: float = 1.0


class DeviceTime(NamedTuple):
    kernel_seconds: float
    #: Of the whole run, with no kernel or copy under way.
    idle_share: float


@dataclass(frozen=True)
class TimeBreakdown:
    """Each mapping has its largest entry first."""

    seconds: float = 0.0
    devices: tuple[DeviceTime, ...] = ()
    by_line: Mapping[Site, Spent] = field(default_factory=dict)
    by_operation: Mapping[str, Spent] = field(default_factory=dict)
    by_basis: Mapping[Basis, Spent] = field(default_factory=dict)
    #: The chain of calls and launches that the end of the run waits for. It adds up to `seconds`.
    critical_path: Mapping[Site, PathShare] = field(default_factory=dict)
    #: What the host's times rest on.
    host_basis: str | None = None
    #: How long streams and the host wait for other ranks to arrive.
    waiting_seconds: float = 0.0
    host_spread: Spread = field(default_factory=Spread)
    device_spread: Spread = field(default_factory=Spread)
    #: Without the copies.
    kernel_spread: Spread = field(default_factory=Spread)
    #: By the operation's name.
    spreads: Mapping[str, Spread] = field(default_factory=dict)

    @property
    def launches(self) -> int:
        return sum(each.launches for each in self.by_basis.values())

    @property
    def path_totals(self) -> PathShare:
        shares = self.critical_path.values()
        return PathShare(
            sum(each.host_seconds for each in shares), sum(each.device_seconds for each in shares)
        )

    @property
    def is_host_bound(self) -> bool:
        host, device = self.path_totals
        return host > device

    def range_of(self, share: PathShare) -> tuple[float, float]:
        low, high = (
            share.host_seconds * host + share.device_seconds * device
            for host, device in zip(self.host_spread, self.device_spread, strict=True)
        )
        return low, high

    @property
    def range(self) -> tuple[float, float]:
        """However fast the host, the devices still have their work to do."""
        host = min(self.path_totals.host_seconds, self.seconds)
        low, high = self.range_of(PathShare(host, self.seconds - host))
        busy = self.seconds * (1 - min((each.idle_share for each in self.devices), default=1))
        return max(low, busy * self.device_spread.low), max(high, busy * self.device_spread.high)

    def basis_shares(self) -> dict[Basis, float]:
        total = sum(each.seconds for each in self.by_basis.values())
        return {basis: each.seconds / total for basis, each in self.by_basis.items() if total}
