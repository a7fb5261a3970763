"""One step's memory by phase and by module, and what the steps leave behind."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import Final, NamedTuple

import numpy as np

from gpufake.analysis.steps.window import Array, Window
from gpufake.machine.scopes import PHASE_MASK, Phase

_STEPS_OF_GROWTH: Final = 8
#: Memory may grow only once in so many steps, which takes this many such groups to believe.
_STRIDES: Final = (1, 2, 3, 4, 5, 8, 10, 20, 50, 100)
_LEAST_GROUPS: Final = 4
#: One array that is made anew, and larger, in each step grows by about as much each time.
_EVENNESS: Final = 0.5


class StepMemory:
    """On the device that is fullest between these positions of the changes."""

    def __init__(self, window: Window, low: int, high: int, allocated: Sequence[int]) -> None:
        """`allocated` is what each device holds after the last change."""
        devices, nbytes = window.changes["device"].astype(int), window.changes["nbytes"]
        held = np.array(allocated) - np.bincount(devices[low:], nbytes[low:], len(allocated))
        levels = [
            start + np.r_[0, np.cumsum(nbytes[low:high] * (devices[low:high] == device))]
            for device, start in enumerate(held)
        ]
        device = max(range(len(levels)), key=lambda each: levels[each].max())
        is_own = devices[low:high] == device
        self._changes = window.changes[low:high][is_own]
        self._levels = levels[device][1:][is_own]
        self._is_new = self._changes["nbytes"] > 0
        self._phases = self._changes["scope"].astype(int) & PHASE_MASK
        self.peak = int(levels[device].max())
        # A phase that allocates nothing has what is there when it launches.
        positions = window.changes_at - low
        within = (positions >= 0) & (positions <= high - low)
        self._at_launches = levels[device][positions[within]], window.phases[within]

    def peak_in(self, phase: Phase) -> int:
        levels, phases = self._at_launches
        own = self._levels[self._is_new & (self._phases == phase)]
        return int(
            max(own.max(initial=0), 0 if own.size else levels[phases == phase].max(initial=0))
        )

    def saved(self) -> Array:
        """The forward pass's allocations that are alive when the first backward pass allocates."""
        backward = np.flatnonzero(self._is_new & (self._phases == Phase.BACKWARD))
        return self._alive(int(backward[0]) if backward.size else 0)

    def at_peak(self) -> Array:
        """What outlives the step is no activation, nor is a gradient that the optimizer gets."""
        if not self._levels.size:
            return self._alive(0)
        alive = self._alive(int(self._levels.argmax()) + 1)
        is_backward = alive["scope"].astype(int) & PHASE_MASK != Phase.FORWARD
        lasts = np.isin(alive["storage"], self._alive(len(self._changes))["storage"])
        return alive[~(is_backward & lasts)]  # type: ignore[no-any-return]

    def _alive(self, count: int) -> Array:
        changes, is_new = self._changes[:count], self._is_new[:count]
        return changes[is_new & ~np.isin(changes["storage"], changes["storage"][~is_new])]  # type: ignore[no-any-return]


class Growth(NamedTuple):
    device: int
    #: In each step, by the site that allocates it, largest first.
    by_site: dict[int, int]
    #: The peak grows faster than that if each step copies all that it has kept.
    of_peak: int


def growth(window: Window, positions: Array, least_steps: int) -> Growth | None:
    """What has grown in each of the latest steps, or else in each group of them."""
    for stride in _STRIDES:
        ends = positions[(len(positions) - 1) % stride :: stride][-_STEPS_OF_GROWTH - 1 :]
        if len(ends) <= (least_steps if stride == 1 else _LEAST_GROUPS):
            break
        # Sizes that vary at random would pass for even growth at one stride or another.
        counts_only = stride > 1 or len(ends) == least_steps + 1
        if found := _growth_between(window, positions, ends, stride, counts_only=counts_only):
            return found
    return None


def _growth_between(
    window: Window, every: Array, positions: Array, stride: int, *, counts_only: bool
) -> Growth | None:
    """Sizes that vary have not grown, nor a full cache, nor a list that has been as long before."""
    changes = window.changes[positions[0] : positions[-1]]
    steps = np.repeat(np.arange(len(positions) - 1), np.diff(positions))
    found = []
    for device in np.unique(changes["device"]).tolist():
        own = changes["device"] == device
        sites, site_at = np.unique(changes["site"][own], return_inverse=True)
        nbytes, counts = np.zeros((2, len(sites), len(positions) - 1))
        np.add.at(nbytes, (site_at, steps[own]), changes["nbytes"][own])
        np.add.at(counts, (site_at, steps[own]), np.sign(changes["nbytes"][own]))
        is_even = nbytes.min(axis=1) >= _EVENNESS * nbytes.max(axis=1)
        has_more = (counts > 0).all(axis=1) | (is_even & (not counts_only))
        grows = has_more & (nbytes > 0).all(axis=1)
        for at in np.flatnonzero(grows):
            grows[at] = not _was_emptied(window, device, sites[at], every, positions[0])
        # The first of them may also have made what lasts, such as a library's workspace.
        means = nbytes[:, 1:].mean(axis=1) / stride
        # A loop may only move memory, as one that converts a list of arrays does.
        if grows.any() and means.sum() >= _EVENNESS * means[grows].sum():
            pairs = sorted(zip(means[grows].tolist(), sites[grows].tolist(), strict=True))[::-1]
            peaks = np.full(len(positions) - 1, -np.inf)
            np.maximum.at(peaks, steps[own], np.cumsum(changes["nbytes"][own]))
            by_site = {int(site): ceil(n) for n, site in pairs}
            found.append(Growth(int(device), by_site, round(np.median(np.diff(peaks)) / stride)))
    return max(found, key=lambda each: sum(each.by_site.values()), default=None)


def _was_emptied(window: Window, device: float, site: float, positions: Array, before: int) -> bool:
    """Whether the line held as much after an earlier step, as in the epoch before."""
    changes = window.changes[: positions[-1]]
    is_own = (changes["device"] == device) & (changes["site"] == site)
    levels = np.r_[0, np.cumsum(changes["nbytes"] * is_own)]
    return bool(levels[positions[positions < before]].max(initial=-np.inf) >= levels[-1])
