"""Whole recurrent networks in cuDNN, and the fused kernels for single LSTM and GRU steps."""

from __future__ import annotations

from typing import Any

from gpufake.meta.dtypes import UINT8
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten import cudnn_workspaces
from gpufake.rules.aten.base import Call, Result, aten_rule, contiguous_copies, dense
from gpufake.rules.aten.checks import require, require_dtype, require_kernel
from gpufake.rules.aten.reduction_buffers import column_sums
from gpufake.rules.plan import Engine, Work

#: cuDNN's numbers for the kinds of cell.
RNN_RELU, RNN_TANH, LSTM, GRU = range(4)
#: How many values of a cell the backward pass needs: its gates and its states.
_KEPT = {RNN_RELU: 1, RNN_TANH: 1, LSTM: 6, GRU: 5}
_Optional = TensorMeta | None


@aten_rule("_cudnn_rnn")
def rnn(
    call: Call,
    x: TensorMeta,
    weights: tuple[TensorMeta, ...],
    weights_in_layer: int,
    flat_weights: TensorMeta,
    hidden: TensorMeta,
    cell: _Optional,
    mode: int,
    width: int,
    projected: int,
    layers: int,
    batch_first: bool,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_sizes: tuple[int, ...],
    dropout_state: _Optional,
) -> Result:
    """The reserve's size is an estimate. The handler says so, and returns the flat weights."""
    require_kernel("cudnn_rnn", x)
    require_dtype(x.dtype, hidden, cell, *weights)
    directions = 1 + bidirectional
    batch = batch_sizes[0] if batch_sizes else x.shape[0 if batch_first else 1]
    state = (layers * directions, batch, projected or width)
    require(hidden.shape == state, f"Expected hidden size {list(state)}, got {list(hidden.shape)}")
    require(hidden.c_contiguous, "rnn: hx is not contiguous")
    require(cell is None or cell.c_contiguous, "rnn: cx is not contiguous")
    order = _time_first(batch_first, batch_sizes)
    output = dense((*x.shape[:-1], state[2] * directions), x.dtype, order)
    cells = _tokens(x) * layers * directions * width
    reserve = cells * _KEPT[mode] * x.dtype.itemsize if training else 0
    new_cell = dense((*state[:2], width) if cell else (0,), x.dtype)
    return Result(
        (output, dense(state, x.dtype), new_cell, dense((reserve,), UINT8), None),
        flops=_flops(x, weights),
        dtype=x.dtype,
        engine=Engine.MATMUL,
        work=_work(x, weights, hidden, products=1),
        scratch=_copies(order, x),
        cudnn_workspaces=_workspace(x, weights, flat_weights, output),
    )


@aten_rule("_cudnn_rnn_backward")
def rnn_backward(
    call: Call,
    x: TensorMeta,
    weights: tuple[TensorMeta, ...],
    weights_in_layer: int,
    flat_weights: TensorMeta,
    hidden: TensorMeta,
    cell: _Optional,
    output: TensorMeta,
    grad: _Optional,
    *rest: Any,
) -> Result:
    """The weights' gradients are one flat tensor, which the handler splits."""
    batch_first, _, training, _, batch_sizes, _, _, wanted = rest[6:]
    require(training, "cudnn RNN backward can only be called in training mode")
    order = _time_first(batch_first, batch_sizes)
    # Gradients that autograd left undefined become zeros.
    zeros = zip((output, hidden, cell), (grad, *rest[:2]), strict=True)
    scratch = tuple(meta.nbytes for meta, given in zeros if meta and given is None)
    return Result(
        (
            dense(x.shape, x.dtype, order),
            dense(hidden.shape, x.dtype),
            cell and dense(cell.shape, x.dtype),
            [dense((flat_weights.size,), x.dtype)] if wanted[3] else [],
        ),
        flops=_flops(x, weights) * (1 + wanted[3]),
        dtype=x.dtype,
        engine=Engine.MATMUL,
        work=_work(x, weights, hidden, products=1 + wanted[3]),
        scratch=scratch + _copies(order, x, grad),
        cudnn_workspaces=_workspace(x, weights, flat_weights, output),
    )


