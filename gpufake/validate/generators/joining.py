"""Joining, splitting, rearranging and padding."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import combinations, permutations
from typing import Any

import numpy as np

from gpufake.meta.dtypes import BY_NAME
from gpufake.validate.cases import Call, Case, flatten
from gpufake.validate.comparing import Difference
from gpufake.validate.drawing import Draw
from gpufake.validate.generators.creation import array_like, casting, shape_argument
from gpufake.validate.known_differences import known_difference
from gpufake.validate.operations import cases_for

# Past eight pieces, CuPy joins them with one kernel.
_PIECE_COUNTS = (1, 2, 2, 2, 3, 3, 4, 8, 9, 11)
_STACKING_AXES = {"cupy.hstack": 1, "cupy.column_stack": 1, "cupy.dstack": 2}
_SPLITTING_AXES = {"cupy.vsplit": 0, "cupy.hsplit": 1, "cupy.dsplit": 2}


def _pieces(draw: Draw, shape: tuple[int, ...], axis: int | None) -> list[Any]:
    """Arrays of this shape, except along the axis."""
    dtype = draw.dtype() if draw.chance(0.7) else None
    layout = "C" if draw.chance(0.3) else None
    varying = axis if draw.chance(0.6) else None
    pieces: list[Any] = [
        draw.array(
            [draw.size() if place == varying else size for place, size in enumerate(shape)],
            dtype,
            layout=layout,
        )
        for _ in range(draw.choice(_PIECE_COUNTS))
    ]
    if draw.invalid():
        pieces.append(draw.one_of(draw.array(), draw.host(shape), 1))
    return [] if draw.chance(0.01) else pieces


@cases_for("cupy.concatenate", "cupy.stack", family="joining", weight=4)
@cases_for("cupy.concat", family="joining")
def concatenate(draw: Draw, name: str) -> Call:
    is_stack = name == "cupy.stack"
    shape = draw.shape(min_rank=0 if is_stack or draw.invalid() else 1)
    axis = draw.axis(len(shape) + is_stack)
    place = axis % max(len(shape) + is_stack, 1)
    pieces = _pieces(draw, shape, None if is_stack else place)
    shapes = [getattr(piece, "shape", ()) for piece in pieces]
    length = len(pieces) if is_stack else sum(sum(each[place : place + 1]) for each in shapes)
    joined = (*shape[:place], length, *shape[place + (not is_stack) :])
    is_flat = draw.invalid() if is_stack else draw.chance(0.1)
    if is_flat:
        joined = (sum(getattr(piece, "size", 1) for piece in pieces),)
    return Call(
        name,
        draw.one_of(pieces, tuple(pieces), draw.array(shape) if draw.chance(0.15) else pieces),
        axis=None if is_flat else axis,
        out=draw.out(joined, pieces[0].dtype if pieces else "float32"),
        dtype=draw.maybe(draw.dtype(), 0.15),
        casting=casting(draw),
    )


@cases_for("cupy.vstack", "cupy.row_stack", *_STACKING_AXES, family="joining")
def stack_along(draw: Draw, name: str) -> Call:
    shape = draw.shape(1, 2) if name == "cupy.column_stack" and draw.chance(0.9) else draw.shape()
    axis = _STACKING_AXES.get(name, 0)
    if len(shape) == 1:
        axis = 0 if name == "cupy.hstack" else 1
    pieces = _pieces(draw, shape, axis)
    if name in ("cupy.dstack", "cupy.column_stack"):
        return Call(name, pieces)
    return Call(name, pieces, dtype=draw.maybe(draw.dtype(), 0.2), casting=casting(draw))


@cases_for("cupy.append", family="joining")
def append(draw: Draw, name: str) -> Call:
    shape = draw.shape()
    if draw.chance(0.4):
        return Call(name, array_like(draw), array_like(draw))
    axis = draw.axis(len(shape))
    other = tuple(draw.size() if i == axis % len(shape) else n for i, n in enumerate(shape))
    return Call(name, array_like(draw, shape), array_like(draw, other), axis=axis)


@cases_for("cupy.split", "cupy.array_split", family="joining", weight=2)
@cases_for(*_SPLITTING_AXES, family="joining")
def split(draw: Draw, name: str) -> Call:
    array = draw.array(draw.shape(min_rank=0 if draw.invalid() else 1 + 2 * ("dsplit" in name)))
    axis = _SPLITTING_AXES.get(name, draw.axis(array.ndim))
    length = array.shape[axis % array.ndim] if array.ndim else 1
    counts = [n for n in range(1, 8) if length % n == 0 or name == "cupy.array_split"]
    cuts = [draw.randint(-length - 1, length + 1) for _ in range(draw.randint(0, 3))]
    if draw.chance(0.7):
        cuts = sorted(map(abs, cuts))
    sections = draw.one_of(0, -1, 5) if draw.invalid() else draw.one_of(draw.choice(counts), cuts)
    return Call(name, array, sections, **({} if name in _SPLITTING_AXES else {"axis": axis}))


@cases_for("cupy.flip", "cupy.fliplr", "cupy.flipud", family="joining")
def flip(draw: Draw, name: str) -> Call:
    array = draw.array()
    return Call(name, array, *[draw.axes(array.ndim)] * (name == "cupy.flip"))


@cases_for("cupy.rot90", family="joining")
def rot90(draw: Draw, name: str) -> Call:
    array = draw.array(draw.shape(min_rank=2 - 2 * draw.invalid()))
    plane = tuple(draw.axis(array.ndim) for _ in range(2 + draw.invalid()))
    return Call(name, array, k=draw.maybe(draw.randint(-4, 5), 0.8), axes=draw.maybe(plane, 0.5))


@cases_for("cupy.roll", family="joining", weight=3)
def roll(draw: Draw, name: str) -> Call:
    array = draw.array()
    axis = draw.axes(array.ndim)
    count = (len(axis) if isinstance(axis, tuple) else 1) + draw.invalid()
    shifts = tuple(draw.randint(-8, 8) for _ in range(count))
    dtype = None if draw.invalid() else ("int32", "int64", "uint8")
    on_device = draw.array(draw.one_of((), (count,)), dtype)
    return Call(name, array, draw.one_of(draw.randint(-8, 8), shifts, on_device), axis=axis)


@cases_for("cupy.tile", family="joining", weight=2)
def tile(draw: Draw, name: str) -> Call:
    counts = tuple(draw.one_of(1, 1, 1, 2, 2, 3, draw.size()) for _ in range(draw.randint(0, 3)))
    return Call(name, array_like(draw), shape_argument(draw, counts))


@cases_for("cupy.resize", family="joining")
def resize(draw: Draw, name: str) -> Call:
    return Call(name, array_like(draw), shape_argument(draw))


def _per_side(draw: Draw, rank: int, value: Callable[[], Any]) -> Any:
    """One value, a pair, or a pair for each axis."""
    if draw.invalid():
        return draw.one_of(-1, (1, -1), 1.5, (1, 2, 3), [[1], [2]])
    pairs = tuple((value(), value()) for _ in range(rank))
    return draw.one_of(value(), (value(),), (value(), value()), pairs, pairs)


@cases_for("cupy.pad", family="joining", weight=10)
def pad(draw: Draw, name: str) -> Call:
    array = draw.array(draw.shape(max_rank=4 if draw.chance(0.9) else 6))
    widths = (0, 1, 1, 2, 3, 9) if array.ndim < 4 else (0, 0, 1, 2)
    values = _per_side(draw, array.ndim, lambda: draw.one_of(0, 1, 2, 5, 1.5, -1))
    lengths = _per_side(draw, array.ndim, lambda: draw.randint(1, 4))
    reflection = {"reflect_type": draw.one_of("even", "odd")}
    modes: dict[str, dict[str, Any]] = {
        "constant": {"constant_values": values},
        "linear_ramp": {"end_values": values},
        **{mode: {} for mode in ("edge", "wrap", "empty")},
        **dict.fromkeys(("reflect", "symmetric"), reflection),
        **{mode: {"stat_length": lengths} for mode in ("maximum", "minimum", "mean")},
    }
    mode = draw.choice(["constant", *modes])
    options = modes[draw.choice(list(modes)) if draw.invalid() else mode]
    return Call(
        name,
        array,
        _per_side(draw, array.ndim, lambda: draw.choice(widths)),
        mode="median" if draw.chance(0.01) else mode,
        **(options if draw.chance(0.6) else {}),
    )


def _promoted(dtypes: tuple[str, ...]) -> str | None:
    try:
        return str(reduce(np.promote_types, [BY_NAME[dtype].numpy for dtype in dtypes]))
    except TypeError:
        return None


@known_difference(
    "CuPy promotes the pieces' types in hash order, so some mixes of three vary from run to run",
    "concat*,*stack,cupy.array,asarray,asanyarray,require",
)
def _unordered_promotion(case: Case, difference: Difference) -> bool:
    dtypes = {piece.dtype for piece in flatten(case.call.args[0]) if hasattr(piece, "dtype")}
    return any(len(set(map(_promoted, permutations(mix)))) > 1 for mix in combinations(dtypes, 3))


@known_difference("CuPy does not clip a cut that lies before an axis's start", "*split", "numpy")
def _cut_before_start(case: Case, difference: Difference) -> bool:
    array, cuts = case.call.args
    axis = _SPLITTING_AXES.get(case.operation, case.call.keyword("axis"))
    return isinstance(cuts, list) and min(cuts, default=0) < -array.shape[axis % array.ndim]


@known_difference(
    "Where a border is wider than the array, CuPy repeats the padded part and NumPy the original",
    "pad",
    "numpy",
)
def _wide_border(case: Case, difference: Difference) -> bool:
    array, widths = case.call.args
    if case.call.keyword("mode") not in ("wrap", "reflect", "symmetric"):
        return False
    widest = np.broadcast_to(widths, (array.ndim, 2)).max(axis=1)
    return difference.aspect == "values" and bool((widest >= array.shape).any())


@known_difference(
    "CuPy takes a lone negative `stat_length` and summarises the wrong elements; gpufake raises",
    "pad",
)
def _negative_length(case: Case, difference: Difference) -> bool:
    return difference.aspect == "exception" and case.call.keyword("stat_length") == -1
