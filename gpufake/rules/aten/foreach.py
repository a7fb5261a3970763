"""Operators over lists of tensors: `_foreach_*`, the fused optimizers, and gradient scaling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from gpufake.meta.dtypes import BFLOAT16, FLOAT32, INT32, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import NAMESPACE, Call, Host, Result, aten_rule, steps
from gpufake.rules.aten.checks import require_on_device
from gpufake.rules.aten.layout import broadcast, is_permuted_dense, like
from gpufake.rules.aten.operands import check_kernel
from gpufake.rules.aten.promotion import COMPLEXES, FLOATS, opmath_type
from gpufake.rules.plan import READ, WRITE, Work
from gpufake.rules.registry import apply_rule

_Tensors: TypeAlias = tuple[TensorMeta, ...]

_UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p
    log2 max neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
_NUMBERS = ("Scalar", "ScalarList")
_REDUCTIONS = ("max", "linalg_vector_norm")
_FUSED_FOR_INTEGERS = ("abs", "neg", "add.", "sub.", "mul.", "clamp_", "pow.")
#: The elements that one block of a kernel over lists handles.
_CHUNK = 65536
#: A kernel's arguments hold the addresses of this many tensors of each list, by the number of
#: lists, and this many chunks. More take further kernels.
_TENSORS_IN_KERNEL = (110, 64, 48, 36, 30)
_CHUNKS_IN_KERNEL = 320


def _over_lists(tensors: Sequence[TensorMeta], lists: int) -> Work:
    chunks = sum(-(-each.size // _CHUNK) for each in tensors)
    room = _TENSORS_IN_KERNEL[min(lists, len(_TENSORS_IN_KERNEL)) - 1]
    return Work("tensor lists", (max(-(-len(tensors) // room), -(-chunks // _CHUNKS_IN_KERNEL)),))


def _derivations() -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each overload, the operator that it applies at each position, and the arguments it adds."""
    for name in _UNARY.split():
        yield name, name, ()
    for overload in _NUMBERS:
        yield from ((f"{name}.{overload}", f"{name}.Tensor", (1,)) for name in ("add", "sub"))
        yield from ((f"{name}.{overload}", name, ()) for name in ("addcmul", "addcdiv"))
        yield f"lerp.{overload}", "lerp.Scalar", ()
        yield f"pow.{overload}", "pow.Tensor_Scalar", ()
    for overload in (*_NUMBERS, "List", "Tensor"):
        yield from ((f"{name}.{overload}", f"{name}.Tensor", ()) for name in ("mul", "div"))
    for name, clamp in [("maximum", "clamp_min"), ("minimum", "clamp_max")]:
        for alias in (name, clamp):
            yield from ((f"{alias}.{overload}", clamp, ()) for overload in _NUMBERS)
            yield f"{alias}.List", f"{clamp}.Tensor", ()
    yield "add.List", "add.Tensor", ()
    yield "add.Tensor", "add.Tensor", ()
    yield "sub.List", "sub.Tensor", ()
    yield "lerp.List", "lerp.Tensor", ()
    yield "pow.List", "pow.Tensor_Tensor", ()
    yield "pow.ScalarAndTensor", "pow.Scalar", ()


def count_positions(arguments: Sequence[object]) -> int:
    """The length that all the lists among the arguments must have."""
    first, *others = (len(each) for each in arguments if isinstance(each, tuple | list))
    if not first:
        raise RuntimeError("Tensor list must have at least one tensor.")
    for other in others:
        if other != first:
            raise RuntimeError(
                f"Tensor lists must have the same number of tensors, got {first} and {other}"
            )
    return first


