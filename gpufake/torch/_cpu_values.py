"""The values of results, computed by the same operator on the CPU."""

from __future__ import annotations

import functools
import inspect
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from gpufake.errors import ComputationError, UnsupportedError
from gpufake.machine import computation, values
from gpufake.machine.deferral import Later, Spread, deferrable
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.rules.plan import Plan
from gpufake.torch import _index_checks
from gpufake.torch._capture import detached, replayable
from gpufake.torch._cpu_draws import next_seed, seeded
from gpufake.torch._cpu_equivalents import EQUIVALENTS
from gpufake.torch._operators import Operator
from gpufake.torch._planning import Recipe
from gpufake.torch._tensors import on_host

_CPU = torch.device("cpu")
_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}
#: CUDA does these in float32 and rounds once. The CPU's kernels are slow, or refuse mixed types.
_IN_FLOAT32 = re.compile(
    r"(mm|bmm|addmm|baddbmm|addbmm|addmv|_addmm_activation|convolution|convolution_backward"
    r"|native_layer_norm|native_layer_norm_backward|native_batch_norm_backward"
    r"|_softmax_backward_data|_log_softmax_backward_data|embedding_dense_backward"
    r"|linalg_matrix_exp|_batch_norm_\w+|batch_norm_backward|grid_sampler_\w+|_?logcumsumexp)(\.out)?$"
)
_KEEP_A_CONSTANT = frozenset(
    {
        "fill",
        "zero",
        "masked_fill",
        "where",
        "all",
        "any",
        "amax",
        "amin",
        "aminmax",
        "max",
        "min",
        "mean",
    }
)
_ADD_UP = frozenset({"sum", "nansum", "count_nonzero"})
_LACKS_TYPE = re.compile(r"not implemented for|[Uu]nsupported dtype|Half|BFloat16")
#: How the CPU words the checks of values that a GPU makes by assertions.
_ASSERTIONS = re.compile(
    r"out of (bounds|range|DATA bounds)|invalid index|between 0 and 1|probability tensor contains"
    r"|invalid multinomial|Expected p_in >= 0|valid range"
)


def _for_later(plan: Plan, operator: Operator, *params: Any) -> Later | None:
    if operator.is_random:
        return None
    family = operator.name.partition(".")[0].removesuffix("_")
    if family in _KEEP_A_CONSTANT or torch.Tag.pointwise in operator.overload.tags:
        spread = Spread.SAME
    else:
        spread = Spread.SUMMED if family in _ADD_UP else Spread.VARIED
    return Later(spread, (operator, *map(detached, params)))


@replayable
@deferrable(_for_later)
def compute_on_cpu(
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tensors: Sequence[Tensor],
    recipe: Recipe,
    device: int,
    *views: HostArray,
) -> None:
    # A graph's replay comes from the program's own code, with its modes in force.
    with warnings.catch_warnings(), torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
        warnings.simplefilter("ignore")
        twins = [on_host(view, tensor) for view, tensor in zip(views, tensors, strict=False)]
        made = [on_host(*pair) for pair in zip(views[len(tensors) :], recipe.dtypes, strict=True)]
        kernel = _kernel(operator, args, kwargs, device, made)
        if (default := torch.get_default_dtype()) is not recipe.default_dtype:
            torch.set_default_dtype(recipe.default_dtype)
        try:
            _compute(operator, kernel, (args, kwargs), twins, made, recipe)
        except UnsupportedError:
            raise
        except (IndexError, RuntimeError) as error:
            explain(operator, error)
        finally:
            if default is not recipe.default_dtype:
                torch.set_default_dtype(default)


def _compute(
    operator: Operator,
    kernel: Callable[..., Any],
    call: tuple[tuple[Any, ...], dict[str, Any]],
    twins: list[Tensor],
    made: list[Tensor],
    recipe: Recipe,
) -> None:
    def attempt(types: dict[torch.dtype, torch.dtype]) -> None:
        operands = [each.to(types[each.dtype]) if each.dtype in types else each for each in twins]
        args, kwargs = _on_cpu(call, iter(operands).__next__, types)
        results = recipe.pick_made(kernel(*args, **kwargs))
        for target, result in zip(made, results, strict=True):
            _deliver(operator, target, result, types)
        for position in recipe.written if types else ():
            twins[position].copy_(operands[position])

    if operator.name in EQUIVALENTS or _IN_FLOAT32.match(operator.name):
        return attempt(_WIDER)
    try:
        attempt({})
    except UnsupportedError:
        raise
    except RuntimeError as error:
        # An update of a list may be half done.
        can_retry = len(recipe.written) < 2 or operator.form != "in-place"
        has_halves = any(each.dtype in _WIDER for each in (*twins, *made))
        if not (can_retry and has_halves and _LACKS_TYPE.search(str(error))):
            raise
        attempt(_WIDER)


