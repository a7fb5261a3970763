"""PyTorch's part in stream capture."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import torch

from gpufake.machine.capture import DESCRIPTIONS
from gpufake.machine.runtime import current
from gpufake.machine.values import Compute
from gpufake.rules.plan import Plan

_Compute = TypeVar("_Compute", bound=Compute)
_replayable: set[Compute] = set()


def replayable(compute: _Compute) -> _Compute:
    """Marks a CPU implementation that takes from its device tensors only their types and flags."""
    _replayable.add(compute)
    return compute


def _for_replay(compute: Compute | None, params: Sequence[object]) -> tuple[Compute | None, Any]:
    if hasattr(compute, "sees_storages"):  # Its parameters hold no tensors.
        return compute, params
    if compute is not None and compute in _replayable:
        is_real = current().runtime.limits.is_real
        return _with_captured_generators(compute) if is_real else compute, detached(params)
    return None, ()


def _with_captured_generators(compute: Compute) -> Compute:
    """A replay draws from the states that the generators pointed at during the capture."""
    generators = torch.cuda.default_generators
    captured = [each.graphsafe_get_state() for each in generators]

    def point_at(states: list[torch.Generator]) -> None:
        for generator, state in zip(generators, states, strict=True):
            generator.graphsafe_set_state(state)

    @functools.wraps(compute)
    def compute_again(*arguments: Any) -> Any:
        present = [each.graphsafe_get_state() for each in generators]
        point_at(captured)
        try:
            return compute(*arguments)
        finally:
            point_at(present)

    return compute_again


def detached(value: Any) -> Any:
    """Parameters in a form that keeps no device memory alive."""
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    if isinstance(value, dict):
        return {name: detached(each) for name, each in value.items()}
    if isinstance(value, torch.Generator) and value.device.type == "cuda":
        return value.graphsafe_get_state()
    if not isinstance(value, torch.Tensor):
        return value
    if not value.is_cuda:  # A number, which the captured kernel gets by value.
        return value.detach().clone()
    stand_in = torch.empty(0, dtype=value.dtype, device="meta")
    stand_in = stand_in.conj() if value.is_conj() else stand_in
    return stand_in._neg_view() if value.is_neg() else stand_in


class _Torch:
    for_replay: Any = staticmethod(_for_replay)
    relaxes_for_malloc = True

    def error(self, status: int, plan: Plan | None = None) -> Exception:
        return torch.AcceleratorError(f"CUDA error: {DESCRIPTIONS[status]}")

    def check(self, plan: Plan) -> None:
        """PyTorch leaves it to CUDA."""


TORCH = _Torch()
