"""The refusals and copies of the kernels of `interpolate`. Their results are the meta kernels'."""

from __future__ import annotations

from math import prod

from gpufake.meta.dtypes import UINT8
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Borrowed, Call, aten_rule, contiguous_copies
from gpufake.rules.aten.checks import MAX_INT32, require, require_kernel
from gpufake.rules.aten.layout import CONTIGUOUS, in_format, is_contiguous, suggested_format
from gpufake.rules.aten.promotion import FLOATS
from gpufake.symbolic.sizes import Shape

_NEAREST = tuple(
    name
    for rank in (1, 2, 3)
    for name in (f"upsample_nearest{rank}d", f"_upsample_nearest_exact{rank}d")
)
_ANTIALIASED = ("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
_BILINEAR = "upsample_bilinear2d"
#: Their forward kernels follow any strides.
_STRIDED = ("upsample_linear1d", "upsample_bicubic2d", "upsample_trilinear3d")
#: Images of fewer channels than this do not get the kernels for channels last.
_FEWEST_CHANNELS, _FEWEST_CHANNELS_BILINEAR = 4, 16


@aten_rule(*_NEAREST, *_ANTIALIASED, _BILINEAR, *_STRIDED)
def upsample(call: Call, x: TensorMeta, sizes: Shape, *options: object) -> Borrowed:
    is_bilinear = call.name == _BILINEAR
    is_nearest, is_planar = call.name in _NEAREST, call.name.endswith("2d")
    is_unchanged = is_planar and x.shape[2:] == sizes
    if not (x.is_empty or (is_unchanged and (is_nearest or is_bilinear))):
        kernel = _BILINEAR if call.name in _ANTIALIASED else call.name.replace("_exact", "")
        dtypes = FLOATS | {UINT8} if is_nearest else FLOATS
        require_kernel(f"{kernel.lstrip('_')}_out_frame", x, dtypes)
    if is_nearest and call.name.endswith("1d"):
        _require_32_bits(call, x.shape[:2] + sizes)
    if is_unchanged or call.name in _STRIDED:
        return Borrowed(())
    fewest_channels = _FEWEST_CHANNELS_BILINEAR if is_bilinear else _FEWEST_CHANNELS
    if is_planar and _is_by_pixels(x, fewest_channels):
        return Borrowed(_channels_last_copy(x))
    return Borrowed(() if is_bilinear else (*_staged(x, sizes), *contiguous_copies(x)))


@aten_rule(*(f"{name}_backward" for name in (*_NEAREST, *_ANTIALIASED, _BILINEAR, *_STRIDED)))
def upsample_backward(
    call: Call, grad: TensorMeta, sizes: Shape, shape: Shape, *options: object
) -> Borrowed:
    is_planar = call.name.endswith("2d_backward") and "bicubic" not in call.name
    if is_planar and grad.shape == shape:
        return Borrowed(())
    is_by_pixels = is_planar and _is_by_pixels(grad, _FEWEST_CHANNELS)
    if "nearest" in call.name and (is_by_pixels or "1d" in call.name):
        _require_32_bits(call, grad.shape, shape)
    if is_by_pixels:
        return Borrowed(_channels_last_copy(grad))
    staged = _staged(grad, shape[2:]) if is_planar or "trilinear" in call.name else ()
    return Borrowed((*staged, *contiguous_copies(grad)))


def _require_32_bits(call: Call, *shapes: Shape) -> None:
    for shape in shapes:
        require(
            prod(shape) <= MAX_INT32,
            f"{call.name} only supports tensors with less than INT_MAX elements, "
            f"but got {list(shape)}",
        )


def _is_by_pixels(source: TensorMeta, fewest_channels: int) -> bool:
    return suggested_format(source) == "channels_last" and source.shape[1] >= fewest_channels


def _channels_last_copy(source: TensorMeta) -> tuple[int, ...]:
    return () if is_contiguous(source, "channels_last") else (source.nbytes,)


def _staged(source: TensorMeta, sizes: Shape) -> tuple[int, ...]:
    """A result that takes its source's format is first written to a contiguous tensor."""
    memory_format = suggested_format(source)
    if memory_format == CONTIGUOUS or len(sizes) != source.ndim - 2 or prod(sizes) <= 0:
        return ()
    return contiguous_copies(in_format(source.shape[:2] + sizes, source.dtype, memory_format))
