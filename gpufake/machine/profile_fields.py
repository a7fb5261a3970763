"""The members of a profile file, as types."""

import re
from functools import partial
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from gpufake.json_files import JsonFileError, convert, quote, read, without_duplicates
from gpufake.machine.quantities import parse_quantity, parse_size


def _text(value: object) -> str:
    text = " ".join(convert(value, str).split())
    if not text or not text.isprintable():
        raise JsonFileError(f"expected printable text, not {quote(value)}")
    return text


def _size(value: object) -> object:
    if (size := parse_size(value) if isinstance(value, str) else value) is None:
        raise JsonFileError(f'expected a size such as 1024 or "24 GiB", not {quote(value)}')
    return size


def _rate(unit: str, example: str, value: object) -> float:
    if isinstance(value, str) and re.search(r"[KMGT]i?b/s", value):
        raise JsonFileError(f"{quote(value)} is in bits per second; give bytes (B/s)")
    rate = parse_quantity(value, unit) if isinstance(value, str) else None
    try:
        figure: float = read(value if rate is None else float(rate), Figure)
    except JsonFileError:
        raise JsonFileError(f"expected a rate such as {example}, not {quote(value)}") from None
    # No GPU is this slow: the figure was copied from a data sheet without its unit.
    if figure < 1e5:
        raise JsonFileError(f"{quote(value)} is too low; write it like {example}")
    return figure


def _capability(value: object) -> object:
    if match := re.fullmatch(r"([1-9][0-9]?)\.([0-9])", str(value).strip()):
        return list(match.groups())
    if not isinstance(value, list):
        raise JsonFileError(f'expected a pair like [8, 9] or "8.9", not {quote(value)}')
    return value


def _constants(value: object) -> dict[str, float]:
    named = without_duplicates((_text(k).lower(), v) for k, v in convert(value, dict).items())
    return {name: read(figure, _Constant, place=f".{name}") for name, figure in named.items()}


Text = Annotated[str, _text]
Count = Annotated[int, Meta(ge=1, le=2**62)]
Figure = Annotated[float, Meta(ge=0, le=1e30)]
_Constant = Annotated[float, Meta(ge=1e-30, le=1e30)]
_Whole = Annotated[int, Meta(ge=0, le=2**62)]
_Size = Annotated[_Whole, _size]
_Bandwidth = Annotated[float, partial(_rate, "B/s", '9e11 or "900 GB/s"')]
_Flops = Annotated[float, partial(_rate, "(?:FL)?OP/?S", '1.95e13 or "19.5 TFLOPS"')]


class _Peaks(TypedDict, total=False):
    """A null stands for a unit that the base has and this GPU lacks."""

    float64: _Flops | None
    float32: _Flops | None
    float64_tensor: _Flops | None
    tf32: _Flops | None
    float16_tensor: _Flops | None
    bfloat16_tensor: _Flops | None
    float8_tensor: _Flops | None
    float4_tensor: _Flops | None
    int8_tensor: _Flops | None


class Members(TypedDict, total=False):
    base: Text
    key: Text
    name: Text
    memory_bytes: _Size
    context_bytes: _Size
    compute_capability: Annotated[tuple[Count, _Whole], _capability]
    multiprocessors: Count
    max_threads_per_multiprocessor: Count
    shared_memory_per_block_optin: _Size
    shared_memory_per_multiprocessor: _Size
    l2_bytes: _Size
    clock_hz: Annotated[float, partial(_rate, "Hz", '1.41e9 or "1410 MHz"')]
    memory_bandwidth: _Bandwidth
    host_bandwidth: _Bandwidth
    peer_bandwidth: _Bandwidth
    peer_access: bool
    flops: _Peaks
    measured: Annotated[dict[str, float], _constants]
    bench: Any
