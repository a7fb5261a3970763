"""What a device says about itself: its profile, and limits that every CUDA GPU shares."""

from __future__ import annotations

from typing import Any, NoReturn

from gpufake.errors import UnsupportedError
from gpufake.machine.profiles import GpuProfile

_BLOCK_LIMITS = (1024, 1024, 64)
_GRID_LIMITS = (2**31 - 1, 65535, 65535)


class PartialFacts(dict[str, Any]):
    """The facts that are known. CUDA gives many more, so asking for another is unsupported."""

    def __init__(self, source: str, known: dict[str, Any]) -> None:
        super().__init__(known)
        self._source = source

    def __missing__(self, key: object) -> NoReturn:
        raise UnsupportedError(f"{self._source}[{key!r}]", "the GPU profile does not give it")

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or self.__missing__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key]


def _facts(profile: GpuProfile) -> list[tuple[str, str, int]]:
    """Each fact that is both an attribute and a property: its two names, and its value."""
    major, minor = profile.compute_capability
    return [
        ("ComputeCapabilityMajor", "major", major),
        ("ComputeCapabilityMinor", "minor", minor),
        ("MultiProcessorCount", "multiProcessorCount", profile.multiprocessors),
        ("L2CacheSize", "l2CacheSize", profile.l2_bytes),
        (
            "MaxThreadsPerMultiProcessor",
            "maxThreadsPerMultiProcessor",
            profile.max_threads_per_multiprocessor,
        ),
        (
            "MaxSharedMemoryPerBlockOptin",
            "sharedMemPerBlockOptin",
            profile.shared_memory_per_block_optin,
        ),
        (
            "MaxSharedMemoryPerMultiprocessor",
            "sharedMemPerMultiprocessor",
            profile.shared_memory_per_multiprocessor,
        ),
        ("MaxThreadsPerBlock", "maxThreadsPerBlock", 1024),
        ("MaxSharedMemoryPerBlock", "sharedMemPerBlock", 48 << 10),
        ("TotalConstantMemory", "totalConstMem", 64 << 10),
        ("WarpSize", "warpSize", 32),
        ("MaxRegistersPerBlock", "regsPerBlock", 64 << 10),
        ("MaxRegistersPerMultiprocessor", "regsPerMultiprocessor", 64 << 10),
        ("ConcurrentKernels", "concurrentKernels", 1),
        ("UnifiedAddressing", "unifiedAddressing", 1),
        ("ManagedMemory", "managedMemory", 1),
        ("CanMapHostMemory", "canMapHostMemory", 1),
        ("StreamPrioritiesSupported", "streamPrioritiesSupported", 1),
        ("CooperativeLaunch", "cooperativeLaunch", int(major >= 6)),
    ]


def attributes(profile: GpuProfile) -> PartialFacts:
    known = {name: value for name, _, value in _facts(profile)}
    known["ClockRate"] = round(profile.clock_hz / 1000)
    for axis, block, grid in zip("XYZ", _BLOCK_LIMITS, _GRID_LIMITS, strict=True):
        known[f"MaxBlockDim{axis}"], known[f"MaxGridDim{axis}"] = block, grid
    return PartialFacts("cupy.cuda.Device.attributes", known)


def properties(profile: GpuProfile) -> PartialFacts:
    known: dict[str, Any] = {
        "name": profile.name.encode(),
        "totalGlobalMem": profile.memory_bytes,
        "maxThreadsDim": _BLOCK_LIMITS,
        "maxGridSize": _GRID_LIMITS,
        # CUDA 13 dropped this key, but programs written for CUDA 12 read it.
        "clockRate": round(profile.clock_hz / 1000),
    }
    known.update((name, value) for _, name, value in _facts(profile))
    return PartialFacts("cupy.cuda.runtime.getDeviceProperties", known)
