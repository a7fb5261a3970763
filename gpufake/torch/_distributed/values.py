"""The values that ranks send each other, and what each rank makes of those that it gets."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpufake.machine import computation, values
from gpufake.machine.assumptions import MIRRORED, assumptions_of
from gpufake.machine.ranks.calls import Group
from gpufake.machine.ranks.world import Contributions
from gpufake.machine.runtime import current
from gpufake.rules.plan import WRITE, Plan
from gpufake.torch import _host_marks
from gpufake.torch._tensors import as_fake, on_host

#: A larger tensor on the host that holds placeholders may take no RAM, so it is not sent.
_MAX_PLACEHOLDER_BYTES = 1 << 16
_UNKNOWN = "the values that other ranks send here are not known"
_COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
}

#: A member's tensors, each flat, or None if its values are not known.
Given = list[Tensor | None]
#: Yields the tensors that a rank gets values for, with those values.
Receiver = Callable[[Contributions[Given]], Iterable[tuple[Tensor, Tensor | None]]]


class _Sent(NamedTuple):
    dtype: torch.dtype
    data: bytes
    #: Of the weakest assumption that the values rest on, as `Assumption.rank`; -1 for none.
    doubt: int


def pack(tensors: Sequence[Tensor], operands: Sequence[Tensor]) -> bytes | None:
    """None if nothing is known, or if one of the `operands` is too large to hold values."""
    limits = current().runtime.limits
    for each in operands:
        most = limits.storage_bytes if each.is_floating_point() else limits.integer_bytes
        if each.is_cuda and each.nbytes > most:
            return None
    sent = list(map(_pack_one, tensors))
    return pickle.dumps(sent) if any(sent) else None


def _pack_one(tensor: Tensor) -> _Sent | None:
    if tensor.is_cuda:
        fake = as_fake(tensor)
        if (view := values.held_values(fake)) is None:
            return None
        assumption, tensor = fake._storage.assumption, on_host(view, tensor)
        doubt = -1 if assumption is None else assumption.rank
    else:
        doubt = 1 if _host_marks.origin_of(tensor) else -1
        if doubt > 0 and tensor.nbytes > _MAX_PLACEHOLDER_BYTES:
            return None
    flat = tensor.detach().resolve_conj().resolve_neg().flatten()
    flat = flat.clone(memory_format=torch.contiguous_format)
    return _Sent(tensor.dtype, flat.view(torch.uint8).numpy().tobytes(), doubt)


def _unpack_one(sent: _Sent | None) -> Tensor | None:
    if sent is None:
        return None
    if not sent.data:
        return torch.empty(0, dtype=sent.dtype, device="cpu")
    return torch.frombuffer(bytearray(sent.data), dtype=torch.uint8).view(sent.dtype)


def deliver(
    group: Group, payloads: Mapping[int, bytes | None], receive: Receiver, written: Sequence[Tensor]
) -> None:
    """Whatever is written, and gets no values from `receive`, is unknown."""
    results, doubt, is_mirrored = [], -1, False
    if any(payloads.values()):
        sent: dict[int, list[_Sent | None]] = {
            rank: pickle.loads(each) if each else [] for rank, each in payloads.items()
        }
        given = Contributions(
            group.members, {r: [*map(_unpack_one, each)] for r, each in sent.items()}
        )
        results = [(t, v) for t, v in receive(given) if v is not None and v.numel() == t.numel()]
        doubt = max(each.doubt for listed in sent.values() for each in listed if each)
        is_mirrored = given.has_mirrored
    if sum(target.numel() for target, _ in results) < sum(each.numel() for each in written):
        for tensor in (each for each in written if not each.is_cuda):
            _host_marks.fill_with_placeholders(tensor)
            current().runtime.note_placeholder(_UNKNOWN, steers=False)
    for target, value in results:
        store = _store_on_gpu if target.is_cuda else _store_on_host
        store(target, value.reshape(target.shape), doubt, is_mirrored)


def _store_on_gpu(target: Tensor, value: Tensor, doubt: int, is_mirrored: bool) -> None:
    fake, runtime = as_fake(target), current().runtime

    def store(view: values.HostArray) -> None:
        on_host(view, target).copy_(value)

    values.update(
        Plan("other ranks", (fake._layout,), (), (WRITE,)), [fake], store, (), runtime.limits
    )
    if doubt >= 0 or is_mirrored:
        known = assumptions_of(runtime)
        computation.assume(
            fake, WRITE, (known.drawn, known.guessed, known.ended, known.mirrored)[doubt]
        )


def _store_on_host(target: Tensor, value: Tensor, doubt: int, is_mirrored: bool) -> None:
    if doubt >= 0 or is_mirrored:
        _host_marks.copy_placeholders(target, value)
    else:
        target.detach().copy_(value)
    if is_mirrored:
        current().runtime.note_placeholder(MIRRORED, steers=False)


def item(given: Given, position: int = 0) -> Tensor | None:
    return given[position] if position < len(given) else None


def reduced(
    op: Any, given: Contributions[Given], pick: Callable[[Given], Tensor | None]
) -> Tensor | None:
    """`op` is a `ReduceOp`."""
    kind, counted = kind_of(op), [(pick(each), count) for each, count in given.counted()]
    parts = [(part, count) for part, count in counted if part is not None]
    if len(parts) < len(counted) or (
        parts[0][0].dtype.itemsize == 1 and parts[0][0].is_floating_point()
    ):
        return None
    dtype = parts[0][0].dtype
    if kind in _COMBINE or (dtype is torch.bool and kind == "SUM"):
        return reduce(_COMBINE.get(kind, torch.maximum), (part for part, _ in parts))
    if kind == "PRODUCT":
        return reduce(torch.mul, (part.pow(count) if count > 1 else part for part, count in parts))
    if kind == "BXOR":
        return reduce(torch.bitwise_xor, (part * (count % 2) for part, count in parts)).to(dtype)
    total = reduce(torch.add, (part * count for part, count in parts))
    if kind == "AVG":
        mode = None if dtype.is_floating_point or dtype.is_complex else "trunc"
        return total.div(sum(count for _, count in parts), rounding_mode=mode)
    factor = op.__getstate__()[1] if kind == "PREMUL_SUM" else 1
    return None if isinstance(factor, Tensor) else total * factor


def kind_of(op: Any) -> str:
    return str(torch.distributed.ReduceOp.RedOpType(op.op()).name)
