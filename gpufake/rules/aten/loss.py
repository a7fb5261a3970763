"""Loss functions that have kernels of their own."""

from __future__ import annotations

from typing import Any

from gpufake.meta.dtypes import FLOAT32, FLOAT64, INT64, UINT8
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import (
    Borrowed,
    Call,
    Host,
    Result,
    aten_rule,
    contiguous_copies,
    dense,
)
from gpufake.rules.aten.checks import require, require_dtype, require_kernel, require_on_device
from gpufake.rules.aten.layout import broadcast, iterator_output, like
from gpufake.rules.aten.promotion import opmath_type, result_type
from gpufake.rules.aten.sort_buffers import fullest
from gpufake.rules.plan import PARTIAL, READ

NO_REDUCTION = 0
MAX_CUDNN_LABELS = 255


@aten_rule("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    call: Call,
    x: TensorMeta,
    target: TensorMeta,
    weight: TensorMeta | None,
    reduction: int,
    ignored: int,
) -> Result:
    _check_classes(call, x, target, weight)
    shape = target.shape if reduction == NO_REDUCTION and x.ndim > 1 else ()
    is_copied = reduction != NO_REDUCTION or "2d" not in call.name
    return Result(
        (dense(shape, x.dtype), dense((), x.dtype)),
        flops=2 * target.size,
        dtype=x.dtype,
        traffic=target.size * x.dtype.itemsize + target.nbytes,
        scratch=contiguous_copies(x, target, weight) if is_copied else (),
        modes=(("self", READ | PARTIAL),),
    )


@aten_rule("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    call: Call,
    grad: TensorMeta,
    x: TensorMeta,
    target: TensorMeta,
    weight: TensorMeta | None,
    *options: object,
) -> Result:
    _check_classes(call, x, target, weight)
    is_copied = x.ndim < 4 or options[0] != NO_REDUCTION
    if x.ndim == 4 and call.form == "functional":
        require(like(x).c_contiguous, "grad_input must be contiguous")
    return Result(
        (dense(x.shape, x.dtype),),
        flops=target.size,
        dtype=x.dtype,
        traffic=x.nbytes + target.nbytes + grad.nbytes,
        scratch=contiguous_copies(x if x.ndim < 4 else None, target, weight) if is_copied else (),
    )


def _check_classes(
    call: Call, x: TensorMeta, target: TensorMeta, weight: TensorMeta | None
) -> None:
    require_on_device(x, target, weight)
    is_spatial = "2d" in call.name
    require(
        x.ndim == 4 if is_spatial else x.ndim in (1, 2),
        f"input tensor should be {'4D' if is_spatial else '1D or 2D'}",
    )
    require(
        target.ndim <= (3 if is_spatial else 1),
        "0D or 1D target tensor expected, multi-target not supported",
    )
    require(
        target.size == 1 if x.ndim == 1 else target.shape == x.shape[:1] + x.shape[2:],
        f"size mismatch (got input: {list(x.shape)}, target: {list(target.shape)})",
    )
    classes = x.shape[min(x.ndim - 1, 1)]
    require(
        weight is None or weight.shape == (classes,),
        f"weight tensor should be defined either for all {classes} classes or no classes",
    )
    require_kernel(f"{call.name}_cuda", x)
    if is_spatial or target.dtype is not UINT8:
        require_dtype(INT64, target)
    require_dtype(x.dtype, weight)


def _metas(*operands: TensorMeta | Host) -> list[TensorMeta]:
    return [each.meta if isinstance(each, Host) else each for each in operands]


def _reduced(losses: TensorMeta, reduction: int) -> Result:
    if reduction == NO_REDUCTION:
        return Result((losses,), flops=3 * losses.size, dtype=losses.dtype)
    total = dense((), losses.dtype)
    return Result((total,), flops=4 * losses.size, dtype=losses.dtype, scratch=(losses.nbytes,))


@aten_rule("mse_loss", "smooth_l1_loss", "huber_loss")
def distance_loss(
    call: Call, x: TensorMeta, target: TensorMeta, reduction: int, threshold: float = 1.0
) -> Result:
    if call.name == "huber_loss":
        require(threshold > 0, "huber_loss does not support non-positive values for delta.")
    require(threshold >= 0, "smooth_l1_loss does not support negative values for beta.")
    losses = iterator_output(result_type(call, x, target), *_metas(x, target))
    require_kernel(f"{call.name}_cuda", losses)
    return _reduced(losses, reduction)


@aten_rule("mse_loss_backward")
def mse_loss_backward(
    call: Call, grad: TensorMeta, x: TensorMeta, target: TensorMeta, reduction: int
) -> Result:
    operands = _metas(x, target, grad)
    require_dtype(
        operands[0].dtype, *(each for each in (target, grad) if isinstance(each, TensorMeta))
    )
    output = dense(broadcast(*(meta.shape for meta in operands)), operands[0].dtype)
    return Result((output,), flops=3 * output.size, dtype=output.dtype)


