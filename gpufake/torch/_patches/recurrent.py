"""Sends `torch.lstm` and its kin to the cuDNN operator, as PyTorch's CUDA library does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.recurrent import GRU, LSTM, RNN_RELU, RNN_TANH
from gpufake.torch._attachment import register_kernel
from gpufake.torch._handlers.recurrent import cast_buffer, existing_buffer
from gpufake.torch._operators import Operator, operator_named
from gpufake.torch._tensors import allocation_of

_MODES = {"lstm": LSTM, "gru": GRU, "rnn_tanh": RNN_TANH, "rnn_relu": RNN_RELU}


def apply() -> None:
    for name, mode in _MODES.items():
        for overload in ("input", "data"):
            operator = operator_named(f"{name}.{overload}")
            # These are composites, which must run before autograd, and also where it is off.
            for key in ("AutogradCUDA", "CUDA"):
                register_kernel(operator.qualified_name, _kernel(operator, mode), key)


def _kernel(operator: Operator, mode: int) -> Callable[..., Any]:
    def kernel(x: Tensor, *rest: Any) -> Any:
        with torch._C.DisableTorchFunction():
            given = operator.bind((x, *rest), {})
            if not (x.is_cuda and x.numel()):
                return operator.overload.decompose(x, *rest)
            if allocation_of(given["params"][0]) is None and given["params"][0].is_cuda:
                # Fake or wrapped weights have no buffer to hand to cuDNN.
                with _without_cudnn():
                    return operator.overload.decompose(x, *rest)
            if torch._C._get_cudnn_enabled():
                return _run(mode, x, given)
            # `decompose` prefers the compiler's version in Python, which has no fused cells.
            key = torch._C.DispatchKey.CompositeImplicitAutograd
            return operator.overload._op_dk(key, x, *rest)

    return kernel


@contextmanager
def _without_cudnn() -> Iterator[None]:
    torch._C._set_cudnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_cudnn_enabled(True)


def _run(mode: int, x: Tensor, given: dict[str, Any]) -> tuple[Tensor, ...]:
    states, weights = given["hx"] if mode == LSTM else [given["hx"]], given["params"]
    for role, tensors in (("hidden", states), ("parameter", weights)):
        if stray := [each.device for each in tensors if each.device != x.device]:
            raise RuntimeError(
                f"Input and {role} tensors are not at the same device, found input tensor at "
                f"{x.device} and {role} tensor at {stray[0]}"
            )
    in_layer = len(weights) // (given["num_layers"] * (1 + given["bidirectional"]))
    if torch.is_autocast_enabled("cuda") and x.dtype is not torch.float64:
        # cuDNN's networks run in float16 whichever type autocast has.
        x, states = x.half(), [each.half() for each in states]
        flat, weights = _in_half(weights, in_layer)
    else:
        flat = existing_buffer(weights, in_layer)
    width, narrowed = states[-1].size(2), states[0].size(2)
    with torch._C._DisableAutocast():
        results = torch._cudnn_rnn(
            x,
            weights,
            in_layer,
            flat,
            states[0],
            states[1] if mode == LSTM else None,
            mode,
            width,
            0 if narrowed == width else narrowed,
            given["num_layers"],
            given.get("batch_first", False),
            given["dropout"],
            given["train"],
            given["bidirectional"],
            given["batch_sizes"].tolist() if "batch_sizes" in given else [],
            None,
        )
    return results[: 1 + len(states)]


def _in_half(weights: list[Tensor], in_layer: int) -> tuple[Tensor | None, list[Tensor]]:
    if weights[0].dtype is torch.float16:
        return existing_buffer(weights, in_layer), weights
    return cast_buffer(weights, in_layer, torch.float16)
