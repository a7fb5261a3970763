"""CuPy's pool over the program's own allocator, which is how thinc shares PyTorch's memory."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.machine.cupy_pool import ROUNDING, CupyPool, OutOfMemoryError, _Arena, _Block
from gpufake.machine.gpu import Gpu
from gpufake.machine.storage_bytes import forget_storage
from gpufake.machine.streams import Stream
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Cause, Storage, storage_ids
from gpufake.sites import Site
from gpufake.symbolic.sizes import Size, settled

#: The storage and offset of some bytes, and the object whose death gives them back.
Loan = tuple[Storage, Size, Any]


class LentStorage(Storage):
    """Bytes from the program's own allocator. The log has heard of them only from the lender."""

    def __init__(self, loan: Loan, nbytes: Size) -> None:
        super().__init__()
        whole, offset, self._keeper = loan
        # Writes through the loan would leave the lender's values stale.
        forget_storage(whole, Cause("memory that an allocator lent out", "read the array instead"))
        self.id, self.segment = next(storage_ids) if offset else whole.id, whole.segment
        self.device, self.address, self.nbytes = whole.device, whole.address + offset, nbytes


class _Lease:
    def __init__(self, pool: CupyPool, block: _Block) -> None:
        self._pool, self._block = pool, block

    def __del__(self) -> None:
        self._pool.returned.append(self._block)


class SuppliedPool(CupyPool):
    def __init__(self, gpu: Gpu, borrow: Callable[[int], Loan]) -> None:
        super().__init__(gpu, calls_hooks=False)
        self._borrow = borrow
        self._loans: dict[int, Loan] = {}

    def __del__(self) -> None:  # type: ignore[override]
        """The loans go back by themselves."""

    def allocate(
        self,
        nbytes: Size,
        stream: Stream,
        site: Site,
        meta: TensorMeta | None,
        announced: bool = False,
    ) -> Storage:
        if type(nbytes := settled(nbytes)) is not int:
            raise UnsupportedError("a symbolic size in a pool over the program's own allocator")
        if not nbytes:
            return self.gpu.empty_storage()
        size = (nbytes + (ROUNDING - 1)) & -ROUNDING
        with self._lock:
            arena = self._arenas.get(stream) or self._arenas.setdefault(stream, _Arena())
            self._collect()
            block = arena.take(size) or self._borrow_segment(arena, size)
            self._used_bytes += size
        whole, offset, _ = self._loans[block.segment]
        return LentStorage((whole, offset + block.address, _Lease(self, block)), nbytes)

    def _borrow_segment(self, arena: _Arena, size: int) -> _Block:
        if 0 < self.limit < self.total_bytes + size:
            gc.collect()
            self._release()
            if self.limit < self.total_bytes + size:
                raise OutOfMemoryError(size, self.total_bytes, self.limit)
        loan = self._borrow(size)
        self._loans[id(loan)] = loan
        self.total_bytes += size
        return _Block(arena, id(loan), 0, size)

    def _release(self, stream: Stream | None = None) -> None:
        with self._lock:
            self._collect()
            for arena in [each for key, each in self._arenas.items() if stream in (None, key)]:
                for block in arena.whole_segments():
                    del self._loans[block.segment]
                self.total_bytes -= arena.drop_whole_segments()
