"""The C++ names of types, which libraries put into the source of their kernels."""

from __future__ import annotations

from typing import Any

from gpufake.cupy._core.dtypes import as_dtype
from gpufake.rules.cupy.records import checked_alignment

_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float16": "float16",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "thrust::complex<float>",
    "complex128": "thrust::complex<double>",
}
_HEADERS = {"float16": "float16", "bfloat16": "bfloat16"}


def get_typename(dtype: Any, type_decls: Any = None) -> str:
    """The lines that the name needs before it are added to the set `type_decls`."""
    resolved = as_dtype(dtype)
    if resolved.kind == "V":
        name, header = _record(resolved.numpy, type_decls)
    else:
        name, header = _C_TYPES[resolved.name], _HEADERS.get(resolved.name)
    if header is not None and type_decls is not None:
        type_decls.add(f'#include "cupy/{header}.cuh"')
    return name


def _record(dtype: Any, type_decls: Any) -> tuple[str, str | None]:
    alignment = checked_alignment(dtype)
    if dtype.fields is None:
        return f"cupy::UnstructuredVoid<{dtype.itemsize}>", "unstructured_void"
    fields = (dtype.fields[name] for name in dtype.names)
    members = [f"cupy::Field<{get_typename(each[0], type_decls)}, {each[1]}>" for each in fields]
    storage = f"cupy::raw_structview_storage<{dtype.itemsize}, {alignment}>"
    return f"cupy::StructView<{', '.join((storage, *members))}>", "structview"


def format_type_decls(type_decls: Any) -> str:
    return "".join(f"{line}\n" for line in sorted(type_decls or ())) + "\n" * bool(type_decls)
