"""PyTorch's refusals to write to memory that overlaps itself, or that the operator also reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from gpufake.meta.layout import TensorMeta
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.aten.layout import is_permuted_dense
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import as_fake

#: They move elements about, so `out=` may not be an input even exactly.
_REARRANGING = frozenset({"cat.out", "gather.out", "index_select.out", "take.out"})
_RANDOM = frozenset({"bernoulli.out", "bernoulli_.float", "bernoulli_.Tensor"})
_ADVICE = "a single memory location. Please clone() the tensor before performing the operation."


class Hazard(NamedTuple):
    """Two operands, by position, that must be checked if they turn out to share a storage."""

    written: int
    read: int
    may_coincide: bool


def hazards(operator: Operator, given: Sequence[tuple[str, TensorMeta]]) -> Iterator[Hazard]:
    """Raises for what the layouts alone rule out. `given` has each operand's argument name."""
    is_rearranging = operator.name in _REARRANGING
    if not (operator.written and (is_rearranging or _is_elementwise(operator))):
        return
    for written, (name, target) in enumerate(given):
        if name not in operator.written or target.is_empty:
            continue
        _refuse_expanded(target)
        for read in range(len(given)):
            if read != written:
                yield Hazard(written, read, not is_rearranging)


def _refuse_expanded(target: TensorMeta) -> None:
    if any(n > 1 and not step for n, step in zip(target.shape, target.strides, strict=True)):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to "
            + _ADVICE
        )


def require_apart(out: torch.Tensor, *inputs: torch.Tensor) -> None:
    """For a handler, whose operator never sees `out=`."""
    target = as_fake(out)
    _refuse_expanded(target._layout)
    for source in map(as_fake, inputs):
        if source._storage is target._storage:
            refuse_overlap(target, source, may_coincide=False)


def _is_elementwise(operator: Operator) -> bool:
    # Filling an expanded tensor is allowed, with at most a warning.
    is_pointwise = torch.Tag.pointwise in operator.overload.tags and "fill" not in operator.name
    return is_pointwise or operator.name in _RANDOM


def refuse_overlap(target: FakeTensor, source: FakeTensor, may_coincide: bool) -> None:
    """For tensors in one storage. Like PyTorch, it lets through any that has gaps."""
    first, second = target._layout, source._layout
    if any(meta.is_empty or not is_permuted_dense(meta) for meta in (first, second)):
        return
    distance = source._offset - target._offset
    coincide = not distance and (first.nbytes, first.strides) == (second.nbytes, second.strides)
    if -second.nbytes < distance < first.nbytes and not (coincide and may_coincide):
        raise RuntimeError(
            "unsupported operation: some elements of the input tensor and the written-to tensor "
            "refer to " + _ADVICE
        )
