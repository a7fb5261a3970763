"""From an operator's rule to a plan, and a recipe for what the operator returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from gpufake.meta.layout import TensorMeta
from gpufake.rules import registry
from gpufake.rules.aten.base import Borrowed, Call, Host, Result, can_cast, scalar_type
from gpufake.rules.aten.operands import check_kernel
from gpufake.rules.plan import READ, UPDATE, WRITE, Plan
from gpufake.symbolic.sizes import Size
from gpufake.torch import _borrowing, _tf32
from gpufake.torch._cpu_equivalents import EQUIVALENTS
from gpufake.torch._dtypes import FROM_TORCH, TO_TORCH
from gpufake.torch._operators import Operator
from gpufake.torch._overlap import Hazard, hazards
from gpufake.torch._tensors import mixed_devices
from gpufake.torch._versions import RELEASE

RULE = "aten.operator"
#: The default dtype, whether the operator may use TF32, and the rest of a `Call`.
Settings = tuple[torch.dtype, bool, tuple[int, int], int, int, bool, bool]


class Listed(NamedTuple):
    """A list argument. The types are there because 1, 1.0 and True are one key inside a tuple."""

    items: tuple[Any, ...]
    types: tuple[type, ...]


class _Given(NamedTuple):
    position: int


class _Made(NamedTuple):
    position: int


def _fill(item: Any, given: Sequence[Any], made: Sequence[Any]) -> Any:
    """Not a closure: a recursive one is a cycle, which would keep the tensors alive."""
    if isinstance(item, _Given | _Made):
        return (made if isinstance(item, _Made) else given)[item.position]
    return [_fill(each, given, made) for each in item] if isinstance(item, list) else item


@dataclass(frozen=True, slots=True)
class Recipe:
    """The `detail` of an operator's plan."""

    #: For each return: a _Given, a _Made, a list of those, or the value itself.
    returns: tuple[Any, ...] = ()
    returns_its_output: bool = False
    #: The `out=` tensors that must first take another layout, by position.
    resizes: tuple[tuple[int, TensorMeta], ...] = ()
    libraries: tuple[str, ...] = ()
    cudnn_workspaces: tuple[int, ...] = ()
    #: Under placeholder values, which leave floating-point draws unknown.
    is_computable: bool = False
    #: The positions of the given tensors that it writes, and the types of the new ones.
    written: tuple[int, ...] = ()
    dtypes: tuple[torch.dtype, ...] = ()
    hazards: tuple[Hazard, ...] = ()
    #: As it was at the launch, which may be long before the values are computed.
    default_dtype: torch.dtype = torch.float32

    def assemble(self, given: Sequence[Any], made: Sequence[Any]) -> Any:
        filled = tuple(_fill(item, given, made) for item in self.returns)
        return filled if len(filled) > 1 else filled[0] if filled else None

    def returned_positions(self, given: int) -> list[Any] | None:
        """`returns`, as positions among all operands. None if the shim cannot repeat the call."""

        def position(item: Any) -> int | None:
            is_made = type(item) is _Made
            return item.position + given * is_made if is_made or type(item) is _Given else None

        lists = [
            each if type(each) is list else [each] for each in self.returns if each is not None
        ]
        if self.cudnn_workspaces or any(None in map(position, each) for each in lists):
            return None
        return [[*map(position, r)] if type(r) is list else position(r) for r in self.returns]

    def pick_made(self, returned: Any) -> Iterator[Any]:
        """The new tensors among what the operator returned on the CPU, in the plan's order."""
        values = returned if len(self.returns) > 1 else (returned,)
        for wanted, value in zip(self.returns, values, strict=False):
            pairs = (
                zip(wanted, value, strict=True) if isinstance(wanted, list) else [(wanted, value)]
            )
            yield from (tensor for item, tensor in pairs if isinstance(item, _Made))


@registry.register(RULE)
def plan_operator(
    operator: Operator,
    settings: Settings,
    keywords: tuple[str, ...],
    *described: Any,
) -> Plan:
    values = list(map(_unlisted, described))
    count = len(values) - len(keywords)
    passed = dict(
        zip([a.name for a in operator.arguments[:count]] + [*keywords], values, strict=True)
    )
    # Device tensors are numbered in the order in which they were passed.
    given = [(name, meta) for name, value in passed.items() for meta in _leaves(value, TensorMeta)]
    for host in (leaf for value in values for leaf in _leaves(value, Host)):
        if host.meta.ndim:
            raise mixed_devices("cuda", "cpu")
    on_host = [name for name, value in passed.items() if _leaves(value, Host)]
    if on_host and not {*operator.written, *operator.kept_on_device}.isdisjoint(on_host):
        raise mixed_devices("cuda", "cpu")

    result = _apply_rule(operator, operator.bind((), passed), settings)
    if settings[1]:
        result = _tf32.on_tensor_cores(result)
    positions = {
        name: [i for i, (owner, _) in enumerate(given) if owner == name] for name in passed
    }
    metas = tuple(meta for _, meta in given)
    overlaps = tuple(hazards(operator, given))
    if resizes := tuple(_check_destinations(operator, result, positions, metas)):
        return Plan(operator.name, (), is_empty=True, detail=Recipe(resizes=resizes))
    if result.missing_kernel:
        check_kernel(*result.missing_kernel, ())

    outputs: list[TensorMeta] = []
    returns = tuple(_returns(operator, result, positions, outputs))
    modes = {name: WRITE if name in operator.outs else UPDATE for name in operator.written} | dict(
        result.modes
    )
    changed = [*outputs, *(meta for name, meta in given if modes.get(name, READ) & WRITE)]
    return Plan(
        operator.qualified_name,
        metas,
        tuple(outputs),
        tuple(modes.get(name, READ) for name, _ in given),
        flops=result.flops,
        traffic=result.traffic,
        dtype=result.dtype,
        engine=result.engine,
        work=result.work,
        scratch=_staged(operator, result, passed) + result.scratch,
        workspace=result.workspace,
        is_empty=all(meta.is_empty for meta in changed),
        detail=Recipe(
            returns,
            returns_its_output=len(returns) == 1 and isinstance(returns[0], _Made),
            libraries=result.libraries,
            cudnn_workspaces=result.cudnn_workspaces,
            hazards=overlaps,
            default_dtype=settings[0],
            written=tuple(i for i, (name, _) in enumerate(given) if modes.get(name, READ) & WRITE),
            dtypes=tuple(TO_TORCH[meta.dtype] for meta in outputs),
            is_computable=operator.name in EQUIVALENTS
            or not (operator.is_random and any(meta.dtype.kind in "fc" for meta in changed)),
        ),
    )


