"""`copy_`, on one device, between two, and to or from the host."""

from __future__ import annotations

from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.layout import is_contiguous, like
from gpufake.rules.plan import PAGEABLE_COPY, READ, UNCHANGED, WRITE, Engine, Plan
from gpufake.rules.registry import register
from gpufake.rules.shapes import broadcast_shapes


@register("aten.copy")
def copy(
    engine: Engine,
    source: TensorMeta,
    target: TensorMeta,
    is_pageable: bool = False,
    non_blocking: bool = False,
) -> Plan:
    """The plan's operands are those on a device: the source, the target, or both in that order."""
    if broadcast_shapes([source.shape, target.shape]) != target.shape:
        raise RuntimeError(
            f"The size of the source {list(source.shape)} must match, or broadcast to, "
            f"the size of the target {list(target.shape)}"
        )
    if not target.is_empty and any(
        n > 1 and not step for n, step in zip(target.shape, target.strides, strict=True)
    ):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a "
            "single memory location. Please clone() the tensor before performing the operation."
        )
    is_bytewise = source.dtype is target.dtype and _walks_alike(source, target)
    given, modes = {
        Engine.UPLOAD: ((target,), (WRITE,)),
        Engine.DOWNLOAD: ((source,), (READ,)),
    }.get(engine, ((source, target), (READ, WRITE)))
    if engine is Engine.DEVICE_COPY:
        engine = engine if is_bytewise else Engine.KERNEL
        return Plan("aten::copy_", given, (), modes, engine=engine, is_empty=target.is_empty)
    # A copy engine moves dense bytes, so the device's side may first need a contiguous temporary.
    on_device = given[0]
    needs_temporary = not is_bytewise and not (
        on_device.c_contiguous and on_device.shape == target.shape
    )
    nbytes = target.size * on_device.dtype.itemsize
    temporaries = int(needs_temporary and engine is not Engine.PEER_COPY)
    if non_blocking and source.dtype is not target.dtype:
        # A cast on the host would have to wait for the copy, so the device casts.
        on_host = source if engine is Engine.UPLOAD else target
        nbytes = target.size * on_host.dtype.itemsize
        is_permuted = not is_contiguous(like(source))
        temporaries = 1 + (engine is Engine.DOWNLOAD and is_permuted)
    return Plan(
        "aten::copy_",
        given,
        (),
        modes,
        traffic=nbytes,
        engine=engine,
        work=PAGEABLE_COPY if is_pageable else None,
        scratch=(nbytes,) * temporaries,
        is_empty=target.is_empty,
    )


@register("aten.copy_back")
def copy_back(source: TensorMeta, target: TensorMeta) -> Plan:
    """A copy on one device, from an earlier copy of its target."""
    plan = copy(Engine.DEVICE_COPY, source, target)
    modes = (READ, WRITE | UNCHANGED)
    return Plan(plan.name, plan.given, (), modes, engine=plan.engine, is_empty=plan.is_empty)


def _walks_alike(source: TensorMeta, target: TensorMeta) -> bool:
    """Both are dense, with their elements in the same order."""
    axes = zip(target.shape, source.strides, target.strides, strict=False)
    is_dense = target.extent == (0, target.nbytes)
    return source.shape == target.shape and is_dense and all(n == 1 or a == b for n, a, b in axes)
