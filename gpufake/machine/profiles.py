"""GPU profiles: what a device reports about itself, and how fast it can go."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, Final

from gpufake.json_files import JsonFileError, check_header, quote, read, read_json
from gpufake.machine.profile_data import BUILTIN_GPUS
from gpufake.machine.profile_names import keys_named

__all__ = ["GpuProfile", "ProfileError", "builtin_profiles", "load_profile"]

FORMAT: Final = "gpufake-profile"
#: Version 2 adds "measured" and "bench", which `gpufake bench` writes.
BENCH_VERSION: Final = 2
#: Version 3 adds the rate "float4_tensor".
VERSION: Final = 3
REHEARSAL_FORMAT: Final = "gpufake-bench-rehearsal"

# Most of a context is the local memory that the driver sets aside for every thread that can be
# resident. This line passes just above the sizes in published out-of-memory messages.
_CONTEXT_BASE_BYTES: Final = 40 * 2**20
_CONTEXT_BYTES_PER_THREAD: Final = 2400

_MAX_FILE_BYTES: Final = 2**20
_MAX_FILE_DEPTH: Final = 16

# The units that can run a matrix product of each dtype, best first.
_MATMUL_UNITS: Final = {
    "float64": ("float64_tensor",),
    "complex128": ("float64_tensor",),
    "tf32": ("tf32",),
    "float16": ("float16_tensor",),
    "bfloat16": ("bfloat16_tensor",),
    "float8": ("float8_tensor", "float16_tensor"),
    "float4": ("float4_tensor", "float8_tensor", "float16_tensor"),
    "int8": ("int8_tensor",),
    "uint8": ("int8_tensor",),
}


class ProfileError(ValueError):
    """A GPU name or a profile file cannot be used. The message is one line."""


class _Figures(Mapping[str, float]):
    """Read-only like `MappingProxyType`, but also hashable and picklable."""

    def __init__(self, rates: Mapping[str, float]) -> None:
        self._rates = dict(rates)

    def __getitem__(self, unit: str) -> float:
        return self._rates[unit]

    def __contains__(self, unit: object) -> bool:
        return unit in self._rates

    def __iter__(self) -> Iterator[str]:
        return iter(self._rates)

    def __len__(self) -> int:
        return len(self._rates)

    def __hash__(self) -> int:
        return hash(frozenset(self._rates.items()))

    def __repr__(self) -> str:
        return repr(self._rates)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GpuProfile:
    """One model of GPU. Sizes are in bytes, and bandwidths in bytes a second, one way for links."""

    key: str
    name: str
    memory_bytes: int
    context_bytes: int
    compute_capability: tuple[int, int]
    multiprocessors: int
    max_threads_per_multiprocessor: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    l2_bytes: int
    clock_hz: float
    memory_bandwidth: float
    host_bandwidth: float
    peer_bandwidth: float
    peer_access: bool
    flops: Mapping[str, float]
    #: Constants of the cost model, as "GROUP.NAME", that were derived from timings of this GPU.
    measured: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "flops", _Figures(self.flops))
        object.__setattr__(self, "measured", _Figures(self.measured))

    def peak_flops(self, dtype_name: str, *, matmul: bool) -> float:
        """Return the dense peak for a dtype, in real operations a second.

        Only matrix products use tensor cores, and those of float32 do so only when asked for as
        "tf32". Everything else runs at the float32 rate, or the float64 rate for double precision.
        """
        if matmul:
            family = dtype_name.partition("_")[0]
            for unit in _MATMUL_UNITS.get(family, ()):
                if unit in self.flops:
                    return self.flops[unit]
        return self.flops["float64" if dtype_name in ("float64", "complex128") else "float32"]

    def to_dict(self) -> dict[str, Any]:
        """Return a document that `load_profile` reads back as an equal profile."""
        document = {
            "format": FORMAT,
            "version": self._oldest_version(),
            **{field.name: getattr(self, field.name) for field in dataclasses.fields(self)},
            "compute_capability": list(self.compute_capability),
            "flops": dict(self.flops),
            "measured": dict(self.measured),
        }
        if not self.measured:
            del document["measured"]
        return document

    def _oldest_version(self) -> int:
        """The first that can hold this profile, so that earlier releases can read it too."""
        if "float4_tensor" in self.flops:
            return VERSION
        return BENCH_VERSION if self.measured else 1


def estimated_context_bytes(multiprocessors: int, threads_per_multiprocessor: int) -> int:
    """In whole MiB, as tools report it."""
    threads = multiprocessors * threads_per_multiprocessor
    return _CONTEXT_BASE_BYTES + -(-threads * _CONTEXT_BYTES_PER_THREAD // 2**20) * 2**20


@functools.cache
def builtin_profiles() -> Mapping[str, GpuProfile]:
    """Return the built-in profiles by key, roughly from the oldest GPU to the newest."""
    return MappingProxyType(
        {key: _build({"key": key, **members}, None) for key, members in BUILTIN_GPUS.items()}
    )


def load_profile(gpu: str | os.PathLike[str] | GpuProfile) -> GpuProfile:
    """Return the profile for a built-in name or a JSON file. A name wins over a file so named."""
    if isinstance(gpu, GpuProfile):
        return gpu
    if not isinstance(gpu, str | os.PathLike):
        raise ProfileError(f"a GPU is a name or a path, not {type(gpu).__name__}; {_choices()}")
    if isinstance(gpu, str) and (keys_named(gpu) or not _looks_like_path(gpu)):
        return _find_builtin(gpu)
    return read_profile_file(gpu)[0]


def read_profile_file(file: str | os.PathLike[str]) -> tuple[GpuProfile, object]:
    """Return a file's profile, and its "bench" member, unchecked, or None."""
    path = os.path.expanduser(file)
    try:
        document = read_json(path, max_bytes=_MAX_FILE_BYTES, max_depth=_MAX_FILE_DEPTH)
        return profile_from_document(document, os.path.splitext(os.path.basename(path))[0])
    except (JsonFileError, ProfileError) as error:
        shown = path if path.isprintable() else ascii(path)
        raise ProfileError(f"GPU profile {shown}: {error}") from None


