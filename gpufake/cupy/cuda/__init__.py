"""`cupy.cuda`: devices, streams, events and memory."""

from gpufake.cupy import _missing
from gpufake.cupy.cuda import (
    device,
    graph,
    memory,
    memory_hook,
    nvtx,
    pinned_memory,
    profiler,
    runtime,
    stream,
)
from gpufake.cupy.cuda.device import Device, get_device_id
from gpufake.cupy.cuda.graph import Graph
from gpufake.cupy.cuda.memory import (
    BaseMemory,
    ManagedMemory,
    Memory,
    MemoryAsync,
    MemoryAsyncPool,
    MemoryPointer,
    MemoryPool,
    PythonFunctionAllocator,
    UnownedMemory,
    alloc,
    get_allocator,
    malloc_async,
    malloc_managed,
    set_allocator,
    using_allocator,
)
from gpufake.cupy.cuda.memory_hook import MemoryHook
from gpufake.cupy.cuda.pinned_memory import (
    PinnedMemory,
    PinnedMemoryPointer,
    PinnedMemoryPool,
    alloc_pinned_memory,
    set_pinned_memory_allocator,
)
from gpufake.cupy.cuda.runtime import runtimeGetVersion as get_local_runtime_version
from gpufake.cupy.cuda.stream import (
    Event,
    ExternalStream,
    Stream,
    get_current_stream,
    get_elapsed_time,
)

__all__ = [
    "BaseMemory",
    "Device",
    "Event",
    "ExternalStream",
    "Graph",
    "ManagedMemory",
    "Memory",
    "MemoryAsync",
    "MemoryAsyncPool",
    "MemoryHook",
    "MemoryPointer",
    "MemoryPool",
    "PinnedMemory",
    "PinnedMemoryPointer",
    "PinnedMemoryPool",
    "PythonFunctionAllocator",
    "Stream",
    "UnownedMemory",
    "alloc",
    "alloc_pinned_memory",
    "device",
    "get_allocator",
    "get_current_stream",
    "get_device_id",
    "get_elapsed_time",
    "get_local_runtime_version",
    "graph",
    "is_available",
    "malloc_async",
    "malloc_managed",
    "memory",
    "memory_hook",
    "nvtx",
    "pinned_memory",
    "profiler",
    "runtime",
    "set_allocator",
    "set_pinned_memory_allocator",
    "stream",
    "using_allocator",
]


def __getattr__(name: str) -> object:
    """Most programs have no kernels of their own, and need not load the compiler."""
    if name in ("Function", "Module"):
        return getattr(_missing.load(f"{__name__}.function"), name)
    raise AttributeError(name)


def is_available() -> bool:
    return True


def get_nvcc_path() -> str | None:
    from gpufake.machine.kernels.compiler import find_nvcc

    return find_nvcc()
