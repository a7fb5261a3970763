"""Real signals that cuFFT cannot read where they are."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpufake.torch._execution import handler, run
from gpufake.torch._operators import Operator


@handler("_fft_r2c", "_fft_r2c.out")
def real_to_complex(
    operator: Operator, signal: Tensor, axes: list[int], *args: Any, **kwargs: Any
) -> Any:
    """They must be aligned as complex numbers are, which a rule cannot see."""
    if axes and signal.storage_offset() % 2:
        moved = signal.movedim(axes[-1], -1).clone(memory_format=torch.contiguous_format)
        signal = moved.movedim(-1, axes[-1])
    return run(operator, signal, axes, *args, **kwargs)