def _looks_like_path(text: str) -> bool:
    return any(mark in text for mark in "./\\") or os.path.exists(text)


def _choices() -> str:
    return f"the built-in GPUs are {', '.join(BUILTIN_GPUS)}"


def _find_builtin(name: str) -> GpuProfile:
    keys = keys_named(name)
    if not keys:
        raise ProfileError(f"unknown GPU {quote(name)}; {_choices()}, or give a profile file")
    if len(keys) > 1:
        raise ProfileError(f"GPU {quote(name)} is ambiguous; choose {' or '.join(keys)}")
    return builtin_profiles()[keys[0]]


def profile_from_document(document: object, default_key: str) -> tuple[GpuProfile, object]:
    # Imported here, so that a run on a built-in GPU does not wait for msgspec to load.
    from gpufake.machine.profile_fields import Members, Text

    if isinstance(document, dict) and document.get("format") == REHEARSAL_FORMAT:
        raise ProfileError("this is a rehearsal on the null device, and holds no measurements")
    check_header(document, FORMAT, VERSION)
    members = read(document, Members)
    members["key"] = members.get("key") or read(default_key, Text, place="key")
    base = _find_builtin(members["base"]) if "base" in members else None
    return _build(members, base), members.get("bench")


def _build(members: Mapping[str, Any], base: GpuProfile | None) -> GpuProfile:
    given = {**(vars(base) if base else {}), "measured": {}, "context_bytes": None, **members}
    fields = {key: given[key] for key in GpuProfile.__annotations__ if key in given}
    rates = {**(base.flops if base else {}), **fields.get("flops", {})}
    fields["flops"] = {unit: rate for unit, rate in rates.items() if rate is not None}

    missing = [key for key in GpuProfile.__annotations__ if key not in fields]
    missing += [f"flops.{unit}" for unit in ("float64", "float32") if unit not in fields["flops"]]
    if missing:
        advice = "" if base else '; give them, or a "base" GPU to take them from'
        raise ProfileError(f"missing {', '.join(missing)}{advice}")
    if fields["context_bytes"] is None:
        fields["context_bytes"] = estimated_context_bytes(
            fields["multiprocessors"], fields["max_threads_per_multiprocessor"]
        )
    if fields["memory_bytes"] <= fields["context_bytes"]:
        raise ProfileError(
            f"memory_bytes ({fields['memory_bytes']:,}) must exceed context_bytes "
            f'({fields["context_bytes"]:,}); sizes are in bytes unless written like "24 GiB"'
        )
    return GpuProfile(**fields)
