"""The driver's functions that numba calls, as `cuda.bindings.driver` has them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from cuda.bindings import driver as binding
from numba.cuda.cudadrv import driver as numba_driver

from gpufake.cupy.cuda import _handles
from gpufake.cupy.cuda import runtime as cudart
from gpufake.cupy.cuda._errors import MEMORY_ALLOCATION, CUDADriverError, CUDARuntimeError
from gpufake.cupy.cuda._raw_copies import Place
from gpufake.errors import DeviceMemoryError, UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.numba import _devices, _memory
from gpufake.numba._streams import stream_at

#: What a program would call the functions that are lacking.
_FEATURES = {
    "cuIpc": "sharing numba.cuda's memory between processes",
    "cuOccupancy": "numba.cuda's queries of occupancy",
}


def function_named(name: str) -> Callable[..., Any]:
    """It returns the call's results, and raises what numba would for a status."""
    if name not in _FUNCTIONS:
        getattr(binding, name)
        return functools.partial(_refuse, name)
    function = _FUNCTIONS[name]

    def call(*arguments: Any) -> Any:
        numba_driver.driver._detect_fork()
        try:
            return function(*arguments)
        except (CUDARuntimeError, CUDADriverError, DeviceMemoryError) as error:
            status = binding.CUresult(getattr(error, "status", MEMORY_ALLOCATION))
            message = f"Call to {name} results in {status.name}"
            raise numba_driver.CudaAPIError(status, message) from error

    call.__name__ = name
    return call


def _refuse(name: str, *arguments: Any) -> NoReturn:
    feature = next((text for start, text in _FEATURES.items() if name.startswith(start)), None)
    raise UnsupportedError(feature or f"{name}, called through numba.cuda")


def _nothing(*arguments: Any) -> None:
    pass


def _allocate(nbytes: int) -> Any:
    if nbytes > current().gpu.free_bytes:
        # numba would do the first and try again, and a failure on the way would be a finding.
        _devices.free_pending()
        _memory.release_pool()
    return binding.CUdeviceptr(_memory.allocate(nbytes))


def _address_range(address: Any) -> tuple[Any, int]:
    storage, _ = _memory.place_at(int(address))
    return binding.CUdeviceptr(storage.address), int(storage.nbytes)


def _device_pointer(attribute: Any, address: Any) -> Any:
    if attribute != binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        raise UnsupportedError(f"cuPointerGetAttribute({attribute.name})")
    _memory.place_at(int(address))
    return binding.CUdeviceptr(int(address))


def _on_device(address: Any) -> Place:
    return _memory.place_at(int(address))


def _queue(handle: Any) -> Stream | None:
    return None if handle is None else stream_at(handle)


def _copier(
    find_target: Callable[[Any], Place | int], find_source: Callable[[Any], Place | int]
) -> Callable[..., None]:
    def copy(target: Any, source: Any, nbytes: int, stream: Any = None) -> None:
        if nbytes:
            _memory.copy(find_target(target), find_source(source), nbytes, _queue(stream))

    return copy


def _fill(address: Any, byte: int, nbytes: int, stream: Any = None) -> None:
    _memory.fill(int(address), byte, nbytes, _queue(stream))


def _wait(target: Any, reason: str) -> None:
    current().runtime.synchronize(target, reason)


def _query_event(event: Any) -> None:
    if status := cudart.eventQuery(int(event)):
        raise CUDADriverError(status)


def _add_callback(stream: Any, callback: Any, data: int, flags: int) -> None:
    function = numba_driver.CFUNCTYPE(None, *[numba_driver.c_void_p] * 3)(int(callback))
    current().runtime.call_back(stream_at(stream), lambda: function(int(stream), 0, data))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cuInit": _nothing,
    "cuDriverGetVersion": cudart.driverGetVersion,
    "cuProfilerStart": _nothing,
    "cuProfilerStop": _nothing,
    # Devices and contexts. numba itself frees what a context owns.
    "cuDeviceGetCount": cudart.getDeviceCount,
    "cuDeviceGetAttribute": _devices.attribute,
    "cuDeviceCanAccessPeer": lambda own, peer: cudart.deviceCanAccessPeer(own, int(peer)),
    "cuDevicePrimaryCtxRelease": _nothing,
    "cuDevicePrimaryCtxReset": _nothing,
    "cuCtxGetCurrent": _devices.current_context,
    "cuCtxGetDevice": cudart.getDevice,
    "cuCtxPushCurrent": _devices.push,
    "cuCtxPopCurrent": _devices.pop,
    "cuCtxEnablePeerAccess": lambda peer, flags: cudart.deviceEnablePeerAccess(int(peer) - 1),
    "cuCtxSynchronize": lambda: _wait(current().gpu, "cuda.synchronize"),
    # Memory
    "cuMemGetInfo": cudart.memGetInfo,
    "cuMemAlloc": _allocate,
    "cuMemAllocManaged": lambda n, flags: binding.CUdeviceptr(_memory.allocate(n, managed=True)),
    "cuMemFree": lambda address: _memory.free(int(address)),
    "cuMemGetAddressRange": _address_range,
    "cuPointerGetAttribute": _device_pointer,
    "cuMemHostAlloc": cudart.hostAlloc,
    "cuMemFreeHost": _memory.free_pinned,
    "cuMemHostRegister": lambda address, nbytes, flags: _memory.pin(address, nbytes),
    "cuMemHostUnregister": _memory.unpin,
    "cuMemHostGetDevicePointer": lambda at, flags: binding.CUdeviceptr(_memory.map_to_device(at)),
    **dict.fromkeys(["cuMemcpyHtoD", "cuMemcpyHtoDAsync"], _copier(_on_device, int)),
    **dict.fromkeys(["cuMemcpyDtoH", "cuMemcpyDtoHAsync"], _copier(int, _on_device)),
    **dict.fromkeys(["cuMemcpyDtoD", "cuMemcpyDtoDAsync"], _copier(_on_device, _on_device)),
    **dict.fromkeys(["cuMemsetD8", "cuMemsetD8Async"], _fill),
    # Streams and events
    "cuStreamCreate": lambda flags: binding.CUstream(cudart.streamCreateWithFlags(flags)),
    "cuStreamDestroy": lambda stream: cudart.streamDestroy(int(stream)),
    "cuStreamSynchronize": lambda stream: _wait(stream_at(stream), "Stream.synchronize"),
    "cuStreamWaitEvent": lambda stream, event, flags: current().runtime.wait(
        stream_at(stream), _handles.event_at(event)
    ),
    "cuStreamAddCallback": _add_callback,
    "cuEventCreate": lambda flags: binding.CUevent(cudart.eventCreateWithFlags(flags)),
    "cuEventDestroy": cudart.eventDestroy,
    "cuEventRecord": lambda event, on: _handles.record(_handles.event_at(event), stream_at(on)),
    "cuEventQuery": _query_event,
    "cuEventSynchronize": lambda event: _wait(_handles.event_at(event), "Event.synchronize"),
    "cuEventElapsedTime": cudart.eventElapsedTime,
    # Modules. The split between cache and shared memory is not modelled.
    "cuLibraryGetGlobal": lambda module, name: module.variable(name.decode()),
    "cuLibraryUnload": _nothing,
    "cuKernelSetCacheConfig": _nothing,
    "cuKernelSetAttribute": _nothing,
}
