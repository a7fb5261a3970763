"""New arrays: of a shape, like another, over a range, or from existing data."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpufake.validate.cases import Array, Call, Case, Number, walk
from gpufake.validate.comparing import Difference
from gpufake.validate.drawing import FLOATS, INTS, REALS, Draw
from gpufake.validate.known_differences import known_difference
from gpufake.validate.operations import cases_for

_LISTS: tuple[Any, ...] = (
    [],
    [1, 2, 3],
    [[1.5, 2], [0, 4]],
    [True, False],
    [[1j], [2]],
    [[], []],
    (1, 2**40),
)


def casting(draw: Draw) -> Any:
    """For `casting=`."""
    return draw.maybe(draw.one_of("no", "equiv", "safe", "same_kind", "unsafe", "unsafe"))


def array_like(draw: Draw, shape: tuple[int, ...] | None = None) -> Any:
    """For a function that uploads what is not on the device already."""
    if draw.chance(0.8):
        return draw.array(shape)
    return draw.one_of(draw.host(shape), draw.host(shape), draw.scalar(), draw.choice(_LISTS))


def shape_argument(draw: Draw, shape: tuple[int, ...] | None = None) -> Any:
    """A shape, spelled in one of the ways that a program may spell it."""
    shape = draw.shape() if shape is None else shape
    if draw.invalid():
        return draw.one_of(-1, (*shape, -2), 1.5, (2, 1.0))
    if len(shape) == 1 and draw.chance(0.5):
        return draw.one_of(shape[0], Number("int32", shape[0]))
    return list(shape) if draw.chance(0.2) else shape


def _length(draw: Draw) -> int:
    return -1 if draw.invalid() else draw.one_of(draw.size(), draw.size(), 33)


def _fill_value(draw: Draw, shape: tuple[int, ...]) -> Any:
    return draw.host((1,) * draw.randint(0, 2)) if draw.chance(0.1) else draw.operand(shape)


def _maybe_elsewhere(draw: Draw, array: Array) -> Array:
    return replace(array, device=draw.one_of(0, 1, 1))


@cases_for("cupy.empty", "cupy.zeros", "cupy.ones", "cupy.full", family="creation")
def of_shape(draw: Draw, name: str) -> Call:
    shape = draw.shape()
    value = [_fill_value(draw, shape)] if name == "cupy.full" else []
    options = {"dtype": draw.maybe(draw.dtype(), 0.7), "order": draw.maybe(draw.order("CF"))}
    return Call(name, shape_argument(draw, shape), *value, **options)


@cases_for(*(f"cupy.{name}_like" for name in ("empty", "zeros", "ones", "full")), family="creation")
def like(draw: Draw, name: str) -> Call:
    array = draw.array()
    shape = draw.one_of(array.shape, tuple(min(draw.size(), 4) for _ in array.shape), draw.shape())
    is_reshaped = draw.chance(0.3)
    value = _fill_value(draw, shape if is_reshaped else array.shape)
    return Call(
        name,
        draw.host() if draw.invalid() else array,
        *[value] * (name == "cupy.full_like"),
        dtype=draw.maybe(draw.dtype()),
        order=draw.maybe(draw.order("CFAKk"), 0.5),
        subok=draw.maybe(True, 0.02),
        shape=draw.maybe(shape_argument(draw, shape), is_reshaped),
    )


@cases_for("cupy.eye", "cupy.tri", "cupy.identity", family="creation")
def matrix(draw: Draw, name: str) -> Call:
    options = {"dtype": draw.maybe(draw.dtype(), 0.7)}
    if name != "cupy.identity":
        options |= {"M": draw.maybe(_length(draw), 0.6), "k": draw.maybe(draw.randint(-8, 8), 0.6)}
    if name == "cupy.eye":
        options["order"] = draw.maybe(draw.order("CF"))
    return Call(name, _length(draw), **options)


@cases_for("cupy.diag", "cupy.diagflat", "cupy.tril", "cupy.triu", family="creation")
def about_diagonal(draw: Draw, name: str) -> Call:
    shape = draw.shape(1, 2) if name == "cupy.diag" and not draw.invalid() else draw.shape()
    if name == "cupy.diagflat" or len(shape) == 1:  # These results are square.
        shape = tuple(min(size, 7) for size in shape[:3])
    return Call(name, array_like(draw, shape), k=draw.maybe(draw.randint(-4, 4), 0.7))


def _bound(draw: Draw) -> Any:
    if draw.chance(0.15):
        return Number(draw.dtype(REALS[1:]), draw.randint(0, 9))
    return draw.one_of(draw.randint(-5, 12), draw.randint(0, 140), draw.randint(-8, 24) / 4)


def _step(draw: Draw) -> Any:
    return 0 if draw.invalid() else draw.one_of(None, 1, 1, 2, 3, -1, -2, 0.5, -0.75)


@cases_for("cupy.arange", family="creation", weight=3)
def arange(draw: Draw, name: str) -> Call:
    bounds = [_bound(draw) for _ in range(draw.randint(1, 2))]
    if len(bounds) == 2 and draw.chance(0.4):
        bounds.sort(key=lambda bound: getattr(bound, "value", bound))
    return Call(name, *bounds, step=draw.maybe(_step(draw)), dtype=draw.maybe(draw.dtype(), 0.5))


@cases_for("cupy.linspace", "cupy.logspace", family="creation", weight=3)
def spaced(draw: Draw, name: str) -> Call:
    shape = draw.shape(max_rank=3) if draw.chance(0.5) else None
    limits = [
        draw.array(draw.broadcastable(shape), FLOATS if draw.chance(0.6) else None)
        if shape is not None and draw.chance(0.7)
        else draw.one_of(0, 1, 2, -1, 0.5, 3.0, Number(draw.dtype(REALS), 1))
        for _ in range(2)
    ]
    if draw.invalid():
        limits[draw.randrange(2)] = draw.one_of(1j, [1, 2], draw.host((2,)))
    options = {
        "num": draw.maybe(
            Number(draw.dtype(INTS), draw.size()) if draw.chance(0.1) else _length(draw), 0.9
        ),
        "endpoint": draw.maybe(False),
        "dtype": draw.maybe(draw.dtype()),
        "axis": draw.maybe(draw.axis(len(shape or ()) + 1)),
    }
    if name == "cupy.linspace":
        return Call(name, *limits, retstep=draw.maybe(True), **options)
    return Call(name, *limits, base=draw.maybe(draw.one_of(2, 0.5, draw.array(()))), **options)


@cases_for("cupy.meshgrid", family="creation", weight=2)
def meshgrid(draw: Draw, name: str) -> Call:
    vectors = [
        array_like(draw) if draw.invalid() else draw.array((draw.size(),))
        for _ in range(draw.one_of(0, 1, 2, 2, 2, 3, 3, 4))
    ]
    return Call(
        name,
        *vectors,
        indexing=draw.maybe("yx" if draw.invalid() else draw.one_of("xy", "ij"), 0.6),
        sparse=draw.maybe(True),
        copy=draw.maybe(False, 0.5),
    )


@cases_for("cupy.indices", family="creation")
def indices(draw: Draw, name: str) -> Call:
    return Call(name, shape_argument(draw), dtype=draw.maybe(draw.dtype(), 0.5))


@cases_for(
    "cupy.mgrid",
    "cupy.ogrid",
    family="creation",
    also_calls=("cupy.mgrid.__getitem__", "cupy.ogrid.__getitem__"),
)
def grid(draw: Draw, name: str) -> Call:
    axes = tuple(
        slice(
            draw.one_of(None, 0, 1, -2, 0.5),
            None if draw.invalid() else draw.one_of(draw.size(), 2.5),
            draw.one_of(1j, 2j, 5j, 2.5j, 0j) if draw.chance(0.3) else _step(draw),
        )
        for _ in range(draw.one_of(1, 1, 2, 2, 3))
    )
    return Call(f"{name}.__getitem__", axes[0] if len(axes) == 1 and draw.chance(0.8) else axes)


def _nested(draw: Draw) -> Any:
    """Lists of arrays, which are mostly alike and on one side."""
    shape, dtype = draw.shape(max_rank=3), draw.dtype()
    makers: Any = draw.one_of((draw.array,), (draw.array,), (draw.host,))
    if draw.invalid():
        makers = (draw.array, draw.host)

    def level(counts: list[int]) -> Any:
        if counts:
            return [level(counts[1:]) for _ in range(counts[0])]
        leaf_shape = draw.nearly(shape) if draw.chance(0.3) else shape
        return draw.choice(makers)(leaf_shape, dtype if draw.chance(0.9) else None)

    return level(draw.choice([[1], [2], [3], [9], [2, 2], [1, 3]]))


def _conversion(draw: Draw, name: str, source: Any) -> Call:
    same = getattr(source, "dtype", None)
    options = {"dtype": draw.maybe(same if draw.chance(0.3) else draw.dtype(), 0.5)}
    if name in ("cupy.array", "cupy.asarray", "cupy.asanyarray"):
        options["order"] = draw.maybe(draw.order(), 0.6)
        options["copy"] = draw.maybe(draw.one_of(True, False, None), 0.5)
        options["blocking"] = draw.maybe(True, 0.1)
    if name == "cupy.array":
        options |= {"ndmin": draw.maybe(draw.randint(0, 4)), "subok": draw.maybe(True, 0.02)}
    if name == "cupy.require":
        flags = ("C", "F", "O", "f_contiguous", "OWNDATA", *["W"] * draw.invalid())
        options["requirements"] = draw.maybe(draw.sample(flags, draw.randint(0, 2)), 0.8)
    return Call(name, source, **options)


@cases_for("cupy.array", "cupy.asarray", family="creation", weight=4)
@cases_for("cupy.asanyarray", "cupy.require", family="creation")
def from_data(draw: Draw, name: str) -> Call:
    source = draw.one_of(array_like(draw), array_like(draw), draw.host(), _nested(draw))
    return _conversion(draw, name, source)


@cases_for("cupy.ascontiguousarray", "cupy.asfortranarray", family="creation")
def contiguous(draw: Draw, name: str) -> Call:
    return _conversion(draw, name, draw.host() if draw.invalid() else draw.array())


@cases_for("cupy.copy", family="creation")
def copy(draw: Draw, name: str) -> Call:
    return Call(name, array_like(draw), order=draw.maybe(draw.order(), 0.7))


@cases_for("cupy.astype", family="creation")
def astype(draw: Draw, name: str) -> Call:
    source = array_like(draw)
    dtype = source.dtype if isinstance(source, Array) and draw.chance(0.4) else draw.dtype()
    return Call(name, source, dtype, copy=draw.maybe(False, 0.5))


@cases_for("cupy.asnumpy", "peer.asnumpy", family="creation", in_numpy=False)
def asnumpy(draw: Draw, name: str) -> Call:
    array = draw.array()
    out = draw.host(draw.nearly(array.shape), None if draw.invalid() else array.dtype)
    source = _maybe_elsewhere(draw, array) if name == "peer.asnumpy" else array
    return Call(
        "cupy.asnumpy",
        source if draw.chance(0.85) else array_like(draw, array.shape),
        order=draw.maybe(draw.order("CFA")),
        out=draw.maybe(out),
        blocking=draw.maybe(False, 0.1),
    )


@cases_for("peer.array", "peer.asarray", family="creation", in_numpy=False)
def from_another_device(draw: Draw, name: str) -> Call:
    return _conversion(draw, name.replace("peer", "cupy"), replace(draw.array(), device=1))


@cases_for("cupy.copyto", "peer.copyto", family="creation", weight=3)
def copyto(draw: Draw, name: str) -> Call:
    target = draw.array(writable=True)
    shape = (1,) * draw.chance(0.1) + draw.broadcastable(target.shape)
    source: Any = draw.array(shape, target.dtype if draw.chance(0.6) else None)
    mask = draw.array(draw.broadcastable(target.shape), None if draw.invalid() else "bool")
    if name == "peer.copyto":
        target, source = _maybe_elsewhere(draw, target), _maybe_elsewhere(draw, source)
    elif draw.chance(0.35):
        source = target if draw.chance(0.1) else _fill_value(draw, target.shape)
    where = draw.maybe(mask if draw.chance(0.9) else draw.chance(0.5), 0.2)
    return Call("cupy.copyto", target, source, casting=casting(draw), where=where)


@known_difference(
    "A download into pageable memory waits inside CUDA, which the null device cannot show",
    "asnumpy",
)
def _pageable_download(case: Case, difference: Difference) -> bool:
    return difference[:4] == ("waits", "", 0, 1) and not case.call.keyword("blocking", True)


@known_difference("CuPy takes `shape=()` or `shape=0` to mean the prototype's", "*_like", "numpy")
def _falsy_shape(case: Case, difference: Difference) -> bool:
    shape = case.call.keyword("shape", 1)
    return difference.aspect == "shape" and not getattr(shape, "value", shape)


@known_difference("Between scalars, CuPy's step is a Python number", "linspace", "numpy")
def _step_type(case: Case, difference: Difference) -> bool:
    return difference[:2] == ("type", "result[1]")


@known_difference(
    "CuPy subtracts the limits in their own type, so an unsigned difference wraps",
    "linspace,logspace",
    "numpy",
)
def _unsigned_limit(case: Case, difference: Difference) -> bool:
    is_unsigned = any(isinstance(end, Number) and end.dtype[0] == "u" for end in case.call.args)
    return difference.aspect == "values" and is_unsigned


@known_difference(
    "The two space samples at different precisions, which shows when they become integers",
    "linspace,logspace,pad",
    "numpy",
)
def _rounded_samples(case: Case, difference: Difference) -> bool:
    call = case.call
    dtype = call.args[0].dtype if call.keyword("mode") == "linear_ramp" else call.keyword("dtype")
    return difference.aspect == "values" and dtype in INTS


@known_difference("CuPy does not round a fractional number of grid points", "?grid", "numpy")
def _fractional_points(case: Case, difference: Difference) -> bool:
    steps = [node for node in walk(case.call) if isinstance(node, complex)]
    return difference.aspect == "values" and any(abs(step) % 1 for step in steps)


@known_difference(
    "For integers, CuPy truncates a fractional step and NumPy the second element", "arange", "numpy"
)
def _truncated_step(case: Case, difference: Difference) -> bool:
    is_fractional = any(isinstance(node, float) and node % 1 for node in walk(case.call))
    return difference.aspect == "values" and is_fractional and case.call.keyword("dtype") in INTS
