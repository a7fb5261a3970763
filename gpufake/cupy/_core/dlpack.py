"""DLPack. A fake array may pass to CuPy, through any wrapper, or be copied to the host."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from gpufake.cupy._core import queues
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.interchange import NATIVE_CONSUMERS
from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.sites import program_stack_level

_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13
_HAS_OWN_IMPORTER = NATIVE_CONSUMERS | {"numba", "tensorflow", "torch"}
_NO_STREAM = -1


class Capsule:
    """Stands for a DLPack capsule. It is not a real one, so no other library can follow it."""

    def __init__(self, array: ndarray, *, is_versioned: bool = False) -> None:
        self._array: ndarray | None = ndarray._over(array._layout, array._storage, array._offset)
        self._name = "dltensor_versioned" if is_versioned else "dltensor"

    def __repr__(self) -> str:
        return f'<fake capsule "{"used_" * (self._array is None)}{self._name}">'

    def __dlpack_device__(self) -> Any:
        raise _foreign_export()

    def __dlpack__(self, **options: Any) -> Any:
        raise _foreign_export()


def _foreign_export() -> UnsupportedError:
    return UnsupportedError("exporting a fake array through DLPack", "it needs real GPU memory")


def consume(capsule: Any) -> ndarray:
    if type(capsule).__name__ == "PyCapsule":
        raise UnsupportedError("importing another library's memory through DLPack")
    if not isinstance(capsule, Capsule) or capsule._array is None:
        raise ValueError("A DLPack tensor object cannot be consumed multiple times")
    array, capsule._array = capsule._array, None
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
    if "__dlpack__" not in caller.f_code.co_names or library in _HAS_OWN_IMPORTER:
        raise _foreign_export()
    _make_wait(stream)
    return Capsule(array, is_versioned=max_version is not None and max_version[0] >= 1)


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
