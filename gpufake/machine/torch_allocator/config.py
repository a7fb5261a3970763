"""The allocator's sizes, and the options that PYTORCH_CUDA_ALLOC_CONF sets."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Any, Final

from gpufake.errors import UnsupportedError

MIB: Final = 1 << 20
#: Every block is a multiple of this.
SMALLEST_BLOCK: Final = 512
#: The largest request that the small pools serve.
SMALL_LIMIT: Final = MIB
SMALL_SEGMENT: Final = 2 * MIB
LARGE_SEGMENT: Final = 20 * MIB
#: From this size on a request gets a segment of its own, in multiples of `SEGMENT_ROUNDING`.
OWN_SEGMENT_FROM: Final = 10 * MIB
SEGMENT_ROUNDING: Final = 2 * MIB
UNLIMITED: Final = (1 << 64) - 1

# One for each power of two from 1 MiB to 32 GiB. The first and last also serve all beyond them.
_INTERVALS: Final = 16
_NO_DIVISIONS: Final = (0,) * _INTERVALS
_VARIABLES: Final = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
# Options that leave device memory alone.
_IGNORED_FLAGS: Final = (
    "pinned_free_catch_all",
    "pinned_use_background_threads",
    "pinned_use_cuda_host_register",
    "pinned_use_hip_host_register",
    "release_lock_on_cudamalloc",
    "release_lock_on_hipmalloc",
)
_IGNORED_NUMBERS: Final = (
    "pinned_num_register_threads",
    "pinned_reserve_segment_size_mb",
)
_UNMODELLED_FLAGS: Final = ("graph_capture_record_stream_reuse", "throw_on_cudamalloc_oom")


@dataclass(frozen=True)
class AllocatorConfig:
    """Sizes are in bytes."""

    expandable_segments: bool = False
    max_split_size: int = UNLIMITED
    max_non_split_rounding: int = LARGE_SEGMENT
    roundup_power2_divisions: tuple[int, ...] = _NO_DIVISIONS
    garbage_collection_threshold: float = 0.0
    per_process_memory_fraction: float = 1.0
    pinned_max_round_threshold: int = UNLIMITED
    pinned_max_cached_size: int = UNLIMITED
    #: If not, each request goes straight to the driver.
    is_caching: bool = True

    @classmethod
    def from_environment(cls) -> AllocatorConfig:
        return cls.parse(settings_in_environment(), cls(is_caching=environment_allows_caching()))

    @classmethod
    def parse(cls, text: str, previous: AllocatorConfig | None = None) -> AllocatorConfig:
        """Read "key:value,...". Given `previous`, keep what PyTorch keeps between settings."""
        fields: dict[str, Any] = {
            "max_split_size": UNLIMITED,
            "roundup_power2_divisions": _NO_DIVISIONS,
            "garbage_collection_threshold": 0.0,
        }
        tokens = _Tokens(text)
        while tokens.remain():
            key = tokens.take()
            tokens.take()  # PyTorch accepts any separator.
            fields.update(_read_option(key, tokens))
            if tokens.remain():
                tokens.take()
        return replace(previous or cls(), **fields)

    def to_dict(self) -> dict[str, Any]:
        """Under the names that a memory snapshot gives them."""
        limits = {
            "max_split_size": self.max_split_size,
            "max_round_threshold": self.pinned_max_round_threshold,
            "max_cached_size": self.pinned_max_cached_size,
        }
        divisions = enumerate(self.roundup_power2_divisions)
        return {
            **{name: -1 if size == UNLIMITED else size for name, size in limits.items()},
            "garbage_collection_threshold": self.garbage_collection_threshold,
            "expandable_segments": self.expandable_segments,
            "roundup_power2_divisions": {str(1 << power): count for power, count in divisions},
        }

    def block_size(self, nbytes: int) -> int:
        """What a request is rounded up to."""
        power = nbytes.bit_length() - 1
        divisions = self.roundup_power2_divisions[min(max(power - 20, 0), _INTERVALS - 1)]
        if divisions > 1 and nbytes > SMALLEST_BLOCK * divisions:
            return round_up(nbytes, (1 << power) // divisions)
        return round_up(nbytes, SMALLEST_BLOCK)


def settings_in_environment() -> str:
    """Only the first variable that is set counts, as in PyTorch."""
    return next((os.environ[name] for name in _VARIABLES if name in os.environ), "")


def environment_allows_caching() -> bool:
    return os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") != "1"


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def segment_size(size: int) -> int:
    """What is asked of the driver for a block that the cache cannot supply."""
    if size <= SMALL_LIMIT:
        return SMALL_SEGMENT
    return LARGE_SEGMENT if size < OWN_SEGMENT_FROM else round_up(size, SEGMENT_ROUNDING)


class _Tokens:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: list[str] = re.findall(r"[,:\[\]]|[^,:\[\]]+", "".join(text.split()))
        self._position = 0

    def remain(self) -> bool:
        return self._position < len(self._tokens)

    def peek(self) -> str:
        if not self.remain():
            raise RuntimeError(
                f"Index out of bounds in ConfigTokenizer: the allocator settings {self._text!r} "
                "end early (write key:value,key:value)"
            )
        return self._tokens[self._position]

    def take(self) -> str:
        token = self.peek()
        self._position += 1
        return token

    def integer(self) -> int:
        return int(self._numeric_prefix(r"[+-]?\d+", "stoull")) & UNLIMITED

    def real(self) -> float:
        return float(self._numeric_prefix(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", "stod"))

    def flag(self) -> bool:
        if (token := self.take()) not in ("True", "False"):
            raise ValueError(
                f"Expected 'True' or 'False' at index {self._position - 1} in ConfigTokenizer "
                f"but got '{token}'"
            )
        return token == "True"

    def _numeric_prefix(self, pattern: str, converter: str) -> str:
        """C++ stops at the first character that is no part of a number, so "128MB" is 128."""
        token = self.take()
        if (match := re.match(pattern, token)) is None:
            raise ValueError(f"{converter}: {token!r} in the allocator settings is not a number")
        return match[0]


def _read_option(key: str, tokens: _Tokens) -> dict[str, Any]:
    """The fields that one option sets."""
    if key == "expandable_segments":
        return {key: tokens.flag()}
    if key in ("max_split_size_mb", "max_non_split_rounding_mb"):
        if (size := tokens.integer() * MIB) < LARGE_SEGMENT:
            raise ValueError(
                f"CachingAllocator option {key} too small, must be >= {LARGE_SEGMENT // MIB}"
            )
        return {key.removesuffix("_mb"): min(size, UNLIMITED // MIB * MIB)}
    if key in ("pinned_max_round_threshold_mb", "pinned_max_cached_size_mb"):
        return {key.removesuffix("_mb"): min(tokens.integer() * MIB, UNLIMITED)}
    if key == "roundup_power2_divisions":
        return {key: _read_divisions(tokens)}
    if key == "garbage_collection_threshold":
        if not 0 < (threshold := tokens.real()) < 1:
            raise ValueError("garbage_collect_threshold is invalid, set it in (0.0, 1.0)")
        return {key: threshold}
    if key == "per_process_memory_fraction":
        if not 0 <= (fraction := tokens.real()) <= 1:
            raise ValueError("per_process_memory_fraction is invalid, set it in [0.0, 1.0]")
        return {key: fraction}
    if (value := _unmodelled_value(key, tokens)) is not None:
        raise UnsupportedError(f"the PyTorch allocator option {key}:{value}")
    return {}


def _unmodelled_value(key: str, tokens: _Tokens) -> object:
    """The value of an option that has no field, or None if it changes nothing on the device."""
    if key == "backend":
        if (backend := tokens.take()) not in ("native", "cudaMallocAsync"):
            raise ValueError("Unknown allocator backend, options are native and cudaMallocAsync")
        return None if backend == "native" else backend
    if key == "large_segment_size_mb":
        if (megabytes := tokens.integer()) * MIB <= OWN_SEGMENT_FROM:
            raise ValueError(
                f"CachingAllocator option {key} must be > {OWN_SEGMENT_FROM // MIB} MB"
            )
        return None if megabytes * MIB == LARGE_SEGMENT else megabytes
    if key in _UNMODELLED_FLAGS:
        return tokens.flag() or None
    if key in _IGNORED_FLAGS:
        tokens.flag()
    elif key in _IGNORED_NUMBERS:
        tokens.integer()
    else:
        raise ValueError(f"Unrecognized key '{key}' in CUDA allocator config.")
    return None


def _read_divisions(tokens: _Tokens) -> tuple[int, ...]:
    """One count for all sizes, or a list by size in MiB such as [256:1,512:2,>:4]."""
    if tokens.peek() != "[":
        if (count := tokens.integer()).bit_count() != 1:
            raise ValueError("For roundups, the divisions has to be power of 2 ")
        return (count,) * _INTERVALS
    tokens.take()
    divisions = list(_NO_DIVISIONS)
    last: int | None = None
    while tokens.peek() != "]":
        boundary = None if tokens.peek() == ">" else tokens.integer()
        if boundary is None:
            tokens.take()
        tokens.take()
        if (count := tokens.integer()).bit_count() > 1:
            raise ValueError(
                "For roundups, the divisions has to be power of 2 or 0 to disable roundup "
            )
        if boundary is None:
            start, stop = (last or 0) + 1, _INTERVALS
        elif boundary.bit_count() != 1:
            raise ValueError("For roundups, the intervals have to be power of 2 ")
        else:
            index = min(boundary.bit_length(), _INTERVALS) - 1
            start, stop, last = 0 if last is None else index, index + 1, index
        divisions[start:stop] = [count] * (stop - start)
        if tokens.peek() != "]":
            tokens.take()
    tokens.take()
    return tuple(divisions)
