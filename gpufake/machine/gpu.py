"""One modelled GPU, and the driver's allocator on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from gpufake.errors import DeviceMemoryError
from gpufake.machine.headroom import Headroom
from gpufake.machine.ledger import Ledger
from gpufake.machine.log import ALLOCATE, EXHAUSTED, FREE, RESERVE, SYNCHRONIZE, Entry, Log
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.streams import Stream, StreamKind
from gpufake.meta.device import Device
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage, storage_ids
from gpufake.sites import UNKNOWN_SITE, Site
from gpufake.symbolic.sizes import Size, settled

if TYPE_CHECKING:
    from gpufake.machine.runtime import Runtime

# Above every host address, so that C code which follows a fake pointer faults instead of
# corrupting the host's data.
FIRST_ADDRESS = 1 << 60
ADDRESS_SPAN = 1 << 54
ALIGNMENT = 512


class Allocator(Protocol):
    def __call__(
        self, nbytes: Size, stream: Stream, site: Site, meta: TensorMeta | None, /
    ) -> Storage: ...


class DriverMemoryError(DeviceMemoryError, RuntimeError):
    """cudaMalloc failed."""

    def __init__(self) -> None:
        super().__init__("cudaErrorMemoryAllocation: out of memory")


class Gpu(Device):
    #: Where arrays get their memory, unless a thread has its own allocator.
    allocator: Allocator
    # Shared, so that an address names one storage even after its machine has been left.
    _next_offset = 0

    def __init__(self, index: int, profile: GpuProfile, runtime: Runtime) -> None:
        super().__init__(index, profile.key, profile.memory_bytes, profile.compute_capability)
        self.profile = profile
        self.runtime = runtime
        self.log: Log = runtime.log
        self.default_stream = Stream(self, StreamKind.LEGACY, 0)
        self.free_bytes = profile.memory_bytes - profile.context_bytes
        #: What NCCL holds now. Like the context, it is no part of the reserved memory.
        self.nccl_bytes = 0
        self._ledger = Ledger(self, rounding=1)
        self.restart_headroom()

    def restart_headroom(self) -> None:
        self.headroom = Headroom(self.free_bytes, self.memory_bytes, self.nccl_bytes)

    def refit(self, profile: GpuProfile) -> None:
        used = self.profile.memory_bytes - self.profile.context_bytes - self.free_bytes
        self.free_bytes = profile.memory_bytes - profile.context_bytes - used
        self.profile, self.model, self.memory_bytes = profile, profile.key, profile.memory_bytes
        self.compute_capability = profile.compute_capability
        self.restart_headroom()

    def count_room(self, cached_bytes: Callable[[], int] = int) -> None:
        """Call it after taking memory. `cached_bytes` is what the taker could give back."""
        headroom, free = self.headroom, self.free_bytes
        headroom.least_free = min(headroom.least_free, free)
        # Walking a cache takes time, and says little while the GPU is far from full.
        if free < min(headroom.least_obtainable, self.memory_bytes // 4):
            headroom.least_obtainable = min(headroom.least_obtainable, free + cached_bytes())

    def lend_to_nccl(self, nbytes: int) -> bool:
        """Whether there was room. A negative size gives memory back."""
        if nbytes > self.free_bytes:
            return False
        self.free_bytes -= nbytes
        self.nccl_bytes += nbytes
        self.headroom.nccl_bytes = max(self.headroom.nccl_bytes, self.nccl_bytes)
        if nbytes > 0:
            self.count_room()
        return True

    def reserve(self, nbytes: int, *, managed: bool = False) -> int | None:
        """The address of new memory from the driver, or None if it does not fit.

        Managed memory may be oversubscribed, so it always fits, and gives way to other memory.
        """
        if self.runtime.captures.by_stream:
            self.runtime.captures.check_malloc()
        if not managed:
            if nbytes > self.free_bytes:
                return None
            self.free_bytes -= nbytes
        self.log.entries.append((RESERVE, self.index, nbytes))
        return self.next_address(nbytes)

    def next_address(self, nbytes: int) -> int:
        offset = Gpu._next_offset
        Gpu._next_offset = (offset + nbytes + ALIGNMENT) // ALIGNMENT * ALIGNMENT % ADDRESS_SPAN
        return FIRST_ADDRESS + self.index * ADDRESS_SPAN + offset

    def release(self, nbytes: int, *, managed: bool = False) -> None:
        """cudaFree, which first waits for the whole device."""
        self.log.entries.append((SYNCHRONIZE, UNKNOWN_SITE, self, 0, None))
        if not managed:
            self.free_bytes += nbytes
        self.log.entries.append((RESERVE, self.index, -nbytes))

    def empty_storage(self) -> Storage:
        """Zero bytes, at the null address."""
        storage = Storage()
        storage.id, storage.device, storage.address, storage.nbytes = next(storage_ids), self, 0, 0
        return storage

    def malloc(
        self,
        nbytes: Size,
        stream: Stream,
        site: Site,
        meta: TensorMeta | None,
        *,
        managed: bool = False,
    ) -> Storage:
        """An `Allocator` with no pool: cudaMalloc now, cudaFree when the storage dies."""
        if type(nbytes := settled(nbytes)) is not int:
            return self._ledger.allocate(nbytes, stream, site, meta)
        if nbytes == 0:
            return self.empty_storage()
        address = self.reserve(nbytes, managed=managed)
        if address is None:
            self.log.add((EXHAUSTED, site, self.index, nbytes))
            raise DriverMemoryError
        self.count_room()
        identity = next(storage_ids)
        entry = (ALLOCATE, site, stream, identity, self.index, address, nbytes, meta)
        self.log.add(entry)
        storage = _DriverStorage(self, entry, managed)
        storage.id, storage.nbytes = identity, nbytes
        storage.address = storage.segment = address
        return storage


class _DriverStorage(Storage):
    device: Gpu

    def __init__(self, gpu: Gpu, entry: Entry, managed: bool) -> None:
        self.device = gpu
        self.is_managed = managed
        self.entry = entry

    def __del__(self) -> None:
        self.device.log.entries.append((FREE, self.entry))
        self.device.release(self.nbytes, managed=self.is_managed)