def _at_each_position(target: str, added: tuple[Any, ...], call: Call, *arguments: Any) -> Result:
    count = count_positions(arguments)
    for each in arguments:
        if isinstance(each, TensorMeta) and each.ndim:
            raise RuntimeError(f"scalar tensor expected to be 0 dim but it is {list(each.shape)}")
    columns = [each if isinstance(each, tuple) else (each,) * count for each in arguments]
    single = call._replace(name=target)
    results: list[Result] = [
        apply_rule(NAMESPACE + target, single, *row, *added) for row in zip(*columns, strict=True)
    ]
    outputs = [result.outputs[0] for result in results]
    is_fused = _is_fused(target, arguments, outputs)
    if is_fused:
        outputs = list(map(like, next(each for each in arguments if isinstance(each, tuple))))
    lists = sum(isinstance(column[0], TensorMeta) for column in columns) + (call.form != "in-place")
    is_one_kernel = is_fused or (target == "max" and _is_uniform(arguments[0]))
    return Result(
        (outputs,),
        sum(result.flops for result in results),
        results[0].dtype,
        # Positions that need temporaries run one after another.
        scratch=() if is_one_kernel else max((result.scratch for result in results), key=sum),
        casts_result=True,
        work=_over_lists(outputs, lists) if is_fused else Work("tensor lists", (count,)),
        missing_kernel=next(filter(None, (result.missing_kernel for result in results)), None),
    )


def _is_fused(target: str, arguments: Sequence[Any], outputs: Sequence[TensorMeta]) -> bool:
    """Whether CUDA takes its fast path, whose results copy even the strides of axes of size 1."""
    lists = [each for each in arguments if isinstance(each, tuple)]
    lists = [each for each in lists if isinstance(each[0], TensorMeta | Host)]
    tensors = [tensor for each in lists for tensor in each]
    if target in _REDUCTIONS or any(isinstance(tensor, Host) for tensor in tensors):
        return False
    tensors += [each for each in arguments if isinstance(each, TensorMeta)]
    dtype = tensors[0].dtype
    if dtype.kind not in "fc" and not target.startswith(_FUSED_FOR_INTEGERS):
        return False
    return all(each.dtype is dtype for each in (*tensors, *outputs)) and _is_uniform(*lists)


for _name, _target, _added in _derivations():
    aten_rule(f"_foreach_{_name}")(partial(_at_each_position, _target, _added))


def _is_uniform(*lists: _Tensors) -> bool:
    """Whether one kernel can walk the lists: all are dense, and alike at each position."""

    def walk(meta: TensorMeta) -> list[tuple[int, int]]:
        return [(n, step * (n > 1)) for n, step in zip(meta.shape, steps(meta), strict=True)]

    return all(
        is_permuted_dense(first) and all(walk(each) == walk(first) for each in others)
        for first, *others in zip(*lists, strict=True)
    )


