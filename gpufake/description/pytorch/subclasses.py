"""Tensor subclasses: jagged, traceable by `__tensor_flatten__`, or only relabelled."""

# mypy: allow-untyped-calls
from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from gpufake.description.protocol import Declined, Describing, Rebuilding, type_name
from gpufake.description.pytorch import autograd, contexts, distributed, strided
from gpufake.description.pytorch.names import DTYPE_NAMES, device_name
from gpufake.description.records import Node, NodeId, WrapperRecord

#: The one inner tensor of a subclass that holds its own data.
_OWN_DATA = "data"


def describe(tensor: Any, walk: Describing) -> Node:
    name = type_name(type(tensor))
    if torch.nn.parameter.is_lazy(tensor):
        raise Declined(f"a lazy module's {type(tensor).__name__}")
    if isinstance(tensor, FakeTensor):
        sizes = (*tensor.shape, tensor.untyped_storage().size() if _is_strided(tensor) else None)
        if not all(type(size) is int for size in sizes):
            raise Declined("a FakeTensor that is sparse, or has PyTorch's symbolic sizes")
        return strided.describe(tensor, walk)
    if tensor.layout is torch.jagged:
        return _describe_jagged(tensor, walk)
    context = None
    if is_traceable_wrapper_subclass(tensor):
        names, own = tensor.__tensor_flatten__()
        inner = _tensors_among(tensor, names)
        plain = distributed.context_of(tensor) if name == distributed.NAME else contexts.encode(own)
        context = walk.add(plain)
    elif _holds_its_own_data(type(tensor)) and _is_strided(tensor):
        with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode(tensor.is_inference()):
            inner = {_OWN_DATA: Tensor.detach(tensor)}
    else:
        raise Declined(f"{name}, a tensor subclass without __tensor_flatten__")
    with torch._C.DisableTorchFunctionSubclass():
        return WrapperRecord(
            "subclass",
            DTYPE_NAMES[tensor.dtype],
            tuple(tensor.shape),
            tuple((each, walk.add(part)) for each, part in inner.items()),
            tuple(stride * tensor.itemsize for stride in tensor.stride()),
            tensor.storage_offset() * tensor.itemsize,
            device_name(tensor.device),
            name,
            context,
            autograd.describe(tensor, walk),
        )


def _is_strided(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _holds_its_own_data(kind: type[Tensor]) -> bool:
    return kind.__torch_dispatch__ is Tensor.__torch_dispatch__


def _tensors_among(tensor: Any, names: Sequence[str]) -> dict[str, Tensor]:
    """A subclass may list other objects too, as DTensor does its mesh."""
    return {name: part for name in names if isinstance(part := getattr(tensor, name), Tensor)}


def _describe_jagged(tensor: Any, walk: Describing) -> WrapperRecord:
    """The ragged axis is given the sum of its lengths."""
    inner = _tensors_among(tensor, tensor.__tensor_flatten__()[0])
    return WrapperRecord(
        "jagged",
        DTYPE_NAMES[tensor.dtype],
        (tensor.shape[0], *tensor._values.shape),
        tuple((name.removeprefix("_"), walk.add(part)) for name, part in inner.items()),
        device=device_name(tensor.device),
        context=walk.add({"ragged_axis": tensor._ragged_idx}),
        autograd=autograd.describe(tensor, walk),
    )


def rebuild(node: NodeId, record: WrapperRecord, walk: Rebuilding) -> Tensor:
    inner = {name: autograd.tensor_at(part, walk) for name, part in record.inner}
    source = walk.sources[node]
    if record.kind == "jagged" or (source is None and record.type_name == distributed.NAME):
        context = contexts.decode(record, walk)
        build = _jagged if record.kind == "jagged" else distributed.rebuild
        try:
            tensor = build(record, inner, context)
        except (AssertionError, LookupError, TypeError) as error:
            what = record.type_name or "jagged tensor"
            raise ValueError(f"fakeify: the description of a {what} is wrong: {error!r}") from None
    else:
        tensor = _of_users_type(record, inner, source, walk)
    with torch._C.DisableTorchFunctionSubclass():
        if tensor.is_leaf and tensor.requires_grad:
            tensor.requires_grad = False
        return autograd.restore(tensor, record.autograd, walk)


def _jagged(record: WrapperRecord, inner: dict[str, Tensor], context: Any) -> Tensor:
    from torch.nested._internal.nested_tensor import NestedTensor

    parts = {f"_{name}": part for name, part in inner.items()}
    own = {"requires_grad": False, "ragged_idx": context["ragged_axis"]}
    tensor: Tensor = NestedTensor.__tensor_unflatten__(parts, own, None, None)
    return tensor


def _of_users_type(
    record: WrapperRecord, inner: dict[str, Any], source: Any, walk: Rebuilding
) -> Tensor:
    kind: Any = walk.types.get(record.type_name) if source is None else type(source)
    if kind is None or not issubclass(kind, Tensor):
        raise Declined(f"{record.type_name}, a tensor subclass that is not among the `types` given")
    if not hasattr(kind, "__tensor_unflatten__"):
        if not _holds_its_own_data(kind) or set(inner) != {_OWN_DATA}:
            raise Declined(f"{record.type_name}, a tensor subclass without __tensor_flatten__")
        tensor: Tensor = Tensor._make_subclass(kind, inner[_OWN_DATA])
        if source is not None:
            strided.copy_attributes(source, tensor)
        return tensor
    if source is None:
        context = contexts.decode(record, walk)
    else:
        names, context = source.__tensor_flatten__()
        inner = {name: inner[name] if name in inner else getattr(source, name) for name in names}
    shape, steps = torch.Size(record.shape), distributed.steps_of(record)
    wrapper: Tensor = kind.__tensor_unflatten__(inner, context, shape, steps)
    return wrapper
