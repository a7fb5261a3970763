"""DLPack. A fake array may pass to CuPy or PyTorch, or be copied to the host."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from gpufake.cupy._core import queues
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.interchange import NATIVE_CONSUMERS
from gpufake.errors import UnsupportedError
from gpufake.machine import sharing
from gpufake.machine.runtime import current
from gpufake.machine.sharing import Capsule, foreign_export
from gpufake.meta.layout import tensor_meta
from gpufake.sites import program_stack_level

_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13
_HAS_OWN_IMPORTER = NATIVE_CONSUMERS | {"numba", "tensorflow"}
_NO_STREAM = -1


def capsule_of(array: ndarray, *, is_versioned: bool = False) -> Capsule:
    view = ndarray._over(array._layout, array._storage, array._offset)
    return Capsule(view, is_versioned=is_versioned)


def consume(capsule: Any) -> ndarray:
    if type(capsule).__name__ == "PyCapsule" and "used_dltensor" not in repr(capsule):
        if not sharing.capsule_openers:
            raise UnsupportedError("importing another library's memory through DLPack")
        foreign = sharing.capsule_openers[0](capsule)
        layout = foreign._layout
        if not layout.dtype.in_numpy and layout.dtype.name != "bfloat16":
            raise TypeError(f"CuPy does not support the DLPack dtype {layout.dtype.name}")
        meta = tensor_meta(layout.shape, layout.strides, as_dtype(layout.dtype.numpy))
        return ndarray._over(meta, foreign._storage, foreign._offset)
    array = capsule.take() if isinstance(capsule, Capsule) else None
    if not isinstance(array, ndarray):
        raise ValueError("A DLPack tensor object cannot be consumed multiple times")
    return array


def device_of(array: ndarray) -> tuple[int, int]:
    storage = array._storage
    return _CUDA_MANAGED if storage.is_managed else _CUDA, storage.device.index


def export(array: ndarray, stream: Any, max_version: Any, dl_device: Any, copy: Any) -> Any:
    """`ndarray.__dlpack__`."""
    if dl_device == (_CPU, 0):
        if array._storage.is_managed and copy is not True:
            raise UnsupportedError("sharing managed memory with the host", "pass copy=True")
        if copy is False:
            raise ValueError("GPU memory cannot be exported to CPU without copy.")
        return array.get(order="A").__dlpack__(max_version=max_version)
    if dl_device not in (None, device_of(array)):
        raise BufferError("unsupported device requested.")
    if copy is True:
        raise BufferError("copy=True only supported for copy to CPU.")
    # Compiled code has no frame of its own, so its caller does not name this method.
    caller = sys._getframe(2)
    library = caller.f_globals.get("__name__", "").partition(".")[0]
    is_real_pytorch = library == "torch" and not sharing.capsule_openers
    is_compiled = "__dlpack__" not in caller.f_code.co_names
    if is_compiled or is_real_pytorch or library in _HAS_OWN_IMPORTER:
        raise foreign_export()
    _make_wait(stream)
    return capsule_of(array, is_versioned=max_version is not None and max_version[0] >= 1)


def _make_wait(consumer: Any) -> None:
    """Order the consumer's stream after the work so far on the current one."""

    handle = queues.LEGACY if consumer is None else consumer
    if not isinstance(handle, int) or handle < _NO_STREAM:
        raise ValueError(f"a DLPack stream is -1, 1, 2 or any larger value, not {consumer}")
    if handle == queues.NULL:
        message = "Stream 0 is not valid in DLPack; CuPy takes it for the legacy default stream"
        warnings.warn(message, stacklevel=program_stack_level())
    context = current()
    if handle != _NO_STREAM and (waiting := queues.stream_at(handle)) is not context.stream:
        context.runtime.wait_for_mark(waiting, context.runtime.mark(context.stream))


def from_dlpack(array: Any, *, device: Any = None, copy: bool | None = None) -> ndarray:

    if isinstance(array, Capsule) or not hasattr(array, "__dlpack_device__"):
        return consume(array)
    kind, index = array.__dlpack_device__()
    if device is not None:
        raise NotImplementedError("from_dlpack() does not support device yet.")
    if kind == _CPU:
        raise TypeError("CPU arrays cannot be directly imported to CuPy. Use `cupy.array`.")
    if kind not in (_CUDA, _CUDA_MANAGED):
        raise TypeError(f"Unsupported array type: {kind}")
    if type(array).__module__.partition(".")[0] in _HAS_OWN_IMPORTER:
        raise UnsupportedError(f"cupy.from_dlpack of {type(array).__name__}")
    context = current()
    with context.on_device(index):
        stream = queues.handle_of(context.stream)
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=copy)
        except TypeError:  # A producer of the older protocol.
            if copy is not None:
                raise
            capsule = array.__dlpack__(stream=stream)
    return consume(capsule)
