"""What a device says about itself: its profile, and limits that every CUDA GPU shares."""

from __future__ import annotations

import re
import uuid
from typing import Any

from gpufake.machine.gpu import Gpu
from gpufake.machine.kernels.occupancy import reserved_shared_bytes, resident_blocks
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.runtime import current

_XYZ, _LAYERED = ("X", "Y", "Z"), ("Width", "Height", "Layers")
_VOLUME = ("Width", "Height", "Depth")
_ROWS = ("Width", "Layers")
#: Limits by property, as on every GPU since Pascal, with the stem and endings of its attributes.
_EXTENTS: dict[str, tuple[str, tuple[str, ...], tuple[int, ...]]] = {
    "maxThreadsDim": ("MaxBlockDim", _XYZ, (1024, 1024, 64)),
    "maxGridSize": ("MaxGridDim", _XYZ, (2**31 - 1, 65535, 65535)),
    "maxTexture1D": ("MaxTexture1D", _VOLUME, (131072,)),
    "maxTexture1DMipmap": ("MaxTexture1DMipmapped", _VOLUME, (32768,)),
    "maxTexture1DLayered": ("MaxTexture1DLayered", _ROWS, (32768, 2048)),
    "maxTexture2D": ("MaxTexture2D", _VOLUME, (131072, 65536)),
    "maxTexture2DMipmap": ("MaxTexture2DMipmapped", _VOLUME, (32768, 32768)),
    "maxTexture2DLinear": (
        "MaxTexture2DLinear",
        ("Width", "Height", "Pitch"),
        (131072, 65000, 2097120),
    ),
    "maxTexture2DGather": ("MaxTexture2DGather", _VOLUME, (32768, 32768)),
    "maxTexture2DLayered": ("MaxTexture2DLayered", _LAYERED, (32768, 32768, 2048)),
    "maxTexture3D": ("MaxTexture3D", _VOLUME, (16384, 16384, 16384)),
    "maxTexture3DAlt": ("MaxTexture3D", ("WidthAlt", "HeightAlt", "DepthAlt"), (8192, 8192, 32768)),
    "maxTextureCubemap": ("MaxTextureCubemap", _VOLUME, (32768,)),
    "maxTextureCubemapLayered": ("MaxTextureCubemapLayered", _ROWS, (32768, 2046)),
    "maxSurface1D": ("MaxSurface1D", _VOLUME, (32768,)),
    "maxSurface1DLayered": ("MaxSurface1DLayered", _ROWS, (32768, 2048)),
    "maxSurface2D": ("MaxSurface2D", _VOLUME, (131072, 65536)),
    "maxSurface2DLayered": ("MaxSurface2DLayered", _LAYERED, (32768, 32768, 2048)),
    "maxSurface3D": ("MaxSurface3D", _VOLUME, (16384, 16384, 16384)),
    "maxSurfaceCubemap": ("MaxSurfaceCubemap", _VOLUME, (32768,)),
    "maxSurfaceCubemapLayered": ("MaxSurfaceCubemapLayered", _ROWS, (32768, 2046)),
}
#: The width in bits of the bus to memory, by a word of the GPU's name.
_BUS_WIDTHS = {
    **dict.fromkeys(("P4", "T4"), 256),
    **dict.fromkeys(("P100", "V100"), 4096),
    **dict.fromkeys(("A100", "H100"), 5120),
    **dict.fromkeys(("A10G", "A40", "A6000", "3090", "L40S", "4090"), 384),
    "L4": 192,
    "5090": 512,
}
_USUAL_BUS_WIDTH = 4096


class PartialFacts(dict[str, Any]):
    """The facts that are known. A nominal one is not listed, and is noted when it is read."""

    def __init__(self, source: str, known: dict[str, Any], nominal: dict[str, Any]) -> None:
        super().__init__(known)
        self._source, self._nominal = source, nominal

    def __missing__(self, key: str) -> Any:
        value = self._nominal[key]
        note_nominal(f"{self._source}[{key!r}]")
        return value

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(key) or key in self._nominal

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def note_nominal(name: str) -> None:
    message = f"{name} is nominal: it varies with the board, the host or the driver"
    current().runtime.note("estimate", "note", message)


def place_on_bus(gpu: Gpu) -> tuple[int, int, int]:
    """Its PCI domain, bus and device."""
    return 0, gpu.index + 1, 0


