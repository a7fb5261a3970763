"""A tensor's place in autograd: leaf or not, parameter or not, and its gradient."""

# mypy: allow-untyped-calls
from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import Parameter

from gpufake.description.protocol import Declined, Describing, Rebuilding
from gpufake.description.records import Autograd, NodeId
from gpufake.errors import UnsupportedError


def describe(tensor: Tensor, walk: Describing) -> Autograd | None:
    requires_grad, is_leaf = tensor.requires_grad, tensor.is_leaf
    is_parameter = type(tensor) is not Tensor and isinstance(tensor, Parameter)
    is_inference = tensor.is_inference()
    retains_grad = not is_leaf and tensor.retains_grad
    # PyTorch warns of looking at any other tensor's gradient.
    grad = tensor.grad if is_leaf or retains_grad else None
    if not (requires_grad or is_parameter or is_inference or grad is not None):
        return None
    grad_node = None if grad is None else walk.add(grad)
    return Autograd(requires_grad, is_leaf, is_parameter, is_inference, grad_node, retains_grad)


def restore(tensor: Tensor, state: Autograd | None, walk: Rebuilding) -> Tensor:
    """Give a new tensor its state. Its storage stays the same, and nothing is allocated."""
    if state is None:
        return tensor
    if state.requires_grad and not (tensor.is_floating_point() or tensor.is_complex()):
        raise ValueError(f"fakeify: a tensor of {tensor.dtype} cannot require a gradient")
    if state.is_parameter and type(tensor) is Tensor:
        tensor = Tensor._make_subclass(Parameter, tensor)
    elif state.is_parameter and not isinstance(tensor, Parameter):
        tensor._is_param = True
    if not state.is_leaf and tensor.is_leaf:
        tensor.requires_grad = False
        anchor = torch.empty((), dtype=torch.float32, device="cpu", requires_grad=True)
        with torch.enable_grad():
            tensor = _UndescribedHistory.apply(anchor, [tensor])
    elif state.requires_grad and not tensor.requires_grad:
        tensor.requires_grad = True
    if state.retains_grad:
        tensor.retain_grad()
    if state.grad is not None:
        grad = tensor_at(state.grad, walk)
        if grad.dtype != tensor.dtype and tensor.is_leaf:
            tensor.grad_dtype = grad.dtype
        tensor.grad = grad
    return tensor


def tensor_at(node: NodeId, walk: Rebuilding) -> Tensor:
    """The fake of a tensor that another is made of. The original must never stand in for it."""
    fake = walk.build(node)
    if not isinstance(fake, Tensor) or fake is walk.sources[node]:
        reason = getattr(walk.nodes[node], "reason", "") or "something that is not a tensor"
        raise Declined(f"a tensor that holds {reason}")
    return fake


class _UndescribedHistory(torch.autograd.Function):
    """The tensor comes in a list, since autograd would make a view of an input that is returned."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, held: list[Tensor]) -> Tensor:
        return held.pop()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> NoReturn:
        raise UnsupportedError(
            "a backward pass beyond a rebuilt non-leaf tensor",
            "a description holds no autograd graph; use detach().requires_grad_() on the tensor",
        )
