"""CUDA graphs."""

from __future__ import annotations

import torch

from gpufake.torch._supplying import assign


def apply() -> None:
    assign(torch.cuda.graphs, _cuda_isCurrentStreamCapturing=lambda: False)
