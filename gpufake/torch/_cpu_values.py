"""The values of small results, computed by the same operator on the CPU."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.torch._cpu_equivalents import EQUIVALENTS
from gpufake.torch._operators import Operator
from gpufake.torch._planning import Recipe
from gpufake.torch._tensors import on_host

_CPU = torch.device("cpu")
#: CUDA's generators take only offsets that are multiples of this.
_OFFSET_STEP = 4


def host_generator(given: torch.Generator | None, device: int) -> torch.Generator:
    """For one integer draw, which is valid and follows the GPU's seed, but is not CUDA's."""
    source = given or torch.cuda.default_generators[device]
    if source.device.type != "cuda":
        raise UndefinedValueError("the generator is not a GPU's")
    offset = source.get_offset()
    source.set_offset(offset + _OFFSET_STEP)
    return torch.Generator().manual_seed(hash((source.initial_seed(), offset, device)))


def compute_on_cpu(
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tensors: Sequence[torch.Tensor],
    recipe: Recipe,
    *views: HostArray,
) -> None:
    twins = iter([on_host(view, tensor) for view, tensor in zip(views, tensors, strict=False)])

    def twin(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(twin, value))
        if isinstance(value, torch.Tensor) and value.is_cuda:
            return next(twins)
        return _CPU if isinstance(value, torch.device) else value

    args, kwargs = twin(args), {name: twin(value) for name, value in kwargs.items()}
    if operator.is_random and operator.name not in EQUIVALENTS:
        if not any(each.name == "generator" and each.kwarg_only for each in operator.arguments):
            raise UndefinedValueError("it draws from a generator that cannot be replaced")
        device = tensors[0].get_device() if tensors else torch.cuda.current_device()
        kwargs["generator"] = host_generator(kwargs.get("generator"), device)
    try:
        with warnings.catch_warnings(), torch._C._DisableAutocast():
            warnings.simplefilter("ignore")
            kernel = EQUIVALENTS.get(operator.name) or operator.overload_for(args)
            returned = kernel(*args, **kwargs)
        for view, value in zip(views[len(tensors) :], recipe.pick_made(returned), strict=True):
            if value is None or value.shape != view.shape or value.itemsize != view.itemsize:
                raise UndefinedValueError("the CPU kernel returns something else here")
            on_host(view, value.dtype).copy_(value)
    except (IndexError, RuntimeError) as error:
        if "out of" in str(error) and ("bounds" in str(error) or "range" in str(error)):
            message = (
                f"{operator.name} gets an index out of range, which fails an assertion on a GPU"
            )
            current().runtime.note("device-assert", "error", message)
        raise UndefinedValueError(str(error)) from None
