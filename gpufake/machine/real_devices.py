"""Finds real CuPy and its GPUs, and describes them as profiles."""

from __future__ import annotations

import importlib
import sys
from dataclasses import dataclass, replace
from typing import Any

from gpufake.errors import BackingError
from gpufake.machine.profiles import GpuProfile, builtin_profiles, estimated_context_bytes

# Each field of a profile that a device reports as an attribute.
_ATTRIBUTES = {
    "multiprocessors": "cudaDevAttrMultiProcessorCount",
    "max_threads_per_multiprocessor": "cudaDevAttrMaxThreadsPerMultiProcessor",
    "shared_memory_per_block_optin": "cudaDevAttrMaxSharedMemoryPerBlockOptin",
    "shared_memory_per_multiprocessor": "cudaDevAttrMaxSharedMemoryPerMultiprocessor",
    "l2_bytes": "cudaDevAttrL2CacheSize",
}


@dataclass(frozen=True)
class RealDevice:
    profile: GpuProfile
    #: The built-in profile that lent its rates, if it is of another model and nobody chose it.
    stand_in: GpuProfile | None


def load_real_cupy(user: str) -> Any:
    """Real CuPy, which sees at least one device. `user` names what needs it, for the error."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if is_absent else f"does not load: {_gist(error)}"
        raise BackingError(f"{user} needs a GPU and CuPy, and CuPy {problem}") from None
    if cupy is sys.modules.get("gpufake.cupy"):
        raise BackingError(
            f"{user} needs the real CuPy, and `import cupy` gives gpufake's here; "
            "use plain `python`, without `gpufake run` or gpufake.install()"
        )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except (RuntimeError, OSError) as error:
        raise BackingError(f"{user} found no GPU: {_gist(error)}") from None
    if count < 1:
        raise BackingError(f"{user} found no GPU: CUDA counts no devices")
    return cupy


def _gist(error: Exception) -> str:
    """CuPy's import errors are banners of many lines, which end with the original error."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" =")]
    return lines[-1] if lines else type(error).__name__


def describe_devices(cupy: Any, count: int | None, rates: GpuProfile | None) -> list[RealDevice]:
    """The first `count` devices, or all. `rates` gives what a device does not report."""
    runtime = cupy.cuda.runtime
    present = runtime.getDeviceCount()
    if count is not None and count > present:
        raise BackingError(f'gpus={count} was asked for, and backing="cuda" found {present}')
    return [_describe(runtime, index, count or present, rates) for index in range(count or present)]


def _describe(runtime: Any, index: int, count: int, rates: GpuProfile | None) -> RealDevice:
    properties = runtime.getDeviceProperties(index)
    name = properties["name"].decode(errors="replace")
    capability = (properties["major"], properties["minor"])
    facts = {
        field: runtime.deviceGetAttribute(getattr(runtime, attribute), index)
        for field, attribute in _ATTRIBUTES.items()
    }
    facts["clock_hz"] = 1e3 * runtime.deviceGetAttribute(runtime.cudaDevAttrClockRate, index)
    facts["memory_bytes"] = properties["totalGlobalMem"]
    facts = {field: value for field, value in facts.items() if value}  # Zero means "not reported".
    if peers := [peer for peer in range(count) if peer != index]:
        facts["peer_access"] = all(runtime.deviceCanAccessPeer(index, peer) for peer in peers)

    def distance(profile: GpuProfile) -> tuple[int, ...]:
        return (
            abs(profile.compute_capability[0] - capability[0]),
            abs(profile.compute_capability[1] - capability[1]),
            profile.name != name,
            abs(profile.multiprocessors - facts["multiprocessors"]),
            abs(profile.memory_bytes - facts["memory_bytes"]),
        )

    base = rates or min(builtin_profiles().values(), key=distance)
    # A partition of a GPU may carry its name, but has fewer multiprocessors.
    is_same_model = not any(distance(base)[:-1])
    key = base.key if is_same_model else name
    profile = replace(base, key=key, name=name, compute_capability=capability, **facts)
    if not (is_same_model or rates):
        threads = profile.max_threads_per_multiprocessor
        context = estimated_context_bytes(profile.multiprocessors, threads)
        profile = replace(profile, context_bytes=context)
    return RealDevice(profile, None if is_same_model or rates else base)