def _nominal_facts(gpu: Gpu) -> list[tuple[str, str, Any]]:
    """Those that vary with the board, the host or the driver's settings, as a server has them."""
    profile = gpu.profile
    is_coherent = int("GH200" in profile.name)
    ratio = round(profile.flops["float32"] / profile.flops["float64"])
    is_server = int("GeForce" not in profile.name)
    can_pin_l2 = profile.compute_capability >= (8, 0)
    domain, bus, slot = place_on_bus(gpu)
    words = re.split("[ -]", profile.name)
    widths = [] if "NVL" in words else [_BUS_WIDTHS[word] for word in _BUS_WIDTHS.keys() & words]
    # Programs multiply the width by the clock to get the bandwidth, with two transfers a cycle.
    width = min(widths, default=_USUAL_BUS_WIDTH)
    return [
        ("GlobalMemoryBusWidth", "memoryBusWidth", width),
        ("MemoryClockRate", "memoryClockRate", round(profile.memory_bandwidth * 4 / width / 1000)),
        ("PciDomainId", "pciDomainID", domain),
        ("PciBusId", "pciBusID", bus),
        ("PciDeviceId", "pciDeviceID", slot),
        ("Integrated", "integrated", 0),
        ("IsMultiGpuBoard", "isMultiGpuBoard", 0),
        ("MultiGpuBoardGroupID", "multiGpuBoardGroupID", gpu.index),
        ("EccEnabled", "ECCEnabled", is_server),
        ("AsyncEngineCount", "asyncEngineCount", 2),
        ("GpuOverlap", "deviceOverlap", 1),
        ("ComputeMode", "computeMode", 0),
        ("KernelExecTimeout", "kernelExecTimeoutEnabled", 0),
        ("CooperativeMultiDeviceLaunch", "cooperativeMultiDeviceLaunch", 1),
        ("SingleToDoublePrecisionPerfRatio", "singleToDoublePrecisionPerfRatio", ratio),
        ("HostNativeAtomicSupported", "hostNativeAtomicSupported", is_coherent),
        ("PageableMemoryAccess", "pageableMemoryAccess", is_coherent),
        (
            "PageableMemoryAccessUsesHostPageTables",
            "pageableMemoryAccessUsesHostPageTables",
            is_coherent,
        ),
        ("DirectManagedMemAccessFromHost", "directManagedMemAccessFromHost", is_coherent),
        ("MaxTexture1DLinearWidth", "maxTexture1DLinear", 1 << 28),
        ("HostRegisterSupported", "", 1),
        ("HostRegisterReadOnlySupported", "", 1),
        ("MemoryPoolsSupported", "", 1),
        ("MemoryPoolSupportedHandleTypes", "", 1),  # File descriptors.
        ("SparseCudaArraySupported", "", 1),
        ("MaxTimelineSemaphoreInteropSupported", "", 1),
        ("GPUDirectRDMASupported", "", is_server),
        ("GPUDirectRDMAFlushWritesOptions", "", 1),  # From the host.
        ("GPUDirectRDMAWritesOrdering", "", 100 * can_pin_l2),  # For the owning device, or none.
        ("CanFlushRemoteWrites", "", 0),
        *[(f"Reserved{number}", "", 0) for number in (92, 93, 94)],
        ("", "persistingL2CacheMaxSize", can_pin_l2 * profile.l2_bytes * 5 // 8),
        ("", "accessPolicyMaxWindowSize", can_pin_l2 * (128 << 20)),
        ("", "uuid", uuid.UUID(int=gpu.index + 1).bytes),
        ("", "luid", b""),
        ("", "luidDeviceNodeMask", 0),
    ]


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
        ("ComputePreemptionSupported", "computePreemptionSupported", int(major >= 6)),
        ("ConcurrentManagedAccess", "concurrentManagedAccess", int(major >= 6)),
        ("CanUseHostPointerForRegisteredMem", "canUseHostPointerForRegisteredMem", 1),
        ("GlobalL1CacheSupported", "globalL1CacheSupported", 1),
        ("LocalL1CacheSupported", "localL1CacheSupported", 1),
        ("MaxPitch", "memPitch", 2**31 - 1),
        ("TextureAlignment", "textureAlignment", 512),
        ("TexturePitchAlignment", "texturePitchAlignment", 32),
        ("SurfaceAlignment", "surfaceAlignment", 512),
        ("TccDriver", "tccDriver", 0),
        (
            "ReservedSharedMemoryPerBlock",
            "reservedSharedMemPerBlock",
            reserved_shared_bytes(profile),
        ),
        ("MaxBlocksPerMultiprocessor", "maxBlocksPerMultiProcessor", resident_blocks(profile)),
    ]


def attributes(gpu: Gpu) -> PartialFacts:
    known = {name: value for name, _, value in _facts(gpu.profile)}
    known["ClockRate"] = round(gpu.profile.clock_hz / 1000)
    for stem, endings, limits in _EXTENTS.values():
        known.update((stem + end, limit) for end, limit in zip(endings, limits, strict=False))
    nominal = {name: value for name, _, value in _nominal_facts(gpu) if name}
    return PartialFacts("cupy.cuda.Device.attributes", known, nominal)


def properties(gpu: Gpu) -> PartialFacts:
    profile = gpu.profile
    known: dict[str, Any] = {
        "name": profile.name.encode(),
        "totalGlobalMem": profile.memory_bytes,
        # CUDA 13 dropped this key, but programs written for CUDA 12 read it.
        "clockRate": round(profile.clock_hz / 1000),
    }
    known.update((name, value) for _, name, value in _facts(profile))
    for name, (_, _, limits) in _EXTENTS.items():
        known[name] = limits if limits[1:] else limits[0]
    nominal = {name: value for _, name, value in _nominal_facts(gpu) if name}
    return PartialFacts("cupy.cuda.runtime.getDeviceProperties", known, nominal)