def has_own_rule(operator: Operator) -> bool:
    return any(
        each and registry.has_rule(each.qualified_name) for each in (operator, operator.functional)
    )


def _apply_rule(operator: Operator, arguments: dict[str, Any], settings: Settings) -> Result:
    inputs = [
        _for_rule(value, each)
        for each, value in zip(operator.arguments, arguments.values(), strict=True)
        if not each.is_out
    ]
    for candidate in filter(None, (operator, operator.functional)):
        call = Call(candidate.name, operator.form, FROM_TORCH[settings[0]], *settings[2:])
        call = call._replace(allows_tf32=settings[1], release=RELEASE)
        result = registry.try_rule(candidate.qualified_name, call, *inputs)
        if isinstance(result, Borrowed):
            return _borrowing.borrow(operator, arguments)._replace(scratch=result.scratch)
        if result is not registry.DECLINE:
            return result  # type: ignore[no-any-return]
    return _borrowing.borrow(operator, arguments)


# A schema's defaults hold these as plain integers.
_ENUMERATIONS: dict[str, dict[int, Any]] = {
    "ScalarType": {4: torch.int64, 6: torch.float32},
    "MemoryFormat": {0: torch.contiguous_format, 1: torch.preserve_format},
    "Layout": {0: torch.strided},
}


def _for_rule(value: Any, argument: Any) -> Any:
    if type(value) is int:
        declared = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
        value = _ENUMERATIONS.get(declared, {}).get(value, value)
    if isinstance(value, torch.dtype):
        return FROM_TORCH[value]
    if isinstance(value, torch.layout | torch.memory_format | torch.device):
        return str(value).removeprefix("torch.")
    return tuple(value) if isinstance(value, list) else value


def _unlisted(value: Any) -> Any:
    return tuple(map(_unlisted, value.items)) if isinstance(value, Listed) else value


def _leaves(value: Any, kind: type) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in _leaves(item, kind)]
    return [value] if isinstance(value, kind) else []


def _check_destinations(
    operator: Operator, result: Result, positions: dict[str, list[int]], metas: Sequence[TensorMeta]
) -> Iterator[tuple[int, TensorMeta]]:
    """Raise unless the results fit where they are written. Yields the `out=` tensors to resize."""
    names = operator.outs or operator.written[: operator.form == "in-place"]
    for name, wanted in zip(names, result.outputs, strict=False):
        for position, meta in zip(
            positions.get(name, ()), _leaves(wanted, TensorMeta), strict=False
        ):
            target = metas[position]
            if target.dtype is not meta.dtype and not (
                result.casts_result and can_cast(meta.dtype, target.dtype)
            ):
                raise RuntimeError(
                    f"result type {scalar_type(meta.dtype)} can't be cast to the desired "
                    f"output type {scalar_type(target.dtype)}"
                )
            if target.shape == meta.shape:
                if (
                    any(
                        n > 1 and not step
                        for n, step in zip(target.shape, target.strides, strict=True)
                    )
                    and result.casts_result
                    and not target.is_empty
                ):
                    raise RuntimeError(
                        "unsupported operation: more than one element of the written-to tensor "
                        "refers to a single memory location. Please clone() the tensor before "
                        "performing the operation."
                    )
            elif operator.outs:
                yield position, meta
            else:
                raise RuntimeError(
                    f"output with shape {list(target.shape)} doesn't match the broadcast "
                    f"shape {list(meta.shape)}"
                )


def _staged(operator: Operator, result: Result, passed: dict[str, Any]) -> tuple[Size, ...]:
    pairs = zip(operator.outs, result.outputs, strict=False) if result.needs_layout else ()
    return tuple(wanted.nbytes for name, wanted in pairs if not wanted.equals(passed[name]))


def _returns(
    operator: Operator, result: Result, positions: dict[str, list[int]], outputs: list[TensorMeta]
) -> Iterator[Any]:
    """What stands for each return. New tensors are added to `outputs`."""
    written = {
        frozenset(a.alias_info.before_set): a.name
        for a in operator.arguments
        if a.name in operator.written
    }

    def stand_in(output: Any) -> Any:
        if isinstance(output, tuple | list):
            return list(map(stand_in, output))
        if not isinstance(output, TensorMeta):
            return output
        outputs.append(output)
        return _Made(len(outputs) - 1)

    for number, returned in enumerate(operator.schema.returns):
        if returned.alias_info is None:
            yield stand_in(result.outputs[number])
        else:
            yield _Given(positions[written[frozenset(returned.alias_info.before_set)]][0])
