"""Ordinary tensors, and their views."""

# mypy: allow-untyped-calls
from __future__ import annotations

from dataclasses import fields, make_dataclass
from functools import lru_cache

import torch
from torch import Tensor, UntypedStorage

from gpufake.description.protocol import Declined, Describing, Rebuilding
from gpufake.description.pytorch import autograd, marks
from gpufake.description.pytorch.names import DTYPE_NAMES, device_name, dtype_named
from gpufake.description.pytorch.storages import bytes_over, new_tensor_filling, storage_for
from gpufake.description.records import ArrayRecord, NodeId, StorageRecord
from gpufake.torch import _loading

_PLAIN = (Tensor, torch.nn.Parameter)
# A model repeats a few sizes, and finding a record costs less than making one.
_storage_record = lru_cache(maxsize=1024)(StorageRecord)
# A frozen record takes much longer to fill than this twin, which then becomes one.
_Draft = make_dataclass("_Draft", [field.name for field in fields(ArrayRecord)], slots=True)


def describe(tensor: Tensor, walk: Describing) -> ArrayRecord:
    device = device_name(tensor.device)
    if tensor._is_zerotensor():
        raise Declined("an efficient zero tensor, which has no storage")
    memory = tensor.untyped_storage()
    base = tensor._base
    base_node = walk.add(base) if base is not None and _is_over(base, memory) else None
    is_pinned = device == "cpu" and _may_pin() and tensor.is_pinned()
    # PyTorch's own fake tensors claim one device, and have their storage on `meta`.
    address = memory.data_ptr() if type(tensor) in _PLAIN and device != "meta" else None
    storage = walk.storage(
        memory._cdata,
        _storage_record(memory.nbytes(), device, is_pinned),
        memory,
        address or None,
    )
    dtype, itemsize, shape, strides = _in_bytes(tensor.dtype, tensor.shape, tensor.stride())
    record: ArrayRecord = _Draft(
        "torch",
        dtype,
        shape,
        strides,
        storage,
        tensor.storage_offset() * itemsize,
        base_node,
        walk.axes(tensor, shape, marks.own_axes(tensor)),
        False,
        tensor.is_conj(),
        tensor.is_neg(),
        autograd.describe(tensor, walk),
    )
    record.__class__ = ArrayRecord
    return record


def _may_pin() -> bool:
    """Asking a tensor must not be what starts CUDA."""
    return _loading.autograd_devices > 0 or torch.cuda.is_initialized()


def _is_over(base: Tensor, memory: UntypedStorage) -> bool:
    """The base of `values()` is sparse or nested, and assigning to `data` leaves a base behind."""
    return (
        base.layout is torch.strided
        and not base.is_nested
        and (type(base) in _PLAIN or not hasattr(base, "__tensor_flatten__"))
        and base.untyped_storage()._cdata == memory._cdata
    )


def rebuild(node: NodeId, record: ArrayRecord, walk: Rebuilding) -> Tensor:
    dtype = dtype_named(record.dtype)
    steps, dense_bytes = _in_elements(record.shape, record.strides, dtype.itemsize)
    tensor = None
    if record.base is not None:
        tensor = _view(autograd.tensor_at(record.base, walk), record, dtype, steps, walk)
    elif dense_bytes == walk.storages[record.storage].nbytes and not (
        record.is_conj or record.is_neg
    ):
        tensor = new_tensor_filling(record.storage, record.shape, dtype, walk)
    if tensor is None:
        tensor = _over_storage(record, dtype, steps, walk)
    if record.autograd is not None:
        tensor = autograd.restore(tensor, record.autograd, walk)
    if record.axes:
        marks.keep(tensor, record.axes)
    source = walk.sources[node]
    if source is not None and type(source) in _PLAIN and source.__dict__:
        copy_attributes(source, tensor)
    return tensor


