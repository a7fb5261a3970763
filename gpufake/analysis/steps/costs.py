"""Where one step's time goes, and how much of the GPU's peak it uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Final, NamedTuple, TypeVar

import numpy as np

from gpufake.analysis.clock import ranges
from gpufake.analysis.clock.ledger import WAIT_FOR_RANKS
from gpufake.analysis.cost import Cost, family_of, predict
from gpufake.analysis.cost.prediction import sizes_of, traffic_of
from gpufake.analysis.steps import model
from gpufake.analysis.steps.window import KERNELS, Array, Window
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Engine, Plan
from gpufake.symbolic.sizes import estimate

_Key = TypeVar("_Key", bound=Hashable)
#: A kernel that uses less of both the arithmetic and the bandwidth is bound by its latency.
_SMALL: Final = 0.3
_ALL_THE_TIME: Final = 0.95
_ROUNDING: Final = 1e-6


class _Work(NamedTuple):
    name: str
    bound: str
    products: int = 0
    flops: int = 0
    #: Seconds that the products, all arithmetic, and the traffic would take at the peak rates.
    least: tuple[float, float, float] = (0.0, 0.0, 0.0)


class Costs:
    """Of the calls at these positions."""

    def __init__(self, window: Window, rows: Array, profile: GpuProfile) -> None:
        self._running, self._idle = window.running[rows], window.idle[rows]
        busy = window.busy[rows]
        self._host_busy = float(busy.sum())
        # Another GPU's kernels, of other steps or threads, can take the moments of this one's.
        alone = max((each[rows] for each in window.alone), key=np.sum, default=self._running)
        if alone.sum() > (self._running.sum() + self._idle.sum()) * (1 + _ROUNDING):
            self._running, self._idle = alone, np.zeros(len(rows))
        # The backlog of an earlier, slower step can hide the host's time, but not for ever.
        if (hidden := busy.sum() - self._running.sum() - self._idle.sum()) > 0:
            self._idle = self._idle + hidden * busy / busy.sum()
        self.each: Array = self._running + self._idle
        self.seconds = float(self.each.sum())
        used, self._work_at = np.unique(window.work_at[rows], return_inverse=True)
        plans = (window.work[each] for each in used.tolist())
        self._plans = [(each, predict(each, profile)) if each else None for each in plans]
        self._profile = profile
        is_waiting = np.bincount(self._work_at, window.calls["work"][rows] == WAIT_FOR_RANKS)
        self._work = [
            _work(each[0], each[1], profile) if each else _without_work(bool(waits))
            for each, waits in zip(self._plans, is_waiting, strict=True)
        ]
        has_products = any(each.products for each in self._work)
        flops = [each.products if has_products else each.flops for each in self._work]
        self.flops: Array = np.array(flops, float)[self._work_at]
        devices = len(np.unique(window.calls["device"][rows][window.calls["work"][rows] > 0]))
        least = np.array([each.least for each in self._work])[self._work_at].sum(axis=0)
        shares = np.minimum(least / (self.seconds * max(devices, 1)), 1).tolist()
        self.peak_share, self.bandwidth_share = shares[0 if has_products else 1], shares[2]

    def _by_work(self, seconds: Array) -> list[float]:
        return np.bincount(self._work_at, seconds).tolist()  # type: ignore[no-any-return]

    def by_operation(self) -> dict[str, float]:
        return totals((each.name for each in self._work), self._by_work(self.each))

    def by_bound(self) -> dict[str, float]:
        bounds = [*(each.bound for each in self._work), model.HOST]
        return totals(bounds, [*self._by_work(self._running), float(self._idle.sum())])

    def bound(self) -> str:
        is_host = self._host_busy >= _ALL_THE_TIME * self.seconds
        return model.HOST if is_host else next(iter(self.by_bound()))

    def range(self) -> tuple[float, float]:
        """Either side may be the slower, within its own errors."""
        running = self._by_work(self._running)
        device = ranges.spread_of(
            (ranges.model_of(each[0], self._profile), each[1].basis, seconds)
            for each, seconds in zip(self._plans, running, strict=True)
            if each
        )
        idle = float(self._idle.sum())
        low, high = (
            max(sum(running) * own + idle * host, self._host_busy * host)
            for own, host in zip(device, ranges.HOST, strict=True)
        )
        return min(low, self.seconds), high


def totals(keys: Iterable[_Key], amounts: Iterable[float]) -> dict[_Key, float]:
    """Largest first, without zeros."""
    found: defaultdict[_Key, float] = defaultdict(float)
    for key, amount in zip(keys, amounts, strict=True):
        found[key] += amount
    return {key: n for key, n in sorted(found.items(), key=lambda each: -each[1]) if n > 0}


def _without_work(is_waiting: bool) -> _Work:
    if is_waiting:
        return _Work("wait for other ranks", model.OTHER_RANKS)
    return _Work("other calls of the host", model.HOST)


def _work(plan: Plan, cost: Cost, profile: GpuProfile) -> _Work:
    family = family_of(plan)
    if family == "collective" or plan.engine not in KERNELS:
        return _Work(plan.name, model.COMMUNICATION if family == "collective" else model.COPIES)
    bound = model.ARITHMETIC if cost.compute > cost.bandwidth else model.BANDWIDTH
    if max(cost.compute, cost.bandwidth) < _SMALL:
        bound = model.SMALL_KERNELS
    flops, is_product = int(estimate(plan.flops) or 0), plan.engine is Engine.MATMUL
    computing = flops / profile.peak_flops(plan.dtype.name, matmul=is_product) if plan.dtype else 0
    is_product = is_product or family in ("matmul", "convolution")
    least = computing * is_product, computing, traffic_of(plan) / profile.memory_bandwidth
    return _Work(plan.name, bound, _unmasked(plan, flops) * is_product, flops, least)


def _unmasked(plan: Plan, flops: int) -> int:
    """By custom, the flops of causal attention include the scores that its mask hides."""
    if not family_of(plan).endswith("attention"):
        return flops
    _, queries, keys, _, _, is_causal, _ = sizes_of(plan)
    side = min(queries, keys)
    seen = side * (side + 1) // 2 + (queries - side) * keys
    return flops * queries * keys // seen if is_causal and seen else flops
