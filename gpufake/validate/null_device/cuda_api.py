"""The null device's answers to CUDA's runtime and driver calls."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from gpufake.validate.null_device.device import NullDevice

TOTAL_MEMORY = 80 << 30

_H100 = {
    "MultiProcessorCount": 132, "WarpSize": 32,
    "MaxThreadsPerBlock": 1024, "MaxThreadsPerMultiProcessor": 2048,
    "MaxBlockDimX": 1024, "MaxBlockDimY": 1024, "MaxBlockDimZ": 64,
    "MaxGridDimX": 2**31 - 1, "MaxGridDimY": 65535, "MaxGridDimZ": 65535,
    "MaxSharedMemoryPerBlock": 48 << 10, "MaxSharedMemoryPerBlockOptin": 227 << 10,
    "CooperativeLaunch": 1, "ManagedMemory": 1, "MemoryPoolsSupported": 1,
}  # fmt: skip


def runtime_api(device: NullDevice, runtime: ModuleType) -> dict[str, Callable[..., Any]]:
    """Stand-ins for ``cupy_backends.cuda.api.runtime``, by name."""
    log, new, copy = device.log, device.new_handle, device.memcpy
    attributes = {getattr(runtime, f"cudaDevAttr{k}"): v for k, v in _H100.items()}
    attributes.update({75: 9, 76: 0})  # Compute capability; the enum has no Python name.
    properties: dict[str, Any] = {k[0].lower() + k[1:]: v for k, v in _H100.items()}
    properties.update(major=9, minor=0, totalGlobalMem=TOTAL_MEMORY)

    def mem_info() -> tuple[int, int]:
        sizes = [n for p, n in device.allocations.items() if device.owner(p) == device.current]
        return TOTAL_MEMORY - sum(sizes), TOTAL_MEMORY

    def pointer_attributes(ptr: int) -> Any:
        kind = device.memory_type(ptr)
        owner = max(device.owner(ptr), 0) if kind else -2
        return runtime.PointerAttributes(owner, ptr if kind else 0, ptr * (kind < 2), kind)

    def elapsed_milliseconds(start: int, end: int) -> float:
        log("event_elapsed", f"event {start} to event {end}")
        return 1.0

    ignored = (
        "_ensure_context _deviceEnsurePeerAccess deviceEnablePeerAccess "
        "graphDestroy graphExecDestroy graphUpload profilerStart profilerStop "
        "memAdvise memPrefetchAsync hostRegister hostUnregister"
    )
    return dict.fromkeys(ignored.split(), lambda *args: None) | {
        "driverGetVersion": lambda: 13000,
        "runtimeGetVersion": lambda: 13000,
        "getDeviceCount": lambda: device.device_count,
        "getDevice": lambda: device.current,
        "setDevice": device.set_current,
        "deviceGetAttribute": lambda attribute, index: attributes.get(attribute, 0),
        "getDeviceProperties": lambda index: {**properties, "name": device.names[index].encode()},
        "deviceCanAccessPeer": lambda index, peer: int(index != peer),
        "deviceSynchronize": lambda: log("device_sync"),
        "memGetInfo": mem_info,
        "malloc": device.malloc,
        "mallocManaged": lambda size, flags=0: device.malloc(size),
        "mallocAsync": device.malloc,
        "free": device.free,
        "freeAsync": device.free,
        "hostAlloc": device.host_alloc,
        "freeHost": device.host_free,
        "pointerGetAttributes": pointer_attributes,
        "pointerGetMemoryType": device.memory_type,
        "memcpy": lambda dst, src, n, kind: copy(dst, src, n),
        "memcpyAsync": lambda dst, src, n, kind, s: copy(dst, src, n, s),
        "memcpyPeer": lambda dst, i, src, j, n: copy(dst, src, n),
        "memcpyPeerAsync": lambda dst, i, src, j, n, s: copy(dst, src, n, s),
        "memset": lambda ptr, value, n: log("memset", "", 0, n),
        "memsetAsync": lambda ptr, value, n, s: log("memset", "", s, n),
        "streamCreate": device.create_stream,
        "streamCreateWithFlags": device.create_stream,
        "streamCreateWithPriority": device.create_stream,
        "streamDestroy": lambda s: log("stream_destroy", "", s),
        "streamGetFlags": lambda s: device.objects.get(s, (0, 0))[0],
        "streamGetPriority": lambda s: device.objects.get(s, (0, 0))[1],
        "streamQuery": lambda s: device.query(s, "stream_query", "", s),
        "streamSynchronize": lambda s: device.synchronize(s, "stream_sync", "", s),
        "streamWaitEvent": lambda s, e, flags=0: log("event_wait", f"event {e}", s),
        "streamAddCallback": lambda s, fn, arg, flags=0: fn(s, 0, arg),
        "launchHostFunc": lambda s, fn, arg: fn(arg),
        "streamBeginCapture": device.begin_capture,
        "streamEndCapture": device.end_capture,
        "streamIsCapturing": lambda s: s in device.capturing,
        "graphInstantiate": lambda graph: new(),
        "graphLaunch": lambda graph, s: log("graph_launch", f"graph {graph}", s),
        "eventCreate": device.create_event,
        "eventCreateWithFlags": device.create_event,
        "eventDestroy": lambda e: log("event_destroy", f"event {e}"),
        "eventRecord": lambda e, s: log("event_record", f"event {e}", s),
        "eventQuery": lambda e: device.query(e, "event_query", f"event {e}"),
        "eventSynchronize": lambda e: device.synchronize(e, "event_sync", f"event {e}"),
        "eventElapsedTime": elapsed_milliseconds,
    }


def driver_api(device: NullDevice) -> dict[str, Callable[..., Any]]:
    """Stand-ins for ``cupy_backends.cuda.api.driver``, by name."""
    return {
        "ctxGetCurrent": lambda: 1,
        "ctxGetDevice": lambda: device.current,
        "moduleLoadData": lambda image: device.new_handle(),
        "moduleUnload": lambda module: None,
        "moduleGetFunction": lambda module, name: device.new_handle(name),
        "moduleGetGlobal": lambda module, name: device.malloc(0),
        "funcGetAttribute": lambda attribute, function: 1024 if attribute == 0 else 0,
        "funcSetAttribute": lambda function, attribute, value: None,
        "occupancyMaxActiveBlocksPerMultiprocessor": lambda f, block, smem: 2048 // block,
        "launchKernel": device.launch,
        "launchCooperativeKernel": device.launch,
    }
