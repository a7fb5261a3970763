"""The figures of `torch.cuda.memory_stats`."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, Final

from gpufake.machine import compiled
from gpufake.machine.torch_allocator.blocks import Pool

#: In the order of `Figure` in blocks.h.
_OF_BLOCKS: Final = (
    "allocation",
    "allocated_bytes",
    "active",
    "active_bytes",
    "requested_bytes",
    "inactive_split",
    "inactive_split_bytes",
)
_COUNTERS: Final = (
    "num_alloc_retries",
    "num_ooms",
    "num_sync_all_streams",
    "num_device_alloc",
    "num_device_free",
    "num_oom_rejections",
)
_POOLS: Final = ("all", "large_pool", "small_pool")
_FIELDS: Final = ("current", "peak", "allocated", "freed")


class Figures:
    """Some quantities, each with its `_FIELDS` for each of the `_POOLS`, in one flat array."""

    def __init__(self, *names: str) -> None:
        self._names = names
        self.values = array("q", [0] * len(names) * len(_POOLS) * len(_FIELDS))

    def change(self, name: str, pool: Pool, amount: int) -> None:
        compiled.required().count(self.values, self._names.index(name), pool.is_small, amount)

    def to_dict(self) -> dict[str, dict[str, dict[str, int]]]:
        values = iter(self.values)
        return {
            name: {pool: dict(zip(_FIELDS, values, strict=False)) for pool in _POOLS}
            for name in self._names
        }


class Statistics:
    def __init__(self) -> None:
        self.counters = dict.fromkeys(_COUNTERS, 0)
        self.reserved_bytes = 0
        self.figures = Figures(*_OF_BLOCKS, "segment", "reserved_bytes")
        self.oversize = Figures("oversize_allocations", "oversize_segments")
        self._private: defaultdict[Hashable, Figures] = defaultdict(lambda: Figures("reserved"))

    def count_reservation(self, pool: Pool, nbytes: int, segments: int) -> None:
        """Memory came from the driver, or went back if `nbytes` is negative."""
        self.counters["num_device_alloc" if nbytes > 0 else "num_device_free"] += 1
        self.reserved_bytes += nbytes
        self.figures.change("segment", pool, segments)
        self.figures.change("reserved_bytes", pool, nbytes)
        if pool.group.key is not None:
            self._private[pool.group.key].change("reserved", pool, nbytes)

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.counters,
            **self.figures.to_dict(),
            "reserved_bytes_by_private_pools": {
                key: figures.to_dict()["reserved"] for key, figures in self._private.items()
            },
            **{name: pools["all"] for name, pools in self.oversize.to_dict().items()},
        }

    def reset_peaks(self) -> None:
        for each in (self.figures, self.oversize, *self._private.values()):
            each.values[1::4] = each.values[::4]

    def reset_accumulated(self) -> None:
        self.counters.update(dict.fromkeys(_COUNTERS, 0))
        for each in (self.figures, self.oversize, *self._private.values()):
            each.values[2::4] = each.values[3::4] = array("q", [0]) * (len(each.values) // 4)
