"""Fake quantization that reads its parameters on the host, and so waits for the GPU."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from gpufake.rules.aten.fake_quantization import ZERO_POINT_OUT_OF_RANGE
from gpufake.torch._execution import handler, run
from gpufake.torch._handlers import _sizes
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import known


def _read_twice(parameter: Tensor) -> None:
    for _ in range(2):
        _sizes.wait_for_summary("fake_quantize", parameter)


@handler("fake_quantize_per_channel_affine_cachemask")
def by_channel(
    operator: Operator, x: Tensor, scale: Tensor, zero_point: Tensor, *options: int
) -> Any:
    """The least and the greatest zero point are checked, if they are integers."""
    if zero_point.is_cuda and not zero_point.is_floating_point():
        _read_twice(zero_point)
        _, low, high = options
        if (points := known(zero_point)) is not None and ((points < low) | (points > high)).any():
            raise RuntimeError(ZERO_POINT_OUT_OF_RANGE)
    return run(operator, x, scale, zero_point, *options)


@handler(
    *(
        f"_fake_quantize_learnable_per_{unit}_affine{direction}"
        for unit in ("tensor", "channel")
        for direction in ("", "_backward")
    )
)
def learnable(operator: Operator, *args: Any) -> Any:
    """It reads the scale and the zero point, or by channel the range of the zero points."""
    _read_twice(operator.bind(args, {})["zero_point"])
    return run(operator, *args)
