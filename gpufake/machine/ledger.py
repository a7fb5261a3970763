"""Storages of symbolic size. No pool can place them, so they are only counted."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from gpufake.machine.events import Reserve
from gpufake.machine.streams import Stream
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage
from gpufake.sites import Site
from gpufake.symbolic.errors import NO_HINT, SymbolicError
from gpufake.symbolic.sizes import Size, ceil_div, estimate

if TYPE_CHECKING:
    from gpufake.machine.gpu import Gpu

# The addresses between two such storages, which is more than any GPU holds.
_SPACING = 1 << 40


class SymbolicBytes(NamedTuple):
    """A size before its allocator rounds it up, which is left until a formula is wanted."""

    nbytes: Any
    rounding: int

    def rounded(self, nbytes: Size | None = None) -> Size:
        return ceil_div(self.nbytes if nbytes is None else nbytes, self.rounding) * self.rounding


def total_of(held: Counter[SymbolicBytes]) -> Size:
    return sum(count * size.rounded() for size, count in list(held.items()))


def check_environment(sizes: Iterable[Any], shape_env: object) -> None:
    for size in sizes:
        if type(size) is not int and getattr(size, "env", shape_env) is not shape_env:
            raise SymbolicError(f"{size} is of another shape environment than this machine's")


class Ledger:
    """The symbolic storages of one allocator."""

    def __init__(self, gpu: Gpu, rounding: int) -> None:
        self.gpu = gpu
        self.held: Counter[SymbolicBytes] = Counter()
        self._rounding = rounding

    def allocate(
        self, nbytes: Size, stream: Stream, site: Site, meta: TensorMeta | None
    ) -> Storage:
        gpu, size = self.gpu, SymbolicBytes(nbytes, self._rounding)
        check_environment([nbytes], gpu.runtime.shape_env)
        likely = estimate(nbytes)
        if likely is None:
            gpu.runtime.note("skipped", "note", NO_HINT, site)
        counted = 0 if likely is None else size.rounded(max(likely, 0))
        self.held[size] += 1
        gpu.log.append(Reserve(gpu.index, counted))
        request, address = gpu.request(0, nbytes, stream, site, meta), gpu.next_address(_SPACING)
        return gpu.place(_SymbolicStorage(self), request, address, address, counted, size)


class _SymbolicStorage(Storage):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        held, gpu, made = self._ledger.held, self._ledger.gpu, self.allocation
        if made is None or is_exiting():
            return
        held[made.formula] -= 1
        if not held[made.formula]:
            del held[made.formula]
        gpu.log_free(self)
        gpu.log.append(Reserve(gpu.index, -made.nbytes))
