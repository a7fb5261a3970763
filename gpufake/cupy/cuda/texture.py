"""`cupy.cuda.texture`: CUDA arrays and texture objects."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gpufake.cupy import _missing
from gpufake.cupy._core import interchange
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.checking import require_type
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.operands import Handle
from gpufake.cupy._core.queues import launch_stream
from gpufake.cupy.cuda import _constants as c
from gpufake.cupy.cuda import _raw_copies
from gpufake.cupy.cuda._errors import (
    INVALID_CHANNEL_DESCRIPTOR,
    INVALID_FILTER_SETTING,
    INVALID_NORM_SETTING,
    CUDARuntimeError,
)
from gpufake.cupy.cuda._pointers import Memory
from gpufake.cupy.cuda.stream import get_current_stream
from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.storage_bytes import hold
from gpufake.meta.storage import Storage, storage_ids

#: By the kind of a channel: NumPy's letter, and the numbers of bits that CUDA takes.
_KINDS = {
    c.cudaChannelFormatKindSigned: ("i", (8, 16, 32)),
    c.cudaChannelFormatKindUnsigned: ("u", (8, 16, 32)),
    c.cudaChannelFormatKindFloat: ("f", (16, 32)),
}
#: For each rank of an array, the largest width, height and depth.
_LARGEST = {1: (1 << 17, 0, 0), 2: (1 << 17, 1 << 16, 0), 3: (1 << 14,) * 3}
_ALIGNMENT, _PITCH_ALIGNMENT = 512, 32


def _refusal(status: int, cause: str) -> CUDARuntimeError:
    error = CUDARuntimeError(status)
    error.add_note(cause)
    return error


class ChannelFormatDescriptor:
    def __init__(self, x: int, y: int, z: int, w: int, f: int) -> None:
        self._format = dict(zip("xyzwf", map(operator.index, (x, y, z, w, f)), strict=True))
        self.ptr = id(self)

    def get_channel_format(self) -> dict[str, int]:
        return dict(self._format)

    def _texel(self) -> tuple[int, np.dtype[Any]]:
        """The number of channels and their type. CUDA checks a format only when it is used."""
        *bits, kind = self._format.values()
        letter, allowed = _KINDS.get(kind, ("", ()))
        for count in (1, 2, 4):
            if bits[0] in allowed and bits == [bits[0]] * count + [0] * (4 - count):
                return count, np.dtype(f"{letter}{bits[0] // 8}")
        cause = f"A texel has 1, 2 or 4 channels of one size, and not {self._format}."
        raise _refusal(INVALID_CHANNEL_DESCRIPTOR, cause)


class CUDAarray:
    def __init__(
        self,
        desc: ChannelFormatDescriptor,
        width: int,
        height: int = 0,
        depth: int = 0,
        flags: int = 0,
    ) -> None:
        require_type(desc, ChannelFormatDescriptor, "desc")
        sizes = [int(_raw_copies.as_byte_count(each)) for each in (width, height, depth)]
        if not width:
            raise ValueError("To create a CUDA array, width must be nonzero.")
        if depth and not height:
            raise ValueError("To create a 2D CUDA array, height must be nonzero.")
        if flags & ~c.cudaArraySurfaceLoadStore:
            raise UnsupportedError("layered, cubemap and gathering CUDA arrays")
        self.desc, self.flags, (self.width, self.height, self.depth) = desc, flags, sizes
        self.ndim = 3 if depth else 2 if height else 1
        channels, self._dtype = desc._texel()
        if any(map(operator.gt, sizes, _LARGEST[self.ndim])):
            largest = _LARGEST[self.ndim][: self.ndim]
            raise _raw_copies.invalid_value(f"A CUDA array's sizes are at most {largest}.")
        self._shape = (self.depth, self.height, channels * self.width)[-self.ndim :]
        self._memory = Memory(prod(self._shape) * self._dtype.itemsize)
        self.ptr = self._memory.ptr

    def copy_from(self, in_arr: Any, stream: Any = None) -> None:
        if isinstance(in_arr, np.ndarray):
            in_arr = np.ascontiguousarray(in_arr)
        elif isinstance(in_arr, ndarray) and not in_arr.flags.c_contiguous:
            with stream or get_current_stream():
                in_arr = in_arr.copy()
        self._copy((self._memory._storage, 0), self._place_of(in_arr), stream)

    def copy_to(self, out_arr: Any, stream: Any = None) -> None:
        if not out_arr.flags.c_contiguous:
            raise ValueError("The output array must be C-contiguous")
        self._copy(self._place_of(out_arr), (self._memory._storage, 0), stream)

    def _place_of(self, array: Any) -> Any:
        if array.shape != self._shape:
            raise ValueError(f"shape mismatch: the CUDA array needs {self._shape}")
        if array.dtype.kind != self._dtype.kind or array.dtype.itemsize > 4:
            raise ValueError(f"dtype mismatch: the CUDA array holds {self._dtype}")
        if array.dtype != self._dtype:
            raise UnsupportedError(f"a copy between {array.dtype} and a {self._dtype} CUDA array")
        return array.data._place() if isinstance(array, ndarray) else array.ctypes.data

    def _copy(self, target: Any, source: Any, stream: Any) -> None:
        queue = launch_stream(stream) or current().stream
        _raw_copies.copy(target, source, self._memory.size, queue, as_dtype(self._dtype))


class ResourceDescriptor:
    def __init__(
        self,
        restype: int,
        cuArr: CUDAarray | None = None,
        arr: ndarray | None = None,
        chDesc: ChannelFormatDescriptor | None = None,
        sizeInBytes: int = 0,
        width: int = 0,
        height: int = 0,
        pitchInBytes: int = 0,
    ) -> None:
        if restype == c.cudaResourceTypeMipmappedArray:
            raise NotImplementedError("cudaResourceTypeMipmappedArray is currently not supported.")
        self.cuArr, self.arr, self.chDesc, self.ptr = cuArr, arr, chDesc, id(self)
        self._fields: dict[str, Any] = {"resType": restype}
        if restype == c.cudaResourceTypeArray:
            require_type(cuArr, CUDAarray, "cuArr")
            self._fields["array"] = {"array": cuArr and cuArr.ptr}
        elif restype in (c.cudaResourceTypeLinear, c.cudaResourceTypePitch2D):
            require_type(arr, ndarray, "arr")
            require_type(chDesc, ChannelFormatDescriptor, "chDesc")
            assert arr is not None and chDesc is not None
            common = {"devPtr": arr.data.ptr, "desc": chDesc.get_channel_format()}
            if restype == c.cudaResourceTypeLinear:
                self._fields["linear"] = {**common, "sizeInBytes": sizeInBytes}
            else:
                sizes = {"width": width, "height": height, "pitchInBytes": pitchInBytes}
                self._fields["pitch2D"] = common | sizes

    def get_resource_desc(self) -> dict[str, Any]:
        return dict(self._fields)

    def _geometry(self) -> tuple[ChannelFormatDescriptor, tuple[int, ...]]:
        """The format, and then the address, the bytes of a row, the width, height and depth."""
        if "array" in self._fields and (array := self.cuArr) is not None:
            row_bytes = array._shape[-1] * array._dtype.itemsize
            sizes = array.width, array.height or 1, array.depth or 1
            return array.desc, (int(array.ptr), row_bytes, *sizes)
        given = self._fields.get("linear") or self._fields.get("pitch2D")
        if given is None or self.chDesc is None or self.arr is None:
            raise _raw_copies.invalid_value(f"{self._fields['resType']} is no type of resource.")
        channels, dtype = self.chDesc._texel()
        texel, pitch = channels * dtype.itemsize, given.get("pitchInBytes")
        width = given["sizeInBytes"] // texel if pitch is None else given["width"]
        if self.arr.data._place()[1] % _ALIGNMENT:
            raise _raw_copies.invalid_value(
                f"A texture starts at a multiple of {_ALIGNMENT} bytes."
            )
        if pitch is not None and (pitch % _PITCH_ALIGNMENT or pitch < width * texel):
            cause = f"A pitch holds a row, and is a multiple of {_PITCH_ALIGNMENT}: not {pitch}."
            raise _raw_copies.invalid_value(cause)
        if min(width, height := given.get("height", 1)) < 1:
            raise _raw_copies.invalid_value("A texture needs at least one texel.")
        return self.chDesc, (int(given["devPtr"]), pitch or 0, width, height, 1)


class TextureDescriptor:
    def __init__(
        self,
        addressModes: Sequence[int] | None = None,
        filterMode: int = 0,
        readMode: int = 0,
        sRGB: int | None = None,
        borderColors: Sequence[float] | None = None,
        normalizedCoords: int | None = None,
        maxAnisotropy: int | None = None,
    ) -> None:
        modes = [] if addressModes is None else list(map(operator.index, addressModes))
        colors = [] if borderColors is None else [float(np.float32(each)) for each in borderColors]
        if len(modes) > 3 or len(colors) > 4:
            raise AssertionError("a texture has at most 3 address modes and 4 border colors")
        self.ptr = id(self)
        self._fields: dict[str, Any] = {
            "addressMode": (*modes, 0, 0, 0)[:3],
            "filterMode": filterMode,
            "readMode": readMode,
            "sRGB": int(sRGB or 0),
            "borderColor": (*colors, 0.0, 0.0, 0.0, 0.0)[:4],
            "normalizedCoords": int(normalizedCoords or 0),
            "maxAnisotropy": maxAnisotropy or 0,
        }

    def get_texture_desc(self) -> dict[str, Any]:
        return dict(self._fields)


class TextureObject(Handle):
    """Its handle is the address of a descriptor, which leads a kernel to the texels."""

    def __init__(self, ResDesc: ResourceDescriptor, TexDesc: TextureDescriptor) -> None:
        require_type(ResDesc, ResourceDescriptor, "ResDesc")
        require_type(TexDesc, TextureDescriptor, "TexDesc")
        self.ResDesc, self.TexDesc = ResDesc, TexDesc
        packed, gpu = _descriptor(ResDesc, TexDesc._fields), current().gpu
        self._storage = storage = Storage(next(storage_ids))
        storage.device, storage.nbytes = gpu, len(packed)
        storage.address = storage.segment = gpu.next_address(len(packed))
        hold(storage, np.frombuffer(packed, np.uint8).copy())
        self.ptr = int(interchange.expose(storage))


def _descriptor(resource: ResourceDescriptor, settings: dict[str, Any]) -> bytes:
    from gpufake.ptx.textures import Descriptor  # Most programs never load the engine.

    if settings["sRGB"]:
        raise UnsupportedError("sRGB textures")
    if any(each not in range(4) for each in settings["addressMode"]):
        raise _raw_copies.invalid_value(f"{settings['addressMode']} are not all address modes.")
    format, geometry = resource._geometry()
    channels, dtype = format._texel()
    is_plain_memory = "linear" in resource._fields
    is_linear = settings["filterMode"] == c.cudaFilterModeLinear and not is_plain_memory
    is_scaled = settings["readMode"] == c.cudaReadModeNormalizedFloat and dtype.kind != "f"
    if is_scaled and dtype.itemsize == 4:
        raise _refusal(INVALID_NORM_SETTING, "Only 8-bit and 16-bit integers can be normalized.")
    gives_floats = is_scaled or dtype.kind == "f"
    if is_linear and not gives_floats:
        raise _refusal(
            INVALID_FILTER_SETTING, "Linear filtering needs a texture that gives floats."
        )
    border = np.array((0,) * 4 if is_plain_memory else settings["borderColor"], np.float32)
    if not gives_floats and border.any():
        raise UnsupportedError("a border color for a texture of integers")
    flags = is_linear, bool(settings["normalizedCoords"]), is_scaled
    texel = channels, dtype.itemsize, format._format["f"]
    words = (*geometry, *texel, *flags, *settings["addressMode"], *border.view(np.uint64).tolist())
    return Descriptor(*words).packed()


_missing.complete_module(__name__)
