"""Finds the adapter for a value or a record. No library is imported to learn that it is absent."""

from __future__ import annotations

import importlib
import sys
from functools import cache
from typing import Any

import numpy as np

from gpufake.description.protocol import Adapter
from gpufake.description.records import ArrayRecord, Node, SparseRecord, WrapperRecord
from gpufake.meta.tensor import FakeTensor

TORCH = "pytorch.adapter"
_BY_LIBRARY = {
    "numpy": "adapters.host",
    "cupy": "adapters.fake_cupy",
    "scipy": "adapters.sparse",
    "cupyx": "adapters.sparse",
    "torch": TORCH,
}
#: A module, a class in it, and the adapter for that class.
_BY_CLASS = (
    ("torch", "Tensor", TORCH),
    ("torch.nn", "Module", TORCH),
    ("cupy", "ndarray", "adapters.real_cupy"),
    ("scipy.sparse", "sparray", "adapters.sparse"),
    ("scipy.sparse", "spmatrix", "adapters.sparse"),
    ("cupyx.scipy.sparse", "sparray", "adapters.sparse"),
    ("cupyx.scipy.sparse", "spmatrix", "adapters.sparse"),
    ("gpufake.cupy._cupyx.scipy.sparse._matrix", "_spbase", "adapters.sparse"),
)


@cache
def named(name: str) -> Adapter:
    return importlib.import_module(f"gpufake.description.{name}")


def for_type(kind: type) -> Adapter | None:
    if issubclass(kind, np.ndarray):
        return named("adapters.host")
    if issubclass(kind, FakeTensor):
        return named("adapters.fake_cupy")
    for module, name, adapter in _BY_CLASS:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return named(adapter)
    if hasattr(kind, "__cuda_array_interface__") or hasattr(kind, "__dlpack__"):
        return named("adapters.foreign")
    return None


def for_instance(value: Any) -> Adapter | None:
    """The CUDA array interface may be an attribute of the instance, or come through a proxy."""
    if isinstance(value, type):
        return None
    try:
        interface = value.__cuda_array_interface__
    except Exception:  # A proxy may raise anything for a name that it lacks.
        return None
    return named("adapters.foreign") if isinstance(interface, dict) else None


def for_record(record: Node) -> Adapter | None:
    if isinstance(record, (ArrayRecord, SparseRecord)):
        return named(_BY_LIBRARY[record.library])
    return named(TORCH) if isinstance(record, WrapperRecord) else None
