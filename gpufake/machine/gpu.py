"""One modelled GPU, and the driver's allocator on it."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from gpufake.errors import DeviceMemoryError
from gpufake.machine import events
from gpufake.machine.ledger import Ledger
from gpufake.machine.log import Log
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.roles import Role
from gpufake.machine.streams import Stream, StreamKind
from gpufake.meta.device import Device
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage, storage_ids
from gpufake.sites import Site, call_site
from gpufake.symbolic.sizes import Size, settled

if TYPE_CHECKING:
    from gpufake.machine.runtime import Runtime

# Above every host address, so that C code which follows a fake pointer faults instead of
# corrupting the host's data.
FIRST_ADDRESS = 1 << 60
ADDRESS_SPAN = 1 << 54
ALIGNMENT = 512

allocator_ids = itertools.count(1)
_Storage = TypeVar("_Storage", bound=Storage)
#: The fields of an `events.Request`.
Request = tuple[int, int, int, int, int, tuple[int, ...] | None, str | None, bool]


class Allocator(Protocol):
    def __call__(
        self, nbytes: Size, stream: Stream, site: Site, meta: TensorMeta | None, /
    ) -> Storage: ...


class DriverMemoryError(DeviceMemoryError, RuntimeError):
    """cudaMalloc failed."""

    def __init__(self) -> None:
        super().__init__("cudaErrorMemoryAllocation: out of memory")


class Gpu(Device):
    __slots__ = ("allocator", "index", "log", "profile")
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
        #: What this process has taken from the driver.
        self._taken = 0
        self.has_context = False
        self._ledger = Ledger(self, rounding=1)
        self._driver_id = next(allocator_ids)
        self.restart_room()

    @property
    def free_bytes(self) -> int:
        free = self.memory_bytes - self.profile.context_bytes - self._taken
        neighbours = self.runtime.neighbours
        return free if neighbours is None else max(free - neighbours.held_by_others(self.index), 0)

    def _take(self, nbytes: int) -> None:
        self._taken += nbytes
        self.has_context = True
        if self.runtime.neighbours is not None:
            self.runtime.neighbours.hold(self.index, self.profile.context_bytes + self._taken)

    def restart_room(self) -> None:
        self._least_obtainable = self.memory_bytes
        self.log.append(events.Room(self.index, self.free_bytes, self.memory_bytes))

    def refit(self, profile: GpuProfile) -> None:
        self.profile, self.model, self.memory_bytes = profile, profile.key, profile.memory_bytes
        self.compute_capability = profile.compute_capability
        self.restart_room()

    def count_room(self, cached_bytes: Callable[[], int] = int) -> None:
        """Call it after taking memory. `cached_bytes` is what the taker could give back."""
        free = self.free_bytes
        # Walking a cache takes time, and says little while the GPU is far from full.
        if free < min(self._least_obtainable, self.memory_bytes // 4):
            self._least_obtainable = min(self._least_obtainable, free + cached_bytes())
        self.log.append(events.Room(self.index, free, self._least_obtainable))

    def count_workspace(self, nbytes: Size) -> None:
        """One whose size is an estimate."""
        if type(nbytes) is int:
            self.log.append(events.Workspace(self.index, nbytes))

    def lend_to_nccl(self, nbytes: int) -> bool:
        """Whether there was room. A negative size gives memory back."""
        is_granted = nbytes <= self.free_bytes
        self.log.append(events.Lend(self.index, nbytes, is_granted))
        if is_granted:
            self._take(nbytes)
            self.count_room()
        return is_granted

    def reserve(self, nbytes: int, *, managed: bool = False) -> int | None:
        """The address of new memory from the driver, or None if it does not fit.

        Managed memory may be oversubscribed, so it always fits, and gives way to other memory.
        """
        if self.runtime.captures.by_stream:
            self.runtime.captures.check_malloc()
        if not managed:
            if nbytes > self.free_bytes:
                return None
            self._take(nbytes)
        self.log.append(events.Reserve(self.index, nbytes))
        return self.next_address(nbytes)

    def next_address(self, nbytes: int) -> int:
        offset = Gpu._next_offset
        Gpu._next_offset = (offset + nbytes + ALIGNMENT) // ALIGNMENT * ALIGNMENT % ADDRESS_SPAN
        return FIRST_ADDRESS + self.index * ADDRESS_SPAN + offset

    def release(self, nbytes: int, *, managed: bool = False) -> None:
        """cudaFree, which first waits for the whole device."""
        self.log.append(events.Synchronize(call_site().id, 0, 0, self.index))
        if not managed:
            self._take(-nbytes)
        self.log.append(events.Reserve(self.index, -nbytes))

    def request(
        self,
        allocator: int,
        nbytes: Size,
        stream: Stream,
        site: Site,
        meta: TensorMeta | None,
        is_optional: bool = False,
    ) -> Request:
        shape, dtype = (None, None) if meta is None else (meta.shape, meta.dtype.name)
        return site.id, self.log.scope(), allocator, stream.id, nbytes, shape, dtype, is_optional

    def place(
        self,
        storage: _Storage,
        request: Request,
        address: int,
        segment: int,
        nbytes: int,
        formula: Any = None,
    ) -> _Storage:
        """Fill in a new storage, for which `nbytes` have been set aside, and tell the log."""
        storage.id, storage.device, storage.nbytes = next(storage_ids), self, request[4]
        storage.address, storage.segment = address, segment
        event = events.Allocate(*request, storage.id, self.index, address, nbytes, formula)
        storage.allocation = event
        self.log.append(event)
        return storage

    def log_free(self, storage: Storage, free: type[events.Free] = events.Free) -> None:
        if (made := storage.allocation) is not None:
            self.log.append(
                free(made.site, made.storage, made.device, made.nbytes, made.formula, storage.role)
            )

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
        is_optional: bool = False,
    ) -> Storage:
        """An `Allocator` with no pool: cudaMalloc now, cudaFree when the storage dies."""
        if type(nbytes := settled(nbytes)) is not int:
            return self._ledger.allocate(nbytes, stream, site, meta)
        if nbytes == 0:
            return self.empty_storage()
        request = self.request(
            0 if managed else self._driver_id, nbytes, stream, site, meta, is_optional
        )
        self.log.append(events.Configure(self._driver_id, "driver", self.index, None))
        address = self.reserve(nbytes, managed=managed)
        if address is None:
            self.log.append(events.Refuse(*request))
            self.log.add(events.Exhaust(site.id, self.index, nbytes))
            raise DriverMemoryError
        self.count_room()
        storage = self.place(_DriverStorage(), request, address, address, nbytes)
        storage.is_managed = managed
        self.log.flush_if_full()
        return storage


class _DriverStorage(Storage):
    device: Gpu

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():
            self.device.log_free(self)
            self.device.release(self.nbytes, managed=self.is_managed)


def label(storage: Storage, role: Role) -> None:
    """The first label counts, and holds for the storage's whole life."""
    if storage.role is None and (made := storage.allocation) is not None:
        storage.role = role
        event = events.Label(made.storage, made.device, made.nbytes, role)
        cast(Gpu, storage.device).log.append(event)