@aten_rule("_foreach_norm.Scalar", "_foreach_powsum.Scalar")
def _norms(call: Call, tensors: _Tensors, order: float, dtype: DType | None) -> Result:
    if "powsum" in call.name:
        for tensor in tensors:
            check_kernel("powsum", dtype or tensor.dtype, FLOATS | COMPLEXES)
    result = _at_each_position("linalg_vector_norm", (None, False, dtype), call, tensors, order)
    fused_orders = (1, 2) if "powsum" in call.name else (0, 1, 2, float("inf"))
    first = tensors[0].dtype
    is_one_type = first in FLOATS and all(each.dtype is first for each in tensors)
    if not (order in fused_orders and is_one_type and _is_uniform(tensors)):
        return result
    # Each tensor gets room for as many partial results as the largest has chunks.
    chunks = -(-max(each.size for each in tensors) // _CHUNK)
    partial_bytes = len(tensors) * chunks * opmath_type(dtype or first).itemsize
    return result._replace(scratch=(partial_bytes,), work=_over_lists(tensors, 1))


@aten_rule("_foreach_zero_")
def _zero(call: Call, tensors: _Tensors) -> Result:
    count_positions([tensors])
    return Result((), modes=(("self", WRITE),), work=_over_lists(tensors, 1))


@aten_rule("_foreach_copy_")
def _copy(call: Call, targets: _Tensors, sources: _Tensors, non_blocking: bool) -> Result:
    count_positions([targets, sources])
    outputs = [
        target if broadcast(target.shape, source.shape) == target.shape else source
        for target, source in zip(targets, sources, strict=True)
    ]
    return Result((outputs,), modes=(("self", WRITE),), work=_over_lists(targets, 2))


@aten_rule("_foreach_clone")
def _clone(call: Call, tensors: _Tensors, memory_format: str | None) -> Result:
    count_positions([tensors])
    clones = [like(each, None, memory_format) for each in tensors]
    return Result((clones,), work=_over_lists(tensors, 2))


def _fused_step(
    call: Call, lists: Sequence[_Tensors], grad_scale: object, flops_each: int
) -> Result:
    """`lists` are the parameters, the gradients, and whichever states are in use."""
    params, grads = lists[:2]
    count_positions(lists)
    require_on_device(grad_scale, *(tensor for each in lists for tensor in each))
    if len({each.dtype for each in (*params, *grads)}) > 1 or not _is_uniform(*lists):
        raise RuntimeError(
            "params, grads and optimizer states must have same dtype, device, and layout"
        )
    check_kernel(call.name, params[0].dtype, FLOATS)
    return Result(
        (),
        flops_each * sum(each.size for each in params),
        opmath_type(params[0].dtype),
        # The gradients are written only to unscale them.
        modes=(("grads", READ),) if grad_scale is None else (),
        work=_over_lists(params, len(lists)),
    )


@aten_rule("_fused_adam_", "_fused_adam_.tensor_lr", "_fused_adamw_", "_fused_adamw_.tensor_lr")
def _fused_adam(call: Call, *arguments: Any) -> Result:
    *_, amsgrad, _maximize, grad_scale, _found_inf = arguments
    return _fused_step(call, arguments[: 5 if amsgrad else 4], grad_scale, 14)


@aten_rule("_fused_sgd_", "_fused_sgd_.tensor_lr")
def _fused_sgd(call: Call, *arguments: Any) -> Result:
    has_momentum = bool(arguments[2])
    *_, is_first_step, grad_scale, found_inf = arguments
    result = _fused_step(call, arguments[: 2 + has_momentum], grad_scale, 4 + 2 * has_momentum)
    if is_first_step and found_inf is None:
        return result._replace(modes=(*result.modes, ("momentum_buffer_list", WRITE)))
    return result


@aten_rule("_fused_adagrad_", "_fused_adagrad_.tensor_lr")
def _fused_adagrad(call: Call, *arguments: Any) -> Result:
    *_, grad_scale, _found_inf = arguments
    return _fused_step(call, arguments[:3], grad_scale, 8)


def _check_single(dtype: DType, **tensors: TensorMeta | Host) -> None:
    for name, tensor in tensors.items():
        if isinstance(tensor, Host) or tensor.size != 1 or tensor.dtype is not dtype:
            raise RuntimeError(f"{name} must be a 1-element CUDA tensor of {dtype}.")


@aten_rule("_amp_foreach_non_finite_check_and_unscale_")
def _unscale(call: Call, grads: _Tensors, found_inf: TensorMeta, inv_scale: TensorMeta) -> Result:
    _check_single(FLOAT32, found_inf=found_inf, inv_scale=inv_scale)
    for grad in grads:
        check_kernel(call.name, grad.dtype, FLOATS - {BFLOAT16})
    return Result((), 2 * sum(grad.size for grad in grads), FLOAT32, work=_over_lists(grads, 1))


@aten_rule("_amp_update_scale_")
def _update_scale(
    call: Call, scale: TensorMeta, tracker: TensorMeta, found_inf: TensorMeta, *factors: float
) -> Result:
    _check_single(FLOAT32, current_scale=scale, found_inf=found_inf)
    _check_single(INT32, growth_tracker=tracker)
    return Result((scale,), 1, FLOAT32)