def _time_first(batch_first: bool, batch_sizes: tuple[int, ...]) -> tuple[int, ...] | None:
    return (1, 0, 2) if batch_first and not batch_sizes else None


def _copies(order: tuple[int, ...] | None, *operands: _Optional) -> tuple[int, ...]:
    if order is None:
        return contiguous_copies(*operands)
    return tuple(
        meta.nbytes
        for meta in filter(None, operands)
        if meta.strides != dense(meta.shape, meta.dtype, order).strides
    )


def _tokens(x: TensorMeta) -> int:
    return int(x.size // max(x.shape[-1], 1))


def _workspace(
    x: TensorMeta, weights: tuple[TensorMeta, ...], flat_weights: TensorMeta, output: TensorMeta
) -> tuple[int]:
    gates, width = weights[1].shape
    directions = output.shape[-1] // max(width, 1)
    return (cudnn_workspaces.for_recurrent(_tokens(x), directions, gates, width, flat_weights),)


def _flops(x: TensorMeta, weights: tuple[TensorMeta, ...]) -> int:
    return int(2 * _tokens(x) * sum(meta.size for meta in weights))


def _work(
    x: TensorMeta, weights: tuple[TensorMeta, ...], hidden: TensorMeta, products: int
) -> Work:
    """Each layer and direction takes its steps one after another."""
    chains, batch, width = hidden.shape
    steps = -(-_tokens(x) // max(batch, 1))
    gates = weights[0].shape[0] if weights else 0
    return Work("recurrent", (chains, steps, batch, gates, width, x.shape[-1], products))


@aten_rule("_thnn_fused_lstm_cell", "_thnn_fused_gru_cell")
def fused_cell(
    call: Call, gates: TensorMeta, hidden_gates: TensorMeta, state: TensorMeta, *biases: _Optional
) -> Result:
    is_lstm = "lstm" in call.name
    require_kernel(f"{call.name}_cuda", gates)
    require_dtype(gates.dtype, hidden_gates, state, *biases)
    require(
        gates.shape == hidden_gates.shape and gates.size == state.size * (4 if is_lstm else 3),
        f"{call.name}: gates of sizes {list(gates.shape)} and {list(hidden_gates.shape)} do not "
        f"suit a state of size {list(state.shape)}",
    )
    new = dense(state.shape, state.dtype)
    kept = dense((state.shape[0], state.shape[1] * (4 if is_lstm else 5)), state.dtype)
    return Result((new, new, kept) if is_lstm else (new, kept), 8 * gates.size, gates.dtype)


@aten_rule("_thnn_fused_lstm_cell_backward_impl")
def fused_lstm_cell_backward(
    call: Call,
    grad_hidden: _Optional,
    grad_cell: _Optional,
    cell: TensorMeta,
    new_cell: TensorMeta,
    kept: TensorMeta,
    has_bias: bool,
) -> Result:
    if grad_hidden is None and grad_cell is None:
        return Result((None, None, None))
    bias = dense(kept.shape[1:], kept.dtype) if has_bias else None
    outputs = (dense(kept.shape, kept.dtype), dense(cell.shape, kept.dtype), bias)
    scratch = column_sums(call, outputs[0]) if has_bias else ()
    return Result(outputs, 6 * kept.size, kept.dtype, scratch=scratch)


@aten_rule("_thnn_fused_gru_cell_backward")
def fused_gru_cell_backward(
    call: Call, grad: TensorMeta, kept: TensorMeta, has_bias: bool
) -> Result:
    gates = dense((grad.shape[0], 3 * grad.shape[1]), kept.dtype)
    bias = dense(gates.shape[1:], kept.dtype) if has_bias else None
    outputs = (gates, gates, dense(grad.shape, kept.dtype), bias, bias)
    scratch = column_sums(call, gates) if has_bias else ()
    return Result(outputs, 4 * kept.size, kept.dtype, scratch=scratch)