@aten_rule("binary_cross_entropy")
def binary_cross_entropy(
    call: Call, x: TensorMeta, target: TensorMeta, weight: TensorMeta | None, reduction: int
) -> Result:
    require_kernel("binary_cross_entropy_out_cuda", x)
    require_dtype(x.dtype, target)
    require(x.size == target.size, "binary_cross_entropy: input and target differ in size")
    if weight is not None:
        require(
            broadcast(x.shape, _metas(weight)[0].shape) == x.shape,
            "binary_cross_entropy: weight does not broadcast to the input",
        )
    # The losses are reduced from the output's own memory, so there is no temporary.
    return _reduced(like(x), reduction)._replace(scratch=())


@aten_rule("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    call: Call, grad: TensorMeta, x: TensorMeta, *rest: object
) -> Result:
    return Result((like(x),), flops=5 * x.size, dtype=x.dtype)


@aten_rule("log_sigmoid_forward")
def log_sigmoid(call: Call, x: TensorMeta) -> Result:
    """The second result is a buffer that only the CPU's kernel fills."""
    require_kernel("log_sigmoid_forward_cuda", x)
    return Result((like(x), dense((0,), x.dtype)), flops=8 * x.size, dtype=opmath_type(x.dtype))


@aten_rule("multi_margin_loss")
def multi_margin_loss(call: Call, x: TensorMeta, target: TensorMeta, *options: Any) -> Borrowed:
    weight, reduction = options[2:]
    require_on_device(x, target, weight)
    return Borrowed(contiguous_copies(x, target, weight) + _sample_losses(x, reduction))


@aten_rule("multilabel_margin_loss_forward")
def multilabel_margin_loss(
    call: Call, x: TensorMeta, target: TensorMeta, reduction: int
) -> Borrowed:
    require_on_device(x, target)
    return Borrowed(contiguous_copies(x, target) + _sample_losses(x, reduction))


def _sample_losses(x: TensorMeta, reduction: int) -> tuple[int, ...]:
    return (x.shape[0] * x.dtype.itemsize,) if reduction != NO_REDUCTION and x.ndim > 1 else ()


@aten_rule("_ctc_loss")
def ctc_loss(
    call: Call,
    x: TensorMeta,
    targets: TensorMeta,
    lengths: tuple[int, ...],
    target_lengths: tuple[int, ...],
    blank: int,
    zero_infinity: bool,
) -> Result:
    require(x.ndim == 3 and not x.is_empty, "log_probs must be a non-empty 3-D tensor")
    require_kernel("ctc_loss_cuda", x, (FLOAT32, FLOAT64))
    frames, batch, labels = x.shape
    require(0 <= blank < labels, "blank must be in label range")
    require(
        len(lengths) == len(target_lengths) == batch,
        "input_lengths and target_lengths must be of size batch_size",
    )
    require(min(lengths + target_lengths) >= 0, "Expected lengths to have value at least 0")
    require(max(lengths) <= frames, f"Expected input_lengths to have value at most {frames}")
    longest = max(target_lengths)
    require(
        targets.ndim == 1 or (targets.ndim == 2 and targets.shape[1] >= longest),
        f"Expected targets to have size at least {longest} at dimension 1",
    )
    alpha = dense((batch, frames, 2 * longest + 1), x.dtype)
    return Result((dense((batch,), x.dtype), alpha), flops=10 * alpha.size, dtype=x.dtype)


@aten_rule("_ctc_loss_backward")
def ctc_loss_backward(call: Call, grad: TensorMeta, x: TensorMeta, *rest: Any) -> Result:
    alpha, _, zero_infinity = rest[4:]
    frames, batch, labels = x.shape
    more: tuple[int, ...] = ()
    # For a large problem, whole tensors give the gradient of the blank.
    if 2 * frames + 24 * batch // 10 + labels // 5 > 450:
        column = batch * frames * x.dtype.itemsize
        blanks = column * (alpha.shape[2] // 2 + 1)
        more = fullest((blanks, blanks, column, column), (x.nbytes * zero_infinity,))
    return Result(
        (dense(x.shape, x.dtype),),
        flops=10 * alpha.size + 3 * x.size,
        dtype=x.dtype,
        scratch=(alpha.nbytes, *more),
    )


@aten_rule("_cudnn_ctc_loss", "_cudnn_ctc_loss.Tensor")
def cudnn_ctc_loss(call: Call, x: TensorMeta, targets: TensorMeta, *rest: Any) -> Result:
    """It finds the gradient at once, and is taken to need what PyTorch's two kernels do."""
    lengths, target_lengths, blank, _, zero_infinity = rest
    if isinstance(lengths, TensorMeta):
        require(x.ndim == 3, "log_probs must be a 3-D tensor")
        longest = min(x.shape[0], targets.size, MAX_CUDNN_LABELS)
        lengths, target_lengths = x.shape[:1] * lengths.size, (longest,) * target_lengths.size
    native = ctc_loss(call, x, targets, lengths, target_lengths, blank, zero_infinity)
    losses, alpha = native.outputs
    return native._replace(
        outputs=(losses, dense(x.shape, x.dtype)),
        flops=2 * native.flops + 3 * x.size,
        workspace=(2 * alpha.nbytes,),
        libraries=("cudnn",),
    )
