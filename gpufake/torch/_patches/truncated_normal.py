"""Ends the loop of `trunc_normal_`, which draws again until no element is out of bounds.

The number that stands in for an unknown float may lie outside the bounds on every turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gpufake.machine.runtime import ACTIVE
from gpufake.torch._supplying import wrap

#: With less of the distribution between the bounds, PyTorch draws uniform candidates instead.
_LEAST_MASS_FOR_NORMAL_DRAWS = 0.3
_MOST_REDRAWS = 100


def apply() -> None:
    wrap(torch.nn.init, "_no_grad_trunc_normal_", _with_typical_redraws)


class _Redrawing(TorchFunctionMode):
    """Answers whether any element is left. The read still happens, with its wait or collective."""

    def __init__(self, elements: int, rejected_share: float) -> None:
        super().__init__()
        self._left, self._rejected_share, self._redraws = float(elements), rejected_share, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is not Tensor.__bool__:
            return result
        self._left *= self._rejected_share
        self._redraws += 1
        # Above this expected count, it is more likely than not that an element is left.
        return self._left > math.log(2) and self._redraws <= _MOST_REDRAWS


def _rejected_share(low: float, high: float) -> float:
    """The bounds are in standard deviations from the mean."""
    mass = (math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2))) / 2
    if mass > _LEAST_MASS_FOR_NORMAL_DRAWS:
        return 1 - mass
    mode = max(low, min(0, high))
    envelope = (high - low) * math.exp(-mode * mode / 2) / math.sqrt(2 * math.pi)
    return 1 - mass / envelope if envelope else 0


def _with_typical_redraws(
    draw: Callable[..., Tensor],
    tensor: Tensor,
    mean: float,
    std: float,
    a: float,
    b: float,
    generator: torch.Generator | None = None,
) -> Tensor:
    runtime = ACTIVE.runtime
    if runtime is None or runtime.limits.is_real or not (tensor.is_cuda and std):
        return draw(tensor, mean, std, a, b, generator=generator)
    with _Redrawing(tensor.numel(), _rejected_share((a - mean) / std, (b - mean) / std)):
        return draw(tensor, mean, std, a, b, generator=generator)
