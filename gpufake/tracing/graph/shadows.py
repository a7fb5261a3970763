"""Stand-ins on a scratch machine for arrays, streams, events, generators and kernels."""

from __future__ import annotations

from types import CellType, FunctionType
from typing import Any

import numpy as np

from gpufake.cupy import cuda, random
from gpufake.cupy._core import ElementwiseKernel, ndarray, ufunc
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._fusion import Fusion
from gpufake.cupy._kernels.raw import RawKernel
from gpufake.cupy.cuda.stream import _BaseStream
from gpufake.machine.runtime import current
from gpufake.machine.streams import StreamKind
from gpufake.meta.layout import tensor_meta
from gpufake.tracing.graph.backends import is_real
from gpufake.tracing.graph.names import counterpart, public_objects
from gpufake.tracing.graph.policy import GENERATORS, KERNELS

_CLASSES = {
    cls.__name__: cls
    for cls in (ndarray, cuda.Stream, cuda.Event, cuda.Device, *KERNELS, *GENERATORS)
} | {"ExternalStream": cuda.Stream}


def class_of(actual: Any) -> type | None:
    """The front end's class for an object of either library that can have a shadow."""
    kind = type(actual)
    if kind.__name__ == "Fusion" and is_real(actual):
        return Fusion
    found = _CLASSES.get(kind.__name__)
    if found is None or kind is found or kind is cuda.ExternalStream:
        return found
    return found if id(kind) in public_objects(real=True) else None


def is_input(thing: Any) -> bool:
    return class_of(thing) is not None


def is_stateless(thing: Any) -> bool:
    """Whether one of the front end's objects works alike on every machine."""
    return type(thing) in (*KERNELS, ufunc, Fusion)


def is_stream(thing: Any) -> bool:
    return isinstance(thing, _BaseStream)


class Shadows:
    """Use it with the scratch machine active."""

    def __init__(self) -> None:
        self._streams: dict[int, Any] = {0: cuda.Stream.null, 2: cuda.Stream.ptds}

    def of(self, actual: Any) -> Any:
        kind = class_of(actual)
        if isinstance(actual, np.ndarray | np.generic) or is_stateless(actual):
            return actual
        if kind is ndarray:
            return _array(actual)
        if kind is cuda.Stream:
            return self._stream(actual)
        if kind is cuda.Device:
            return cuda.Device(actual.id)
        if kind in KERNELS:
            return _kernel(kind, actual)
        if kind is Fusion:
            return _fusion(actual)
        if kind is random.Generator:
            return random.Generator(random.XORWOW(0, size=1))
        if kind is None:
            raise TypeError(f"a {type(actual).__name__} cannot be an input of a graph")
        return kind()

    def _stream(self, actual: Any) -> Any:
        if actual.ptr not in self._streams:
            context = current()
            device = context.gpu.index if actual.device_id < 0 else actual.device_id
            if is_real(actual):
                is_non_blocking = actual.is_non_blocking
            else:  # Asking it would fail, since it is another machine's.
                kind = actual._modelled and actual._modelled.kind
                is_non_blocking = kind is StreamKind.NON_BLOCKING
            with context.on_device(device):
                self._streams[actual.ptr] = cuda.Stream(non_blocking=is_non_blocking)
        return self._streams[actual.ptr]


def _array(actual: Any) -> Any:
    """It has the same layout, in memory of its own."""
    meta = tensor_meta(actual.shape, actual.strides, as_dtype(actual.dtype, for_view=True))
    low, high = (0, 0) if meta.is_empty else meta.extent
    with current().on_device(actual.device.id):
        storage = ndarray._empty((high - low,), np.uint8)._storage
    return ndarray._over(meta, storage, -low)


def _kernel(kind: Any, real: Any) -> Any:
    """Only what the front end models of a kernel is copied: its signature and its source."""
    if kind is RawKernel:
        if real.code is None:
            raise TypeError("a RawKernel with no source cannot be an input of a graph")
        state, copy = real.__getstate__(), kind(real.code, real.name, real.options, real.backend)
        copy.enable_cooperative_groups = real.enable_cooperative_groups
        copy._unit = copy._unit._replace(
            name_expressions=state["name_expressions"] or (),
            translates_cucomplex=bool(state["translate_cucomplex"]),
            jitify=bool(state["jitify"]),
        )
        return copy
    ins, outs = (", ".join(map(_parameter, each)) for each in (real.in_params, real.out_params))
    if kind is ElementwiseKernel:
        return kind(
            ins, outs, real.operation, real.name, real.reduce_dims, real.preamble,
            real.no_return, real.return_tuple, **real.kwargs,
        )  # fmt: skip
    return kind(
        ins, outs, real.map_expr, real.reduce_expr, real.post_map_expr, real.identity or None,
        real.name, real.reduce_type, real.reduce_dims, real.preamble, real.options,
    )  # fmt: skip


def _fusion(real: Any) -> Any:
    """Its function is copied, with the front end wherever that refers to real CuPy."""
    function = real.func
    if not isinstance(function, FunctionType):
        return Fusion(counterpart(function) or function, real.name)

    def ours(thing: Any) -> Any:
        if thing is not real and class_of(thing) is Fusion:
            return lambda *args: _fusion(thing).func(*args)
        return counterpart(thing) or thing

    twin = FunctionType(
        function.__code__,
        {name: ours(thing) for name, thing in function.__globals__.items()},
        argdefs=function.__defaults__,
        closure=tuple(CellType(ours(cell.cell_contents)) for cell in function.__closure__ or ()),
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return Fusion(twin, real.name)


def _parameter(info: Any) -> str:
    kind = info.ctype if info.dtype is None else np.dtype(info.dtype).name
    return f"{'raw ' * info.raw}{'_non_const ' * (not info.is_const)}{kind} {info.name}"
