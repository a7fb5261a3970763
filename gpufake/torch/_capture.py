"""PyTorch's part in stream capture."""

from __future__ import annotations

import torch

from gpufake.machine.capture import DESCRIPTIONS
from gpufake.rules.plan import Plan


class _Torch:
    # A CPU kernel's arguments are tensors, which a graph must not keep alive.
    replays_values = False
    relaxes_for_malloc = True

    def error(self, status: int, plan: Plan | None = None) -> Exception:
        return torch.AcceleratorError(f"CUDA error: {DESCRIPTIONS[status]}")

    def check(self, plan: Plan) -> None:
        """PyTorch leaves it to CUDA."""


TORCH = _Torch()
