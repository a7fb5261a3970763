"""Reads what a .npy, .npz or .safetensors file says of its arrays, and none of their data."""

from __future__ import annotations

import io
import math
import os
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any, NamedTuple, TypedDict

import numpy as np
from numpy.lib import format as npy

from gpufake.description.records import MAX_AXES, Shape, Size
from gpufake.json_files import JsonFileError, convert, parse_json, quote

MAX_ARRAYS = 200_000
MAX_NPY_HEADER_BYTES = 2**18
#: The limit in the format's own specification.
MAX_SAFETENSORS_HEADER_BYTES = 100_000_000

_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
#: PyTorch's name and item size for each type. One item of F4 holds two of the file's elements.
_SAFETENSORS_TYPES = {
    "BOOL": ("bool", 1),
    **{f"I{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    "BF16": ("bfloat16", 2),
    "C64": ("complex64", 8),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 1),
    "F8_E8M0": ("float8_e8m0fnu", 1),
    "F4": ("float4_e2m1fn_x2", 1),
    # PyTorch has no type for these, so they are described as the bytes that they are packed into.
    "F6_E2M3": ("uint8", 1),
    "F6_E3M2": ("uint8", 1),
}


class HeaderError(ValueError):
    """A file's header is unusable. The message is one line; the caller adds the file's name."""


class Header(NamedTuple):
    """One dense array. Its dtype is NumPy's object, or else PyTorch's name."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any] | str
    itemsize: int
    fortran_order: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize


class _Entry(TypedDict):
    dtype: str
    shape: Any
    data_offsets: tuple[Size, Size]


Reader = Callable[[IO[bytes]], "Header | dict[str, Header]"]


def reader_for(start: bytes, name: str) -> Reader | None:
    """Choose by a file's first 16 bytes. Its name only decides who explains a damaged one."""
    if start.startswith(_NPY_MAGIC):
        return read_npy
    # The upper bytes of the header's length are zero, as no four in a row are in any text.
    if start[4:9] == b"\0\0\0\0{":
        return read_safetensors
    if start.startswith(_ZIP_MAGICS):
        return read_npz
    by_suffix: dict[str, Reader] = {
        ".npy": read_npy,
        ".npz": read_npz,
        ".safetensors": read_safetensors,
    }
    return by_suffix.get(os.path.splitext(name)[1].lower())


def read_npy(file: IO[bytes]) -> Header:
    return _read_npy(file, _size_of(file))


def read_npz(file: IO[bytes]) -> dict[str, Header]:
    """The arrays under the names that `numpy.load` gives them."""
    headers: dict[str, Header] = {}
    try:
        with zipfile.ZipFile(file) as archive:
            members = [each for each in archive.infolist() if not _is_clutter(each)]
            _check_count(len(members))
            if any(each.filename.endswith("/data.pkl") for each in members):
                raise HeaderError(
                    "this is a PyTorch checkpoint, whose index is a pickle; "
                    "load it in Python and call gpufake.describe"
                )
            for member in members:
                name = member.filename.removesuffix(".npy")
                if name in headers:
                    raise HeaderError(f"two arrays are named {quote(name)}")
                headers[name] = _read_member(archive, member)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise HeaderError(f"not a whole .npz archive: {error}") from None
    return headers


def read_safetensors(file: IO[bytes]) -> dict[str, Header]:
    """The tensors in the order of their data, as the safetensors library loads them."""
    size = _size_of(file)
    length = int.from_bytes(_take(file, 8), "little")
    if length > MAX_SAFETENSORS_HEADER_BYTES:
        raise HeaderError(
            f"not a .safetensors file: its header would take {length:,} bytes, "
            f"and the limit is {MAX_SAFETENSORS_HEADER_BYTES:,}"
        )
    try:
        entries = convert(parse_json(_take(file, length), max_bytes=length, max_depth=8), dict)
    except JsonFileError as error:
        raise HeaderError(f"in the header: {error}") from None
    entries.pop("__metadata__", None)
    _check_count(len(entries))
    placed = []
    for name, entry in entries.items():
        try:
            placed.append((*_safetensors_entry(convert(entry, _Entry)), name))
        except (HeaderError, JsonFileError) as error:
            raise HeaderError(f"tensor {quote(name)}: {error}") from None
    placed.sort(key=lambda each: (each[0], each[1].nbytes))
    end = 0
    for start, header, name in placed:
        if start != end:
            raise HeaderError(
                f"tensor {quote(name)}: its data starts at byte {start:,}, not {end:,}; "
                "the format allows neither gaps nor overlaps"
            )
        end += header.nbytes
    _check_data(end, size - 8 - length)
    return {name: header for _, header, name in placed}


