"""Statistics that are combined with one count for all ranks."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpufake.torch._execution import handler
from gpufake.torch._operators import Operator


@handler("batch_norm_gather_stats")
def with_equal_counts(
    operator: Operator,
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    count: int,
) -> Any:
    """The counts are copied from pageable memory, so the host waits."""
    dtype = (x if running_mean is None else running_mean).dtype
    counts = torch.full(means.shape[:1], count, device="cpu").to(x.device).to(dtype)
    return torch.batch_norm_gather_stats_with_counts(
        x, means, invstds, running_mean, running_var, momentum, eps, counts
    )
