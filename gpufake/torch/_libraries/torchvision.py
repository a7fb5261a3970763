"""Bounds that hold in torchvision's detectors, and that no single operator can see.

Without them, each size that depends on unknown values would take its own upper bound.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor

from gpufake.machine import reads
from gpufake.torch._handlers._sizes import promise_below
from gpufake.torch._supplying import wrap
from gpufake.torch._tensors import as_fake, known


def _suppress_by_class(
    original: Callable[..., Tensor], boxes: Tensor, scores: Tensor, classes: Tensor, limit: float
) -> Tensor:
    """Each box has one class, so the loop over classes takes most memory if they share it."""
    if classes.is_cuda and type(classes) is Tensor and known(classes) is None:
        reads.note_assumption(as_fake(classes), "batched_nms took its idxs to hold a single class")
        classes = promise_below(classes.long().clone(), 1)
    return original(boxes, scores, classes, limit)


def _subsample(original: Callable[..., list[Tensor]], heads: Any, labels: Any) -> list[Tensor]:
    """The sampler marks at most this many proposals, and the marks are then looked up."""
    return [each[: heads.fg_bg_sampler.batch_size_per_image] for each in original(heads, labels)]


def take_over(package: ModuleType) -> None:
    wrap(package.ops.boxes, "_batched_nms_vanilla", _suppress_by_class)
    wrap(package.models.detection.roi_heads.RoIHeads, "subsample", _subsample)
