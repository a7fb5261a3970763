"""Counts the blocks that a mask of `flex_attention` leaves, by running its function on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from gpufake.machine.computation import written_by
from gpufake.machine.runtime import current
from gpufake.machine.storage_bytes import forget_storage, hold
from gpufake.torch._tensors import allocation_of, certain, known

#: The most positions of a mask that are looked at. Past this, each block is sampled.
_MAX_POSITIONS = 1 << 24
_SAMPLED = "the time of flex_attention rests on a sample of each block of this mask"
_AS_DENSE = "the block mask is not known, so flex_attention's time is that of a mask with no gaps"
#: How the names of a kernel's arguments end, for the counts of blocks.
COUNTS = "_NUM_BLKS"


class _UnknownError(Exception):
    pass


class _OnHost(TorchFunctionMode):
    """The function may use the program's own tensors, such as a table of documents."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map(_on_host, (args, kwargs or {}))
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        return function(*args, **kwargs)


def _on_host(value: Any) -> Any:
    if not isinstance(value, Tensor) or not value.is_cuda:
        return value
    if allocation_of(value) is None or (values := known(value)) is None:
        raise _UnknownError
    return values


def count_blocks(mask: Any, mask_mod: Callable[..., Tensor]) -> None:
    """Gives values to the mask's counts, if it was too large for them to be computed."""
    counts = mask.kv_num_blocks
    if allocation_of(counts) is None or certain(counts) is not None:
        return
    batches, heads, rows = counts.shape
    blocks = batches * heads * rows * mask.kv_indices.size(-1)
    samples = max(int((_MAX_POSITIONS / blocks) ** 0.5), 2)
    if blocks * samples**2 > 16 * _MAX_POSITIONS:
        return
    try:
        partial, full = _sample(mask, mask_mod, samples)
    except _UnknownError:
        return
    if samples < max(mask.BLOCK_SIZE):
        current().runtime.note("estimate", "note", _SAMPLED)
    if mask.full_kv_num_blocks is None:
        partial |= full
    for tensor, chosen, axis in (
        (counts, partial, -1),
        (mask.q_num_blocks, partial, -2),
        (mask.full_kv_num_blocks, full, -1),
        (mask.full_q_num_blocks, full, -2),
    ):
        if tensor is not None:
            _give_values(tensor, chosen.sum(axis, dtype=tensor.dtype))


def _sample(mask: Any, mask_mod: Callable[..., Tensor], samples: int) -> tuple[Tensor, Tensor]:
    """Which blocks are partly allowed, and which wholly. Their corners are always looked at."""
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
    from torch.nn.attention.flex_attention import _vmap_for_bhqkv

    axes = []
    for length, size in zip(mask.seq_lengths, mask.BLOCK_SIZE, strict=True):
        offsets = torch.linspace(0, size - 1, min(samples, size), device="cpu").round().long()
        axes.append(torch.arange(0, length, size, device="cpu")[:, None] + offsets)
    (queries, keys), (query_count, key_count) = axes, mask.seq_lengths
    outer = (torch.arange(each, device="cpu") for each in mask.kv_num_blocks.shape[:2])
    positions = (
        queries.clamp(max=query_count - 1).flatten(),
        keys.clamp(max=key_count - 1).flatten(),
    )
    with _OnHost(), TransformGetItemToIndex():
        allowed = _vmap_for_bhqkv(mask_mod, prefix=())(*outer, *positions)
    allowed = allowed.reshape(*allowed.shape[:2], *queries.shape, *keys.shape).bool()
    # A block that reaches past the end is padded, and so is never a full one.
    is_inside = (queries[:, -1:] < query_count) & (keys[:, -1] < key_count)
    full = allowed.all(-1).all(-2) & is_inside
    return allowed.any(-1).any(-2) & ~full, full


def _give_values(tensor: Tensor, values: Tensor) -> None:
    storage = allocation_of(tensor)
    if storage is not None and tensor.is_contiguous() and tensor.nbytes == storage.nbytes:
        hold(storage, values.contiguous().numpy().reshape(-1).view(np.uint8))


@contextmanager
def unknown_masks_as_dense(arguments: Mapping[str, Any]) -> Iterator[None]:
    """For one launch of a kernel of `flex_attention`, whose time is then an upper bound."""
    assumed = []
    for name, counts in arguments.items():
        storage = allocation_of(counts) if name.endswith(COUNTS) else None
        if storage is None or current().runtime.limits.is_real or certain(counts) is not None:
            continue
        blocks = 0 if "FULL" in name else arguments[name.replace(COUNTS, "_IDX")].size(-1)
        cause = storage.cause or written_by("create_block_mask")
        hold(storage, np.full(int(storage.nbytes) // 4, blocks, np.int32).view(np.uint8))
        assumed.append((storage, cause))
    if assumed and not current().is_on_trial:
        current().runtime.note("estimate", "note", _AS_DENSE)
    try:
        yield
    finally:
        for storage, cause in assumed:
            forget_storage(storage, cause)