@lru_cache(maxsize=1024)
def _in_elements(
    shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> tuple[tuple[int, ...], int | None]:
    """The strides, and the size in bytes if they are those of a new contiguous tensor."""
    nbytes, is_contiguous = itemsize, True
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        is_contiguous &= stride == nbytes
        nbytes *= size
    return tuple(stride // itemsize for stride in strides), nbytes if is_contiguous else None


@lru_cache(maxsize=1024)
def _in_bytes(
    dtype: torch.dtype, shape: torch.Size, steps: tuple[int, ...]
) -> tuple[str, int, tuple[int, ...], tuple[int, ...]]:
    itemsize = dtype.itemsize
    return DTYPE_NAMES[dtype], itemsize, tuple(shape), tuple(step * itemsize for step in steps)


def copy_attributes(source: Tensor, fake: Tensor) -> None:
    """Libraries label their parameters. An attribute that is a real tensor is left out."""
    labels = vars(source).items()
    vars(fake).update((name, value) for name, value in labels if not isinstance(value, Tensor))


def _over_storage(
    record: ArrayRecord, dtype: torch.dtype, steps: tuple[int, ...], walk: Rebuilding
) -> Tensor:
    memory = storage_for(record.storage, walk)
    start, shift = divmod(record.offset, dtype.itemsize)
    if shift:
        if memory.device.type != "cpu":
            raise Declined("a device tensor that is not aligned with its storage")
        memory = torch.from_numpy(bytes_over(memory).numpy()[shift:]).untyped_storage()
    tensor = torch.empty(0, dtype=dtype, device=memory.device)
    if _is_freed(record, walk):
        tensor = _unchecked(tensor.set_(memory, start, (0,), (1,)), record, steps).detach()
    else:
        tensor.set_(memory, start, record.shape, steps)
    if record.is_conj:
        torch._C._set_conj(tensor, True)
    if record.is_neg:
        torch._C._set_neg(tensor, True)
    return tensor


def _is_freed(record: ArrayRecord, walk: Rebuilding) -> bool:
    """FSDP frees a parameter by resizing its storage to nothing."""
    return not walk.storages[record.storage].nbytes and 0 not in record.shape


def _unchecked(empty: Tensor, record: ArrayRecord, steps: tuple[int, ...]) -> Tensor:
    """`set_` would grow the storage, and `as_strided` would refuse."""
    view: Tensor = torch.ops.aten._reshape_alias(empty, record.shape, steps)
    return view


def _view(
    base: Tensor, record: ArrayRecord, dtype: torch.dtype, steps: tuple[int, ...], walk: Rebuilding
) -> Tensor:
    """By PyTorch's own view operators, so that version counters and gradients are shared."""
    has_history = record.autograd is not None and not record.autograd.is_leaf
    start = record.offset // dtype.itemsize
    with (
        torch._C.DisableTorchFunctionSubclass(),
        torch.set_grad_enabled(has_history or not base.requires_grad),
    ):
        view = base
        if has_history and not base.requires_grad:  # The original is a view of a leaf view.
            view = torch.ops.aten.alias(base).requires_grad_()
        view = view._conj() if view.is_conj() else view
        view = view._neg_view() if view.is_neg() else view
        if view.is_complex() and dtype == view.dtype.to_real():
            view = torch.view_as_real(view)
        elif dtype.is_complex and view.dtype == dtype.to_real() and not _is_freed(record, walk):
            pairs = view.as_strided((*record.shape, 2), (*(2 * n for n in steps), 1), 2 * start)
            view = torch.view_as_complex(pairs)
        elif dtype != view.dtype:
            view = view.as_strided((0,), (1,), 0).view(dtype)
        if _is_freed(record, walk):
            view = _unchecked(view.as_strided((0,), (1,), start), record, steps)
        else:
            view = view.as_strided(record.shape, steps, start)
        view = view._conj() if record.is_conj else view
        return view._neg_view() if record.is_neg else view
