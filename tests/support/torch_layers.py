"""Runs a layer forward and backward on the CPU and on `cuda`, and compares what comes out."""

import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from gpufake.torch._state import state


def on_cuda(values):
    return tree_map_only(torch.Tensor, lambda x: x.detach().cuda(), values)


def _results(layer, inputs):
    inputs = tree_map_only(
        torch.Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()), inputs
    )
    outputs = [each for each in tree_leaves(layer(*inputs)) if isinstance(each, torch.Tensor)]
    is_module = isinstance(layer, torch.nn.Module)
    sources = [*tree_leaves(inputs), *(layer.parameters() if is_module else ())]
    sources = [each for each in sources if getattr(each, "requires_grad", False)]
    ends = [each for each in outputs if each.requires_grad]
    gradients = torch.autograd.grad(ends, sources, [torch.ones_like(each) for each in ends])
    return [*outputs, *gradients, *(layer.buffers() if is_module else ())]


def _layout(tensor, strides):
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    steps = [step for size, step in axes if size > 1] if strides and tensor.numel() else None
    return tensor.shape, tensor.dtype, steps


def assert_layer_like_cpu(layer, *inputs, strides=True, values=True):
    """Of the outputs, the gradients and the buffers."""
    moved = copy.deepcopy(layer).cuda() if isinstance(layer, torch.nn.Module) else layer
    got, expected = _results(moved, on_cuda(inputs)), _results(layer, inputs)
    assert all(each.is_cuda for each in got)
    assert [_layout(x, strides) for x in got] == [_layout(x, strides) for x in expected]
    if values:
        torch.testing.assert_close([x.cpu() for x in got], expected, atol=1e-4, rtol=1e-4)


def empty(*shape, dtype=torch.float32, **options):
    return torch.empty(shape, dtype=dtype, device="cuda", **options)


def requested_bytes(function):
    """How far the bytes asked of the allocator rise in a call: at their peak, and by its end."""
    allocator = state().allocators[0]
    before = allocator.stats()["requested_bytes"]["all"]["current"]
    allocator.reset_peak_stats()
    result = function()
    after = state().allocators[0].stats()["requested_bytes"]["all"]
    del result
    return after["peak"] - before, after["current"] - before