def _read_npy(file: IO[bytes], size: int) -> Header:
    if file.read(len(_NPY_MAGIC)) != _NPY_MAGIC:
        raise HeaderError("not a .npy file: it does not start as one")
    major, minor = _take(file, 2)
    if major not in (1, 2, 3) or minor:
        raise HeaderError(f"version {major}.{minor} of the .npy format is unknown")
    length = int.from_bytes(_take(file, 2 if major == 1 else 4), "little")
    if length > MAX_NPY_HEADER_BYTES:
        raise HeaderError(
            f"the header takes {length:,} bytes: the limit is {MAX_NPY_HEADER_BYTES:,}"
        )
    shape, fortran_order, dtype = _parse_npy(_take(file, length), is_utf8=major == 3)
    # NumPy moves the axes of a sub-array type into the shape.
    header = Header(_shape([*shape, *dtype.shape]), dtype.base, dtype.base.itemsize, fortran_order)
    if not dtype.hasobject:  # Objects are pickled, at no set size.
        _check_data(header.nbytes, size - file.tell())
    return header


def _parse_npy(text: bytes, *, is_utf8: bool) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        if is_utf8:  # NumPy has no public reader for version 3, which differs only in this.
            text = text.decode().encode("ascii", "backslashreplace")
        stream = io.BytesIO(len(text).to_bytes(4, "little") + text)
        with warnings.catch_warnings(action="ignore"):  # Advice about files from Python 2.
            return npy.read_array_header_2_0(stream, max_header_size=len(text))
    except (ValueError, TypeError, LookupError, SyntaxError, tokenize.TokenError) as error:
        raise HeaderError(f"bad header: {str(error)[:200]}") from None
    except (RecursionError, MemoryError, OverflowError):
        raise HeaderError("bad header: it is too large or nested too deeply") from None


def _is_clutter(member: zipfile.ZipInfo) -> bool:
    """What an archiving tool adds of its own."""
    return member.is_dir() or member.filename.startswith("__MACOSX/")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Header:
    try:
        if member.flag_bits & 1:
            raise HeaderError("it is encrypted")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # zipfile expands the other kinds without bound, however little is asked of it.
            raise HeaderError("it is not compressed as NumPy does it, with deflate")
        with archive.open(member) as stream:
            return _read_npy(stream, member.file_size)
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise HeaderError(f"member {quote(member.filename)}: {error}") from None


def _safetensors_entry(entry: _Entry) -> tuple[int, Header]:
    code, shape, span = entry["dtype"], _shape(entry["shape"]), entry["data_offsets"]
    if code not in _SAFETENSORS_TYPES:
        raise HeaderError(f"unknown dtype {quote(code)}")
    if code == "F4":
        if not shape or shape[-1] % 2:
            raise HeaderError(f"the last axis of an F4 tensor must be even, in {quote(shape)}")
        shape = (*shape[:-1], shape[-1] // 2)
    elif code.startswith("F6_"):
        shape = _packed_in_sixes(shape)
    header = Header(shape, *_SAFETENSORS_TYPES[code])
    if span[1] - span[0] != header.nbytes:
        raise HeaderError(
            f"data_offsets must span its {header.nbytes:,} bytes, and {quote(span)} does not"
        )
    return span[0], header


def _packed_in_sixes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Four elements take three bytes. Rows that end inside a byte leave only one axis."""
    if (count := math.prod(shape)) % 4:
        raise HeaderError(f"6-bit elements must fill whole bytes, and {quote(shape)} does not")
    return (count // 4 * 3,) if shape[-1] % 4 else (*shape[:-1], shape[-1] // 4 * 3)


def _shape(sizes: Any) -> tuple[int, ...]:
    try:
        return tuple(convert(sizes, Shape))
    except JsonFileError:
        raise HeaderError(
            f"a shape is at most {MAX_AXES} sizes, each from 0 to 2**63 - 1, not {quote(sizes)}"
        ) from None


def _check_count(arrays: int) -> None:
    if arrays > MAX_ARRAYS:
        raise HeaderError(f"the file holds {arrays:,} arrays: the limit is {MAX_ARRAYS:,}")


def _check_data(needed: int, present: int) -> None:
    if needed > present:
        raise HeaderError(
            f"the file is cut short: the header promises {needed:,} bytes of data, "
            f"and {present:,} follow it"
        )


def _size_of(file: IO[bytes]) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def _take(file: IO[bytes], count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise HeaderError("the file ends inside its header")
    return data