def _on_cpu(value: Any, next_twin: Callable[[], Tensor], types: dict[Any, torch.dtype]) -> Any:
    if isinstance(value, list | tuple):
        return [_on_cpu(each, next_twin, types) for each in value]
    if isinstance(value, dict):
        return {name: _on_cpu(each, next_twin, types) for name, each in value.items()}
    if isinstance(value, Tensor) and not value.is_cpu:
        return next_twin()
    if isinstance(value, torch.dtype):
        return types.get(value, value)
    return _CPU if isinstance(value, torch.device) else value


def _kernel(
    operator: Operator, args: Any, kwargs: Any, device: int, made: list[Tensor]
) -> Callable[..., Any]:
    """What to call on the CPU. It never draws from the CPU's own generator."""
    generator = operator.bind(args, kwargs).get("generator") if operator.is_random else None
    if (equivalent := EQUIVALENTS.get(operator.name)) is not None:

        def draw() -> int:
            values.one_outcome_of("its dropout is random")
            return next_seed(generator, device)

        extras = {"draw": draw, "shapes": [each.shape for each in made]}
        return functools.partial(equivalent, **{name: extras[name] for name in _extras(equivalent)})
    kernel: Callable[..., Any] = operator.overload_for(args)
    if not operator.is_random:
        return kernel
    names = [each.name for each in operator.arguments]
    if "generator" not in names:
        _refuse(operator, "it has no CPU form that takes a generator")
    ours, position = seeded(next_seed(generator, device)), names.index("generator")

    def with_our_generator(*args: Any, **kwargs: Any) -> Any:
        later = dict(zip(names[position:], args[position:], strict=False))
        return kernel(*args[:position], **later | kwargs | {"generator": ours})

    return with_our_generator


@functools.cache
def _extras(equivalent: Callable[..., Any]) -> set[str]:
    return {"draw", "shapes"}.intersection(inspect.signature(equivalent).parameters)


def _deliver(operator: Operator, target: Tensor, result: Any, types: dict[Any, Any]) -> None:
    """The rule alone decides strides. A result that CUDA leaves empty may be the CPU's buffer."""
    if not target.numel():
        return
    dtypes = (target.dtype, types.get(target.dtype))
    if result is not None and result.shape == target.shape and result.dtype in dtypes:
        target.copy_(result)
        return
    found = "nothing" if result is None else f"{result.dtype} of shape {list(result.shape)}"
    wanted = f"{target.dtype} of shape {list(target.shape)}"
    _refuse(operator, f"the CPU computed {found}, and the rule says {wanted}", ComputationError)


def explain(operator: Operator, error: Exception) -> NoReturn:
    runtime, text = current().runtime, str(error).partition("\n")[0]
    if computation.is_assuming():
        raise UndefinedValueError(text)
    is_reported = _index_checks.is_checked(operator) and not runtime.limits.is_real
    if _ASSERTIONS.search(text) and not is_reported:
        is_index = "out of" in text or "index" in text
        problem = "an index out of range" if is_index else "a value out of range"
        message = f"{operator.name} gets {problem}, which fails an assertion on a GPU"
        runtime.note("device-assert", "error", message)
        if runtime.limits.is_real:
            raise torch.AcceleratorError(f"CUDA error: device-side assert triggered\n{text}")
    if runtime.limits.is_real and "can't allocate memory" in text:
        raise MemoryError(text)
    if text.startswith("Could not run"):
        _refuse(operator, "it has no CPU form; --values placeholder can run it")
    _refuse(operator, f"its CPU form fails: {text}", ComputationError)


def _refuse(
    operator: Operator, reason: str, kind: type[UnsupportedError] = UnsupportedError
) -> NoReturn:
    if current().runtime.limits.is_real:
        raise kind(f"the values of {operator.qualified_name}", reason) from None
    raise UndefinedValueError(reason) from None
