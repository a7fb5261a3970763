"""`cupy.pad`. It fills one axis at a time, so each axis pads the borders of those before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Number
from typing import Any, TypeAlias

import numpy as np

from gpufake.cupy._core import views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.operands import has_symbols
from gpufake.cupy._routines import creation, grids, rearranging, shaping
from gpufake.machine.values import known_values
from gpufake.meta.storage import UNWRITTEN
from gpufake.symbolic.sizes import Size, Symbolic, as_size, assume_or_false, expect, sym_min

__all__ = ["pad"]

_Pairs: TypeAlias = Sequence[Sequence[Any]]

#: The one keyword that each mode takes, with its default.
_OPTIONS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "edge": {},
    "empty": {},
    "linear_ramp": {"end_values": 0},
    "maximum": {"stat_length": None},
    "mean": {"stat_length": None},
    "minimum": {"stat_length": None},
    "reflect": {"reflect_type": "even"},
    "symmetric": {"reflect_type": "even"},
    "wrap": {},
}
_STATISTICS = {"maximum": "max", "mean": "mean", "minimum": "min"}
# Below this many elements, CuPy zeroes the whole result instead of its borders.
_ZERO_WHOLE_SIZE = 4_000_000


@dataclass
class _Line:
    """One axis of the result, which holds values from `low` up to `high` so far."""

    region: ndarray
    axis: int
    low: Size
    high: Size

    @property
    def widths(self) -> tuple[Size, Size]:
        """What is left to fill on each side."""
        return self.low, self.region.shape[self.axis] - self.high

    def part(self, start: Size, length: Size) -> ndarray:
        return shaping.stretch_of(self.region, self.axis, start, length)

    def filled(self) -> ndarray:
        return self.part(self.low, self.high - self.low)

    def edges(self) -> tuple[ndarray, ndarray]:
        return self.part(self.low, 1), self.part(self.high - 1, 1)

    def extend_down(self, length: Size, values: Any) -> None:
        self.low -= length
        self.part(self.low, length)[...] = values

    def extend_up(self, length: Size, values: Any) -> None:
        self.part(self.high, length)[...] = values
        self.high += length

    def fill(self, values: Sequence[Any]) -> None:
        before, after = self.widths
        self.extend_down(before, values[0])
        self.extend_up(after, values[1])


def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> ndarray:
    widths = _as_widths(pad_width, array.ndim)
    if callable(mode):
        return _pad_by_function(array, widths, mode, kwargs)
    if mode not in _OPTIONS:
        raise ValueError(f"mode '{mode}' is not supported")
    if unknown := kwargs.keys() - _OPTIONS[mode].keys():
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {unknown}")
    option: Any = next(iter((_OPTIONS[mode] | kwargs).values()), None)
    is_zero = mode == "constant" and isinstance(option, Number) and not option
    if is_zero and (array.ndim == 1 or assume_or_false(array.size < _ZERO_WHOLE_SIZE)):
        return _embed(array, widths, zeroed=True)[0]

    padded, lines = _embed(array, widths)
    if mode == "constant":
        for line, values in zip(lines, _as_pairs(option, array.ndim), strict=True):
            line.fill(values)
    elif mode != "empty":
        for line in lines:
            if not expect((line.low != line.high) | (sum(line.widths) == 0)):
                raise ValueError(
                    f"can't extend empty axis {line.axis} using modes other than "
                    "'constant' or 'empty'"
                )
        if not array._layout.is_empty:
            _extend(padded, lines, widths, mode, option)
    return padded


def _as_widths(pad_width: Any, rank: int) -> _Pairs:
    """NumPy integers stay so, since they widen the type in which a ramp is computed."""
    if isinstance(pad_width, Integral | Symbolic):
        return [(pad_width, pad_width)] * rank
    given = np.asarray(pad_width)
    if given.dtype.kind != "i" and not _has_symbols(given):
        raise TypeError("`pad_width` must be of integral type.")
    return _as_lengths(given, rank)


def _has_symbols(given: np.ndarray[Any, Any]) -> bool:
    return given.dtype == object and has_symbols(given.flat)


def _as_lengths(lengths: np.ndarray[Any, Any], rank: int) -> _Pairs:
    if not lengths.size:
        raise ValueError("at least one length is needed")
    if not all(expect(length >= 0) for length in lengths.ravel().tolist()):
        raise ValueError("index can't contain negative values")
    return _as_pairs(lengths, rank)


def _as_pairs(values: Any, rank: int) -> _Pairs:
    """One value, one pair, or a pair for each axis. Unlike NumPy, CuPy takes no column."""
    if values is None or isinstance(values, Number):
        return [(values, values)] * rank
    given = np.array(values)
    if given.ndim < 3 and given.size in (1, 2) and given.shape != (2, 1):
        return [(given.flat[0], given.flat[-1])] * rank
    pairs: _Pairs = given.reshape(rank, 2).tolist()
    return pairs


def _embed(array: Any, widths: _Pairs, *, zeroed: bool = False) -> tuple[ndarray, list[_Line]]:
    """The result with the array in its middle, and its axes, whose borders are yet to be filled."""
    widths = [tuple(map(as_size, pair)) for pair in widths]
    spans = [slice(low, low + n) for n, (low, _) in zip(array.shape, widths, strict=True)]
    shape = [span.stop + after for span, (_, after) in zip(spans, widths, strict=True)]
    is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    make = creation.zeros if zeroed else creation.empty
    padded = make(shape, array.dtype, "F" if is_fortran else "C")
    padded[tuple(spans)] = array
    return padded, [
        _Line(padded[shaping.along(axis, slice(None)) + tuple(spans[axis + 1 :])], axis, *ends)
        for axis, ends in enumerate((span.start, span.stop) for span in spans)
    ]


def _pad_by_function(
    array: ndarray, widths: _Pairs, function: Callable[..., object], options: dict[str, Any]
) -> ndarray:
    padded, _ = _embed(array, widths, zeroed=True)
    for axis, pair in enumerate(widths):
        rows = views.move_axis(padded, axis, -1)
        for index in np.ndindex(rows.shape[:-1]):
            function(rows[index], pair, axis, options)
    return padded


def _extend(padded: ndarray, lines: list[_Line], widths: _Pairs, mode: str, option: Any) -> None:
    """The modes that derive the borders from the array's own values."""
    if mode == "linear_ramp":
        for line, ends in zip(lines, _as_pairs(option, padded.ndim), strict=True):
            # As in CuPy, one axis's borders stay allocated while the next one's are computed.
            borders = _ramps(line, ends, widths[line.axis])
            line.fill(borders)
    elif mode in _STATISTICS:
        lengths = _as_pairs(None, padded.ndim)
        if option is not None:
            given = np.asarray(option)
            rounded = given if _has_symbols(given) else np.round(given).astype(np.intp)
            lengths = _as_lengths(rounded, padded.ndim)
        for line, pair in zip(lines, lengths, strict=True):
            borders = _statistics(line, pair, _STATISTICS[mode])
            line.fill(borders)
    else:
        is_only_new = padded._storage.cause is UNWRITTEN and padded._storage.data is not None
        if is_only_new and lines and known_values(lines[0].filled()) is not None:
            # Corners may be copied before they are filled. Each is overwritten later, so what it
            # holds now must not make the result unknown.
            padded._storage.unknown = padded._storage.cause = None
        for line in lines:
            _repeat(padded, line, mode, is_odd=option == "odd")


