"""The values of torchvision's pooling over regions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.torchvision import NAMESPACE, POOLS


def _checked(name: str, first: Tensor, regions: Tensor, *rest: Any) -> Any:
    """The CPU's kernels trust each region's image, and would reach outside our own memory."""
    images = len(first) if name in POOLS else rest[3 if name == "_roi_align_backward" else -4]
    if not ((regions[:, 0] > -1) & (regions[:, 0] < images)).all():
        raise IndexError(f"the image of a region is out of range for a batch of {images}")
    return getattr(torch.ops.torchvision, name)(first, regions, *rest)


EQUIVALENTS: dict[str, Callable[..., Any]] = {
    NAMESPACE + name: partial(_checked, name)
    for pool in POOLS
    for name in (pool, f"_{pool}_backward")
}
