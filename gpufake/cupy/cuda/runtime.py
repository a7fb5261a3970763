"""`cupy.cuda.runtime`: CUDA's runtime calls, on integer handles and addresses."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from gpufake.cupy._core import interchange, queues
from gpufake.cupy.cuda import _capturing, _constants, _errors, _handles, _properties, _raw_copies
from gpufake.cupy.cuda._constants import *  # noqa: F403
from gpufake.cupy.cuda._errors import CUDARuntimeError as CUDARuntimeError
from gpufake.cupy.cuda._pointers import BaseMemory, ManagedMemory, Memory
from gpufake.cupy.cuda._raw_copies import Place, invalid_value
from gpufake.cupy.cuda._stream_ordered import driver_pools as _pools
from gpufake.cupy.cuda.device import Device, gpu_at
from gpufake.cupy.cuda.pinned_memory import PinnedMemory
from gpufake.errors import UnsupportedError
from gpufake.machine.gpu import FIRST_ADDRESS
from gpufake.machine.graphs import Graph as _Graph
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import current
from gpufake.machine.streams import Event, Stream, StreamKind

# The CUDA release of the wheel that gpufake is compared with.
_CUDA_VERSION = 13000
_ATTRIBUTE_NAMES = {
    number: name.removeprefix("cudaDevAttr")
    for name, number in vars(_constants).items()
    if name.startswith("cudaDevAttr")
} | {75: "ComputeCapabilityMajor", 76: "ComputeCapabilityMinor"}  # CuPy has no constants for these.
_ONLY_PROPERTIES = {108: "persistingL2CacheMaxSize", 109: "accessPolicyMaxWindowSize"}


class _Owned:
    """What the program has created through this module and must itself destroy."""

    def __init__(self) -> None:
        self.device_memory: dict[int, BaseMemory] = {}
        #: The stream on which each address from a pool was allocated.
        self.pooled: dict[int, Stream] = {}
        self.host_memory: dict[int, PinnedMemory] = {}
        self.registered: set[int] = set()
        self.streams: dict[int, Stream] = {}
        self.events: dict[int, Event] = {}
        self.graphs: dict[int, _Graph] = {}
        self.peers: set[tuple[int, int]] = set()


def _owned() -> _Owned:
    return current().runtime.extension(_Owned)


# Devices


def driverGetVersion() -> int:
    return _CUDA_VERSION


def runtimeGetVersion() -> int:
    return _CUDA_VERSION


def _getCUDAMajorVersion() -> int:
    return _CUDA_VERSION // 1000


def check_status(status: int) -> None:
    if status:
        raise CUDARuntimeError(status)


def getDeviceCount() -> int:
    return len(current().runtime.gpus)


def getDevice() -> int:
    return current().gpu.index


def setDevice(device: int) -> None:
    Device(device).use()


def getDeviceProperties(device: int) -> dict[str, Any]:
    return _properties.properties(gpu_at(device))


def deviceGetAttribute(attrib: int, device: int) -> int:
    known = Device(device).attributes
    if attrib in _ONLY_PROPERTIES:
        return int(getDeviceProperties(device)[_ONLY_PROPERTIES[attrib]])
    if attrib not in _ATTRIBUTE_NAMES:
        name = f"cupy.cuda.runtime.deviceGetAttribute({attrib})"
        raise UnsupportedError(name, "the GPU profile does not give it")
    return known[_ATTRIBUTE_NAMES[attrib]]


def deviceGetPCIBusId(device: int) -> str:
    return Device(device).pci_bus_id


def deviceGetByPCIBusId(pci_bus_id: str) -> int:
    return Device.from_pci_bus_id(pci_bus_id).id


def deviceSynchronize() -> None:
    context = current()
    context.runtime.synchronize(context.gpu, "deviceSynchronize")


def memGetInfo() -> tuple[int, int]:
    return Device().mem_info


def deviceCanAccessPeer(device: int, peerDevice: int) -> int:
    gpu, peer = gpu_at(device), gpu_at(peerDevice)
    return int(gpu is not peer and gpu.profile.peer_access)


def deviceEnablePeerAccess(peerDevice: int) -> None:
    link = (getDevice(), peerDevice)
    if not deviceCanAccessPeer(*link):
        raise CUDARuntimeError(_errors.PEER_ACCESS_UNSUPPORTED)
    if link in _owned().peers:
        raise CUDARuntimeError(_errors.PEER_ACCESS_ALREADY_ENABLED)
    _owned().peers.add(link)


def deviceDisablePeerAccess(peerDevice: int) -> None:
    link = (getDevice(), gpu_at(peerDevice).index)
    if link not in _owned().peers:
        raise CUDARuntimeError(_errors.PEER_ACCESS_NOT_ENABLED)
    _owned().peers.remove(link)


def profilerStart() -> None:
    """No profiler is attached, and CUDA then does nothing either."""


def profilerStop() -> None:
    """See `profilerStart`."""


# Memory


def _keep(memory: BaseMemory) -> int:
    _owned().device_memory[int(memory)] = memory
    return int(memory)


def malloc(size: int) -> int:
    return _keep(Memory(size))


def mallocManaged(size: int, flags: int = _constants.cudaMemAttachGlobal) -> int:
    return _keep(ManagedMemory(size))


def free(ptr: int) -> None:
    if ptr:
        memory = _owned().device_memory.pop(ptr, None)
        if memory is None:
            raise invalid_value(f"{ptr:#x} is not a live result of malloc.")
        _owned().pooled.pop(ptr, None)
        current().runtime.synchronize(gpu_at(memory.device_id), "cudaFree")


def hostAlloc(size: int, flags: int) -> int:
    memory = PinnedMemory(size, flags)
    _owned().host_memory[memory.ptr] = memory
    return memory.ptr


def freeHost(ptr: int) -> None:
    if ptr and _owned().host_memory.pop(ptr, None) is None:
        raise invalid_value(f"{ptr:#x} is not a live result of hostAlloc.")


def hostRegister(ptr: int, size: int, flags: int) -> None:
    if not 0 < ptr < FIRST_ADDRESS or not _raw_copies.as_byte_count(size):
        raise invalid_value(f"{size} bytes at {ptr:#x} are not memory of the host.")
    if PINNED.overlaps(ptr, size):
        raise CUDARuntimeError(_errors.ALREADY_REGISTERED)
    PINNED.add(ptr, size)
    _owned().registered.add(ptr)


def hostUnregister(ptr: int) -> None:
    if ptr not in _owned().registered:
        raise CUDARuntimeError(_errors.NOT_REGISTERED)
    _owned().registered.remove(ptr)
    PINNED.remove(ptr)


def _on_device(address: int) -> Place:
    place = interchange.locate(operator.index(address))
    if place is None:
        if address >= FIRST_ADDRESS:  # A pool may still hold it, and CUDA would then go ahead.
            raise UnsupportedError("GPU memory that CuPy did not allocate, or has freed")
        raise invalid_value(f"{address:#x} is not an address on a device.")
    return place


@dataclass
class PointerAttributes:
    device: int
    devicePointer: int
    hostPointer: int
    type: int = -1


def pointerGetAttributes(ptr: int) -> PointerAttributes:
    if ptr in PINNED:
        return PointerAttributes(getDevice(), ptr, ptr, _constants.memoryTypeHost)
    if ptr < FIRST_ADDRESS:
        unknown = _constants.cudaInvalidDeviceId
        return PointerAttributes(unknown, 0, ptr, _constants.memoryTypeUnregistered)
    storage, _ = _on_device(ptr)
    if storage.is_managed:
        return PointerAttributes(storage.device.index, ptr, ptr, _constants.memoryTypeManaged)
    return PointerAttributes(storage.device.index, ptr, 0, _constants.memoryTypeDevice)


def pointerGetMemoryType(ptr: int) -> int:
    return pointerGetAttributes(ptr).type


def _anywhere(address: int) -> Place | int:
    """With unified addressing the address tells the side, whatever direction is claimed."""
    return _on_device(address) if address >= FIRST_ADDRESS else operator.index(address)


def _copy(dst: int, src: int, size: int, kind: int, stream: Stream | None) -> None:
    if not _constants.memcpyHostToHost <= kind <= _constants.memcpyDefault:
        raise CUDARuntimeError(_errors.INVALID_DIRECTION)
    if size:
        if stream is not None and min(dst, src) < FIRST_ADDRESS:
            _capturing.check_bare_transfer(stream)
        _raw_copies.copy(_anywhere(dst), _anywhere(src), size, stream)


def memcpy(dst: int, src: int, size: int, kind: int) -> None:
    _copy(dst, src, size, kind, None)


def memcpyAsync(dst: int, src: int, size: int, kind: int, stream: int) -> None:
    _copy(dst, src, size, kind, queues.stream_at(stream))


def memcpyPeer(dst: int, dstDevice: int, src: int, srcDevice: int, size: int) -> None:
    memcpyPeerAsync(dst, dstDevice, src, srcDevice, size, queues.NULL)


def memcpyPeerAsync(
    dst: int, dstDevice: int, src: int, srcDevice: int, size: int, stream: int
) -> None:
    gpu_at(dstDevice)
    gpu_at(srcDevice)
    if size:
        _raw_copies.copy(_on_device(dst), _on_device(src), size, queues.stream_at(stream))


def memset(ptr: int, value: int, size: int) -> None:
    memsetAsync(ptr, value, size, queues.NULL)


def memsetAsync(ptr: int, value: int, size: int, stream: int) -> None:
    if ptr in PINNED:
        raise UnsupportedError("cupy.cuda.runtime.memset of pinned memory")
    if size:
        _raw_copies.fill(_on_device(ptr), value, size, queues.stream_at(stream))


# The stream-ordered allocator


@dataclass
class MemPoolProps:
    allocType: int
    handleType: int
    locationType: int
    devId: int


def memPoolCreate(props: MemPoolProps) -> int:
    if props.allocType != _constants.cudaMemAllocationTypePinned or not props.locationType:
        raise invalid_value("a pool needs cudaMemAllocationTypePinned and a location.")
    if props.locationType != _constants.cudaMemLocationTypeDevice:
        raise UnsupportedError("cupy.cuda.runtime.memPoolCreate of a pool on the host")
    return _pools().create(gpu_at(props.devId)).handle


def memPoolDestroy(pool: int) -> None:
    _pools().destroy(_pools().at(pool))


def deviceGetDefaultMemPool(device: int) -> int:
    return _pools().default_of(gpu_at(device)).handle


def deviceGetMemPool(device: int) -> int:
    return _pools().current_of(gpu_at(device)).handle


def deviceSetMemPool(device: int, pool: int) -> None:
    _pools().choose(gpu_at(device), _pools().at(pool))


def memPoolTrimTo(pool: int, size: int) -> None:
    """The pool may keep more than `size`, but never less."""
    blocks = _pools().at(pool).blocks
    if blocks.used_bytes() >= _raw_copies.as_byte_count(size):
        blocks.free_all_blocks()
    elif blocks.total_bytes > size:
        raise UnsupportedError("cupy.cuda.runtime.memPoolTrimTo that keeps some free memory")


def memPoolGetAttribute(pool: int, attr: int) -> Any:
    found = _pools().at(pool)
    if attr == _constants.cudaMemPoolAttrReservedMemCurrent:
        return found.reserved_bytes()
    if attr == _constants.cudaMemPoolAttrUsedMemCurrent:
        return found.blocks.used_bytes()
    return found.settings[_pool_setting(pool, attr)]


def memPoolSetAttribute(pool: int, attr: int, value: int) -> None:
    _pools().at(pool).settings[_pool_setting(pool, attr)] = _raw_copies.as_byte_count(value)


def _pool_setting(pool: int, attr: int) -> int:
    if attr in (_constants.cudaMemPoolAttrReservedMemHigh, _constants.cudaMemPoolAttrUsedMemHigh):
        raise UnsupportedError("the high-water marks of a cudaMemPool_t")
    if attr not in _pools().at(pool).settings:
        raise invalid_value(f"{attr} is not a setting of a memory pool.")
    return attr


def mallocAsync(size: int, stream: int) -> int:
    return mallocFromPoolAsync(
        size, deviceGetMemPool(queues.stream_at(stream).device.index), stream
    )


def mallocFromPoolAsync(size: int, pool: int, stream: int) -> int:
    source, queue = _pools().at(pool), queues.stream_at(stream)
    if not _raw_copies.as_byte_count(size):
        return 0
    memory = BaseMemory()
    memory._own(source.allocate(size, queue))
    _owned().pooled[int(memory)] = queue
    return _keep(memory)


def freeAsync(ptr: int, stream: int) -> None:
    queue = queues.stream_at(stream)
    if not ptr:
        return
    if ptr not in _owned().device_memory:
        raise invalid_value(f"{ptr:#x} is not a live result of mallocAsync.")
    if _owned().pooled.get(ptr) is not queue:
        raise UnsupportedError("cudaFreeAsync of memory that this stream did not allocate")
    del _owned().pooled[ptr], _owned().device_memory[ptr]


# Streams and events


def streamCreate() -> int:
    return streamCreateWithFlags(_constants.streamDefault)


def streamCreateWithFlags(flags: int) -> int:
    return streamCreateWithPriority(flags, 0)


def streamCreateWithPriority(flags: int, priority: int) -> int:
    if flags not in (_constants.streamDefault, _constants.streamNonBlocking):
        raise invalid_value(f"{flags} is not a stream's flag.")
    stream = _handles.create_stream(non_blocking=bool(flags), priority=priority)
    handle = queues.handle_of(stream)
    _owned().streams[handle] = stream
    return handle


def streamDestroy(stream: int) -> None:
    if stream not in _owned().streams:
        raise CUDARuntimeError(_errors.INVALID_HANDLE)
    current().runtime.retire_stream(_owned().streams.pop(stream))


def streamGetFlags(stream: int) -> int:
    return int(queues.stream_at(stream).kind is StreamKind.NON_BLOCKING)


def streamGetPriority(stream: int) -> int:
    return queues.stream_at(stream).priority


def streamSynchronize(stream: int) -> None:
    current().runtime.synchronize(queues.stream_at(stream), "streamSynchronize")


def streamQuery(stream: int) -> int:
    return current().runtime.query(queues.stream_at(stream))


def streamIsCapturing(stream: int) -> bool:
    return _capturing.is_capturing(queues.stream_at(stream))


def streamBeginCapture(stream: int, mode: int = _constants.streamCaptureModeRelaxed) -> None:
    _capturing.begin(queues.stream_at(stream), mode)


def streamEndCapture(stream: int) -> int:
    return _keep_graph(_capturing.end(queues.stream_at(stream)))


def streamWaitEvent(stream: int, event: int, flags: int = 0) -> None:
    if flags and queues.stream_at(stream) in current().capturing:
        raise UnsupportedError("waiting for an external event inside a CUDA graph")
    current().runtime.wait(queues.stream_at(stream), _handles.event_at(event))


def eventCreate() -> int:
    return eventCreateWithFlags(_constants.eventDefault)


def eventCreateWithFlags(flags: int) -> int:
    handle, event = _handles.create_event(
        timing=not flags & _constants.eventDisableTiming,
        blocking=bool(flags & _constants.eventBlockingSync),
        interprocess=bool(flags & _constants.eventInterprocess),
    )
    _owned().events[handle] = event
    return handle


def eventDestroy(event: int) -> None:
    if _owned().events.pop(event, None) is None:
        raise CUDARuntimeError(_errors.INVALID_HANDLE)


def eventRecord(event: int, stream: int) -> None:
    _handles.record(_handles.event_at(event), queues.stream_at(stream))


def eventSynchronize(event: int) -> None:
    current().runtime.synchronize(_handles.event_at(event), "eventSynchronize")


def eventQuery(event: int) -> int:
    return current().runtime.query(_handles.event_at(event))


def eventElapsedTime(start: int, end: int) -> float:
    return _handles.elapsed_milliseconds(_handles.event_at(start), _handles.event_at(end))


# Graphs


def _keep_graph(graph: _Graph) -> int:
    handle = _handles.new_graph_handle(graph)
    _owned().graphs[handle] = graph
    return handle


def graphInstantiate(graph: int) -> int:
    return _keep_graph(_handles.graph_at(graph).copy())


def graphLaunch(graphExec: int, stream: int) -> None:
    _handles.graph_at(graphExec).replay(queues.stream_at(stream))


def graphUpload(graphExec: int, stream: int) -> None:
    _handles.graph_at(graphExec)
    queues.stream_at(stream)


def graphDestroy(graph: int) -> None:
    if _owned().graphs.pop(graph, None) is None:
        raise invalid_value(f"{graph} is not a live graph that the program owns.")


def graphExecDestroy(graphExec: int) -> None:
    graphDestroy(graphExec)


_getLocalRuntimeVersion = runtimeGetVersion