def _repeat(padded: ndarray, line: _Line, mode: str, *, is_odd: bool) -> None:
    if mode == "edge":
        line.fill(line.edges())
    elif mode != "wrap" and assume_or_false(line.high - line.low == 1):
        if assume_or_false(sum(line.widths) > 0):
            line.region = padded
            line.fill(line.edges())
    else:
        while any(assume_or_false(width > 0) for width in line.widths):
            if mode == "wrap":
                _wrap_once(line)
            else:
                _mirror_once(line, skipped=1 if mode == "reflect" else 0, is_odd=is_odd)


def _wrap_once(line: _Line) -> None:
    low, high = line.low, line.high
    before, after = (sym_min(width, high - low) for width in line.widths)
    line.extend_down(before, line.part(high - before, before))
    line.extend_up(after, line.part(low, after))


def _mirror_once(line: _Line, *, skipped: int, is_odd: bool) -> None:
    """`skipped` is 1 if the edge itself is left out of its mirror image."""

    def image(start: Size, length: Size, edge: ndarray) -> ndarray:
        mirrored: ndarray = rearranging.flip(line.part(start, length), line.axis)
        return 2 * edge - mirrored if is_odd and not assume_or_false(length == 0) else mirrored

    low, high, (first, last) = line.low, line.high, line.edges()
    before, after = (sym_min(width, high - low - skipped) for width in line.widths)
    lower = image(low + skipped, before, first)
    line.extend_down(before, lower)
    line.extend_up(after, image(high - skipped - after, after, last))


def _ramps(line: _Line, ends: Sequence[Any], widths: Sequence[Any]) -> tuple[ndarray, ndarray]:
    axis = line.axis
    lower, upper = (
        grids.linspace(end, edge.squeeze(axis), width, False, dtype=edge.dtype, axis=axis)
        for end, edge, width in zip(ends, line.edges(), widths, strict=True)
    )
    return lower, rearranging.flip(upper, axis)


def _statistics(line: _Line, lengths: Sequence[Any], method: str) -> tuple[ndarray, ndarray]:
    def summary(start: Size, length: Size) -> ndarray:
        result: ndarray = getattr(line.part(start, length), method)(line.axis, keepdims=True)
        return result.round(out=result) if line.region.dtype.kind in "iu" else result

    whole = line.high - line.low
    before, after = (
        whole if length is None else sym_min(as_size(length), whole) for length in lengths
    )
    lower = summary(line.low, before)
    if assume_or_false(before == whole) and assume_or_false(after == whole):
        return lower, lower
    return lower, summary(line.high - after, after)
