"""Lets unknown weights pass the checks of `torch.cov`, which it makes with `torch.equal`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpufake.torch._attachment import register_kernel
from gpufake.torch._handlers.validation import expecting
from gpufake.torch._operators import operator_named


def apply() -> None:
    # It is a composite, which must run before autograd, and also where that is off.
    for key in ("AutogradCUDA", "CUDA"):
        register_kernel("aten::cov", _covariance, key)


def _covariance(observations: Tensor, **options: Any) -> Any:
    weights = sum(options.get(name) is not None for name in ("fweights", "aweights"))
    # No weight is negative, their sum is not zero, and the degrees of freedom do not run out.
    answers = [True] * (weights + bool(weights)) + [False]
    with torch._C.DisableTorchFunction(), expecting(answers):
        return operator_named("cov").overload.decompose(observations, **options)
