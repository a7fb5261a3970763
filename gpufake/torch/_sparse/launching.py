"""What the sparse kernels share: their table, their launches, and results of unknown length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from gpufake.errors import UnsupportedError
from gpufake.machine.dispatcher import as_tuple, infer, launch
from gpufake.machine.torch_allocator import AllocationFailure
from gpufake.machine.values import HostArray
from gpufake.meta.dtypes import INT64
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import dense
from gpufake.rules.aten.sparse import Needs
from gpufake.rules.plan import READ, Plan
from gpufake.torch._capture import replayable
from gpufake.torch._cpu_values import explain
from gpufake.torch._dtypes import FROM_TORCH, TO_TORCH
from gpufake.torch._handlers import _sizes
from gpufake.torch._operators import Operator
from gpufake.torch._sparse import on_cpu
from gpufake.torch._sparse.parts import compressed, coo, parts_of
from gpufake.torch._state import OutOfMemoryError, enter
from gpufake.torch._tensors import DeviceTensor, as_fake, as_torch, known, meta_of, on_host

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

COO, COMPRESSED = "SparseCUDA", "SparseCsrCUDA"
#: By dispatch key and operator. A kernel takes the operator, then its arguments.
KERNELS: dict[tuple[str, str], Callable[..., Any]] = {}


def kernel(key: str, *names: str) -> Callable[[_Kernel], _Kernel]:
    def add(function: _Kernel) -> _Kernel:
        KERNELS.update({(key, name): function for name in names})
        return function

    return add


def by_shared_kernel(key: str, operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    """Only for a kernel that the CPU and CUDA share, and that reaches data through operators."""
    on_the_cpu = getattr(torch._C.DispatchKey, key.replace("CUDA", "CPU"))
    return operator.overload._op_dk(on_the_cpu, *args, **kwargs)


def refuse(operator: Operator, *operands: Tensor) -> NoReturn:
    kinds = (f"{str(each.layout).removeprefix('torch.')} {list(each.shape)}" for each in operands)
    raise UnsupportedError(f"{operator.qualified_name} on these tensors: {', '.join(kinds)}")


def new(shape: Sequence[int], dtype: torch.dtype) -> TensorMeta:
    return dense(tuple(shape), FROM_TORCH[dtype])


def wait(operator: Operator, indices: Tensor, times: int = 1) -> None:
    _sizes.wait_in_thrust(_short_name(operator), indices[..., :1], times)


def _short_name(operator: Operator) -> str:
    return operator.name.lstrip("_").partition(".")[0]


def run_kernel(
    operator: Operator,
    tensors: Sequence[Tensor],
    result: TensorMeta | int,
    values: Callable[..., Tensor],
    needs: Needs,
) -> Tensor:
    """One launch with a dense result: a new tensor, or the last of `tensors` used in a mode.

    `values` gives the result from the tensors' values. It must hold on to no device tensor.
    """
    _sizes.require_one_device(*tensors)
    outputs, mode = ((), result) if isinstance(result, int) else ((result,), READ)
    plan = _plan(operator, tensors, outputs, needs, mode)
    types = [*tensors, *(TO_TORCH[each.dtype] for each in outputs)]
    params = (operator, values, types, len(tensors))
    context = enter(tensors[0].get_device())
    try:
        fakes = list(map(as_fake, tensors))
        made = as_tuple(launch(plan, fakes, DeviceTensor, _compute, params, None, context))
    except AllocationFailure as failure:
        raise OutOfMemoryError(str(failure)) from None
    return as_torch(made[0]) if made else tensors[-1]


def _plan(
    operator: Operator,
    tensors: Sequence[Tensor],
    outputs: tuple[TensorMeta, ...],
    needs: Needs,
    last_mode: int = READ,
) -> Plan:
    modes = (*[READ] * (len(tensors) - 1), last_mode)
    given = tuple(map(meta_of, tensors))
    name = f"{operator.qualified_name} (sparse)"
    plan: Plan = infer("aten.sparse", name, given, modes, outputs, needs)
    return plan


@replayable
def _compute(
    operator: Operator,
    values: Callable[..., Tensor],
    types: Sequence[Tensor | torch.dtype],
    count: int,
    *views: HostArray,
) -> None:
    with torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
        twins = [on_host(*pair) for pair in zip(views, types, strict=True)]
        try:
            twins[-1].copy_(values(*twins[:count]))
        except (IndexError, RuntimeError) as error:
            explain(operator, error)


def restructured(
    operator: Operator,
    sources: Sequence[Tensor],
    shape: Sequence[int],
    most: int,
    values: Callable[..., Tensor],
    needs: Needs,
) -> Tensor:
    """A coalesced COO or CSR tensor, like the first source, with up to `most` entries.

    `values` is the operation on COO tensors on the CPU. Known indices are enough to give the
    result's, and so its true length.
    """
    first, split = sources[0], list(map(parts_of, sources))
    indices = [each for parts in split for each in parts[:-1]]
    example = _example(operator, sources, values)
    axes = first.sparse_dim()
    most = min(most, prod(shape[:axes]))
    if example is None:
        count = _sizes.unknown_size(
            _short_name(operator), "entries", indices[-1], min(most, 1), most
        )
    else:
        count = example._nnz()
    layouts = [dense((axes, count), INT64)]
    if not first.is_sparse:
        layouts = [new((size,), indices[0].dtype) for size in (shape[0] + 1, count)]
    layouts.append(new((count, *shape[axes:]), first.dtype))
    results = None
    if example is not None:
        example = example if first.is_sparse else example.to_sparse_csr()
        pairs = zip(parts_of(example), layouts, strict=True)
        results = [each.to(TO_TORCH[meta.dtype]) for each, meta in pairs]
    plan = _plan(operator, indices, tuple(layouts[:-1]), Needs())
    made = _sizes.carry_out(plan, indices, results and results[:-1])
    # This reads the sources' values too, so what stood in for unknown ones is never stored.
    operands = [each for parts in split for each in parts]
    plan = _plan(operator, operands, (layouts[-1],), needs)
    made += _sizes.carry_out(plan, operands, results and results[-1:])
    if first.is_sparse:
        return coo(made[0], made[1], shape, True)
    return compressed(made, shape, first.layout)


def _example(
    operator: Operator, sources: Sequence[Tensor], values: Callable[..., Tensor]
) -> Tensor | None:
    """The result on the CPU, if the indices are known. Entries stand in for unknown values."""
    split = [[known(each) for each in parts_of(source)] for source in sources]
    has_values = all(parts[-1] is not None for parts in split)
    twins = []
    for source, (*indices, entries) in zip(sources, split, strict=True):
        given = [each for each in indices if each is not None]
        if len(given) < len(indices):
            return None
        shape = source.shape
        if entries is None or not has_values:
            entries = torch.ones(source._nnz(), dtype=torch.float32, device="cpu")
            shape = shape[: source.sparse_dim()]
        try:
            twins.append(on_cpu.as_coo([*given, entries], shape))
        except IndexError as error:
            _sizes.note_failed_assertion(f"{operator.name}: {error}")
            return None
    with torch._C._DisableAutocast():
        return values(*twins).coalesce()
