"""Rounding to a grid of integers and back, for quantization-aware training."""

from __future__ import annotations

from gpufake.meta.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, dense, scalar_type, wrap_axis
from gpufake.rules.aten.checks import require, require_dtype, require_kernel
from gpufake.rules.aten.layout import like

ZERO_POINT_OUT_OF_RANGE = "`zero_point` must be between `quant_min` and `quant_max`."
_FLOPS, _BACKWARD_FLOPS = 8, 16


def _with_mask(x: TensorMeta, low: int, high: int) -> Result:
    """The mask says which elements were in range, and is all that the backward pass needs."""
    require(low <= high, "`quant_min` should be less than or equal to `quant_max`.")
    require_kernel("fake_quantize_tensor_cachemask_kernel_types", x)
    return Result((like(x), like(x, BOOL)), _FLOPS * x.size, FLOAT32)


def _check_channels(x: TensorMeta, scale: TensorMeta, zero_point: TensorMeta, axis: int) -> None:
    require(
        scale.dtype in (FLOAT32, BFLOAT16),
        f"Scale must be Float or BFloat16, found {scalar_type(scale.dtype)}",
    )
    require(scale.ndim == 1, "scale should be a 1-D tensor")
    require(zero_point.ndim == 1, "zero point should be a 1-D tensor")
    require(scale.size == zero_point.size, "scale and zero-point need to have the same dimensions")
    require(
        x.ndim and scale.size == x.shape[wrap_axis(axis, x.ndim)],
        "dimensions of scale and zero-point are not consistent with input tensor",
    )
    require(axis >= 0, "`axis` must be between 0 and number of dimensions of input")


@aten_rule("fake_quantize_per_tensor_affine_cachemask")
def by_numbers(
    call: Call, x: TensorMeta, scale: float, zero_point: int, low: int, high: int
) -> Result:
    require(low > high or low <= zero_point <= high, ZERO_POINT_OUT_OF_RANGE)
    return _with_mask(x, low, high)


@aten_rule("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def by_tensors(
    call: Call,
    x: TensorMeta,
    scale: TensorMeta,
    zero_point: TensorMeta,
    is_enabled: TensorMeta,
    low: int,
    high: int,
) -> Result:
    require_dtype(FLOAT32, scale)
    require_dtype(INT32, zero_point)
    return _with_mask(x, low, high)


@aten_rule("fake_quantize_per_channel_affine_cachemask")
def by_channel(
    call: Call,
    x: TensorMeta,
    scale: TensorMeta,
    zero_point: TensorMeta,
    axis: int,
    low: int,
    high: int,
) -> Result:
    require(
        zero_point.dtype in (INT32, FLOAT32, FLOAT16),
        f"Zero-point must be Int32, Float, or Half, found {scalar_type(zero_point.dtype)}",
    )
    _check_channels(x, scale, zero_point, axis)
    return _with_mask(x, low, high)


@aten_rule(
    "_fake_quantize_learnable_per_tensor_affine", "_fake_quantize_learnable_per_channel_affine"
)
def learnable(
    call: Call, x: TensorMeta, scale: TensorMeta, zero_point: TensorMeta, *options: int
) -> Result:
    """It makes the mask too, and drops it."""
    *axis, low, high, _ = options
    if axis:
        _check_channels(x, scale, zero_point, *axis)
    result = _with_mask(x, low, high)
    output, mask = result.outputs
    return result._replace(outputs=(output,), scratch=(mask.nbytes,))


@aten_rule(
    "_fake_quantize_learnable_per_tensor_affine_backward",
    "_fake_quantize_learnable_per_channel_affine_backward",
)
def learnable_backward(
    call: Call,
    grad: TensorMeta,
    x: TensorMeta,
    scale: TensorMeta,
    zero_point: TensorMeta,
    *options: int,
) -> Result:
    """Each element's terms for the scale and the zero point are stored, and then summed."""
    *axis, low, high, _ = options
    is_widened = x.dtype is BFLOAT16
    if not is_widened:
        require_dtype(FLOAT32, grad, x, scale, zero_point)
    require(grad.size == x.size, "`X` and `dY` are not the same size")
    require(low <= 0 <= high, "Expecting `quant_min` <= 0 and `quant_max` >= 0")
    if axis:
        _check_channels(x, scale, zero_point, *axis)
    dtype = x.dtype if axis else FLOAT32
    sums = dense(scale.shape if axis else (1,), dtype)
    wide = FLOAT32.itemsize * x.size
    # In bfloat16 both operands are widened first, and the input's gradient is narrowed last.
    return Result(
        (like(x, dtype), sums, sums),
        flops=_BACKWARD_FLOPS * x.size,
        dtype=FLOAT32,
        traffic=7 * wide,
        scratch=(wide,) * (2 + 2 * is_widened) + (wide - x.nbytes,) * (dtype is not FLOAT32),
    )
