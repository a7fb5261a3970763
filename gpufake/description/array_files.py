"""The description of a file: a saved one, or one made from the header of a file of arrays."""

from __future__ import annotations

import math

from gpufake.description import files
from gpufake.description.dtypes import numpy_name
from gpufake.description.headers import Header, HeaderError, reader_for
from gpufake.description.model import Description
from gpufake.description.records import (
    ArrayRecord,
    Library,
    MappingRecord,
    Node,
    NodeId,
    OpaqueRecord,
    StorageId,
    StorageRecord,
)
from gpufake.json_files import quote
from gpufake.meta.strides import dense_strides

_POINTERS = {
    b"version https://": "this is a Git LFS pointer; fetch the file with `git lfs pull`",
    b"\x80": "this is a pickle; load it in Python and call gpufake.describe",
}


def describe_file(path: str) -> Description:
    """Raises OSError or ValueError."""
    with open(path, "rb") as file:
        start = file.read(16)
        read = reader_for(start, path)
        try:
            if read is None:
                return Description.from_json(start + file.read(files.MAX_BYTES))
            if not file.seekable():
                raise HeaderError("arrays cannot be described from a pipe; name their file")
            return _from_headers(read(file))
        except ValueError:
            for mark, advice in _POINTERS.items():
                if start.startswith(mark) and reader_for(start, "") is None:
                    raise ValueError(advice) from None
            if read is None and path.lower().endswith(".py"):
                raise ValueError("this is a program, which `gpufake run` takes") from None
            raise


def _from_headers(found: Header | dict[str, Header]) -> Description:
    """The arrays as their library would load them: on the host, with a storage each."""
    storages: list[StorageRecord] = []
    if isinstance(found, Header):
        nodes = [_array(found, storages)]
    else:
        nodes = [_array(header, storages) for header in found.values()]
        nodes.append(MappingRecord("dict", tuple(found), tuple(map(NodeId, range(len(found))))))
    return Description(tuple(storages), tuple(nodes), NodeId(len(nodes) - 1))


def _array(header: Header, storages: list[StorageRecord]) -> Node:
    shape, rank = header.shape, len(header.shape)
    library: Library
    if isinstance(header.dtype, str):
        library, dtype = "torch", header.dtype
    else:
        try:
            library, dtype = "numpy", numpy_name(header.dtype)
        except ValueError:
            return OpaqueRecord("numpy.ndarray", f"an array of dtype {header.dtype}")
    # Both libraries step over an empty axis as if it had one element.
    sizes = tuple(max(size, 1) for size in shape)
    if math.prod(sizes) * max(header.itemsize, 1) >= 2**63:
        raise HeaderError(f"no array can have the shape {quote(shape)}")
    order = range(rank)[::-1] if header.fortran_order else None
    strides = dense_strides(sizes, header.itemsize, order)
    if library == "numpy" and shape == (0,):
        strides = (0,)  # numpy.load makes this array directly, and others by reshaping.
    storages.append(StorageRecord(header.nbytes))
    return ArrayRecord(library, dtype, shape, strides, StorageId(len(storages) - 1))
