"""Runs a case on one device of PyTorch's, real or fake, and notes what can be compared."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import torch
from torch import Tensor

from gpufake.errors import UnsupportedError
from gpufake.validate.cases import Array, Call, Case, Host, children, flatten, with_children
from gpufake.validate.observing import Observation
from gpufake.validate.pytorch import opinfo
from gpufake.validate.pytorch.catalogue import BACKWARD, sample_of


def observe(case: Case, device: str, counts_bytes: bool = False) -> Observation:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        observation: Observation = {}
        if (sample := sample_of(case)) is not None:
            if opinfo.find(sample) is None:
                return {"skipped": "this version of PyTorch has no such sample"}
            observation["arguments"] = opinfo.outline(sample)
            observation["inputs"] = opinfo.fingerprint(observation["arguments"])
        try:
            call, inputs = _prepare(case, device)
            before = _bytes_in_use() if counts_bytes else 0
            torch.default_generator.manual_seed(0)
            result = call()
            if counts_bytes:
                observation["bytes kept"] = _bytes_in_use() - before
        except UnsupportedError as error:
            # The oracle's side can get here too, by a CUDA-only function given CPU tensors.
            return {"skipped": str(error)}
        except Exception as error:
            return observation | raised(error)
        return observation | {"result": describe(result, inputs)}


def raised(error: Exception) -> Observation:
    message = str(error).strip().partition("\n")[0][:200]
    return {"raises": type(error).__name__, "message": message}


def _bytes_in_use() -> int:
    """As requested: the slack in blocks, like cuBLAS's workspaces, depends on earlier cases."""
    torch._C._cuda_clearCublasWorkspaces()
    return int(torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]["current"])


def _prepare(case: Case, device: str) -> tuple[Callable[[], Any], list[Tensor]]:
    if (sample := sample_of(case)) is not None:
        call, tensors = opinfo.prepare(sample, device)
        if sample.family == BACKWARD:
            return lambda: with_gradients(call(), tensors), tensors
        return call, tensors
    inputs = {array.number: _make_input(array, device) for array in case.inputs()}
    return lambda: evaluate(case.call, device, inputs), list(inputs.values())


def _make_input(array: Array, device: str) -> Tensor:
    pattern = Array(array.number, array.dtype, (), (), array.fill or "full").pattern()
    count = prod(array.stored_shape)
    values = torch.tensor(pattern).repeat(count // len(pattern) + 1)[:count]
    stored = values.to(getattr(torch, array.dtype)).to(device, copy=True)
    return view_of(array, stored.view(array.stored_shape))


def view_of(array: Array, tensor: Tensor) -> Tensor:
    for kind, argument in array.view_steps():
        if kind == "index":
            tensor = tensor[argument]
        else:
            tensor = tensor.permute(argument) if kind == "transpose" else tensor.expand(argument)
    return tensor.detach()


def evaluate(node: Any, device: str, inputs: dict[int, Tensor]) -> Any:
    match node:
        case Array():
            return inputs[node.number]
        case Host():
            return torch.ones(node.shape, dtype=getattr(torch, node.dtype))
        case Call(target="device"):
            return device
        case Call(target="constant", args=(str(name),)):
            if not isinstance(value := vars(torch).get(name), torch.dtype | torch.memory_format):
                raise ValueError(f"torch.{name} is neither a dtype nor a memory format")
            return value
        case Call(target="backward", args=(call,)):
            require_gradients(call, inputs)
            return with_gradients(evaluate(call, device, inputs), list(inputs.values()))
        case Call():
            path = node.target.removeprefix("torch.").split(".")
            function: Any = opinfo.call if path == ["opinfo"] else reduce(getattr, path, torch)
            args = [evaluate(arg, device, inputs) for arg in node.args]
            return function(*args, **{k: evaluate(v, device, inputs) for k, v in node.kwargs})
        case tuple() | list() | slice():
            return with_children(node, [evaluate(each, device, inputs) for each in children(node)])
    return node


def require_gradients(call: Call, inputs: dict[int, Tensor]) -> None:
    for array in Case("", call).inputs():
        tensor = inputs[array.number]
        # Zeros are labels and running statistics, which take no gradient.
        tensor.requires_grad_(tensor.is_floating_point() and array.fill != "zero")


def with_gradients(result: Any, inputs: list[Tensor]) -> list[Any]:
    """The result, and the gradient of each input that takes one."""
    return [result, backward_pass(result, inputs)()]


def backward_pass(result: Any, inputs: list[Tensor]) -> Callable[[], list[Any]]:
    """It is ready to run, with the gradients of the results already made."""
    outputs = [each for each in flatten(result) if isinstance(each, Tensor) and each.requires_grad]
    leaves = [each for each in inputs if each.requires_grad]
    if not (outputs and leaves):
        return list
    seeds = [
        torch.ones_like(each) if each.layout == torch.strided else each.detach() for each in outputs
    ]

    def run() -> list[Any]:
        # Autograd's own thread may let go of tensors late, in the midst of the next case's count.
        with torch.autograd.set_multithreading_enabled(False):
            return list(torch.autograd.grad(outputs, leaves, seeds, allow_unused=True))

    return run


def describe(value: Any, inputs: list[Tensor]) -> Any:
    """The metadata of the tensors in a value, and which input each shares memory with."""
    if isinstance(value, tuple | list):
        return [describe(item, inputs) for item in value]
    if not isinstance(value, Tensor):
        return {"type": type(value).__name__}
    described = {"shape": list(value.shape), "dtype": str(value.dtype).removeprefix("torch.")}
    if value.layout != torch.strided:
        return described | {"layout": str(value.layout)}
    shared = (
        f"input {number} itself" if each is value else f"memory of input {number}"
        for number, each in sorted(enumerate(inputs), key=lambda pair: pair[1] is not value)
        if each.layout == torch.strided and torch._C._is_alias_of(each, value)  # type: ignore[attr-defined]
    )
    return described | {
        "aliasing": next(shared, "new memory"),
        "strides": list(value.stride()),
        "offset": value.storage_offset(),
        "device": value.device.type,
    }
