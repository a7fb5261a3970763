"""torchvision's non-maximum suppression, the size of whose result depends on values."""

from __future__ import annotations

import torch
from torch import Tensor

from gpufake.machine.dispatcher import infer
from gpufake.rules.aten.checks import require
from gpufake.rules.aten.torchvision import require_kernel
from gpufake.torch._execution import handler
from gpufake.torch._handlers import _sizes
from gpufake.torch._handlers.transfers import download
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import known, meta_of


@handler("torchvision::nms")
def nms(operator: Operator, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    _sizes.require_one_device(boxes, scores)
    require(boxes.shape[1:] == (4,), f"boxes should have shape [N, 4], got {list(boxes.shape)}")
    require(
        scores.shape == boxes.shape[:1],
        f"scores should have one element for each of {len(boxes)} boxes, got {list(scores.shape)}",
    )
    if not len(boxes):
        return boxes.new_empty(0, dtype=torch.int64)
    require_kernel("nms_kernel", meta_of(boxes))
    order = scores.detach().sort(dim=0, descending=True, stable=True).indices
    ranked = boxes.detach().index_select(0, order)
    results = None
    if (corners := known(ranked)) is not None and (positions := known(order)) is not None:
        # The CPU's kernel has no half precision, and needs scores of the boxes' type.
        corners = corners.to(torch.promote_types(corners.dtype, torch.float32))
        with torch._C._DisableAutocast():
            survivors = operator.overload(corners, corners.new_ones(len(corners)), threshold)
        results, count = [positions[survivors]], len(survivors)
    else:
        count = _sizes.unknown_size("ops.torchvision.nms", "boxes kept", ranked, 1, len(boxes))
    plan = infer("torchvision.suppress", meta_of(ranked), meta_of(order), count)
    (kept,) = _sizes.carry_out(plan, [ranked, order], results)
    download(kept[0], "torchvision.ops.nms")  # The host reads the count.
    return _sizes.promise_below(kept, len(boxes))
