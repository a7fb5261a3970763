"""Runs a case on inputs that have no values, and measures its memory and its waits."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from gpufake.errors import UnsupportedError
from gpufake.validate.cases import Array, Call, Case
from gpufake.validate.observing import Observation
from gpufake.validate.pytorch import observing
from gpufake.validate.pytorch.catalogue import unwrapped

_ATTENTION = "nn.functional.scaled_dot_product_attention"


def requested_bytes() -> tuple[int, int]:
    """Now and at the peak. The slack in blocks would depend on what ran before."""
    counts = torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]
    return counts["current"], counts["peak"]


def take_workspaces() -> None:
    """cuBLAS keeps its own from the first use, for which some case would be charged."""
    matrix = torch.empty(64, 64, device="cuda")
    torch.nn.functional.linear(matrix @ matrix, matrix, matrix[0])


def measure(case: Case, waits: Callable[[], int]) -> Observation:
    call, wrappers = unwrapped(case.call)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            inputs = {array.number: _make_input(array) for array in case.inputs()}
            torch.use_deterministic_algorithms("deterministic" in wrappers)
            torch.cuda.set_sync_debug_mode("warn")
            observation = _measure(call, inputs, "backward" in wrappers, waits)
        warned = sum("called a synchronizing" in str(each.message) for each in caught)
        return observation | {"warnings of waits": warned}
    except UnsupportedError as error:
        return {"skipped": str(error)}
    except Exception as error:
        return observing.raised(error)
    finally:
        torch.use_deterministic_algorithms(False)
        torch.cuda.set_sync_debug_mode("default")


def _measure(
    call: Call, inputs: dict[int, Tensor], has_backward: bool, waits: Callable[[], int]
) -> Observation:
    tensors, observation = list(inputs.values()), {"waits": -waits()}

    def measured(run: Callable[[], Any], kept: str, peak: str) -> Any:
        torch.cuda.reset_peak_memory_stats()
        before = requested_bytes()[0]
        result = run()
        observation[kept], observation[peak] = (each - before for each in requested_bytes())
        return result

    if has_backward:
        observing.require_gradients(call, inputs)
    result = measured(lambda: observing.evaluate(call, "cuda", inputs), "bytes kept", "peak bytes")
    if has_backward:
        backward = observing.backward_pass(result, tensors)
        result = [result, measured(backward, "bytes kept by backward", "peak bytes of backward")]
    observation["waits"] += waits()
    return observation | _back_end(call, inputs) | {"result": observing.describe(result, tensors)}


def _back_end(call: Call, inputs: dict[int, Tensor]) -> Observation:
    is_opinfo = call.target == "opinfo"
    if not (call.args[0] if is_opinfo else call.target).endswith(_ATTENTION):
        return {}
    asking = Call("torch._fused_sdp_choice", *call.args[is_opinfo:], **dict(call.kwargs))
    return {"attention back end": SDPBackend(observing.evaluate(asking, "cuda", inputs)).name}


def _make_input(array: Array) -> Tensor:
    """Integers are zeros, which are valid as indices and are what the null runtime reads."""
    dtype, shape = getattr(torch, array.dtype), array.stored_shape
    if dtype.is_floating_point or dtype.is_complex or dtype is torch.bool:
        stored = torch.rand(shape, device="cuda").to(dtype)
    else:
        stored = torch.randint(1, shape, dtype=dtype, device="cuda")
    return observing.view_of(array, stored)
