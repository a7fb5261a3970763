"""Redirects Cython functions, by swapping the capsules that modules import them through."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from types import ModuleType
from typing import Any

from gpufake.validate.null_device.device import NullDevice

_C_TYPES: dict[str, Any] = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "float": ctypes.c_float,
    "PyObject *": ctypes.py_object,
}  # Everything else is read as one machine word.


def _c_api(name: str, restype: Any, *argtypes: Any) -> Any:
    return ctypes.PYFUNCTYPE(restype, *argtypes)((name, ctypes.pythonapi))


_incref = _c_api("Py_IncRef", None, ctypes.py_object)
_capsule_name = _c_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_set_capsule = _c_api("PyCapsule_SetPointer", ctypes.c_int, ctypes.py_object, ctypes.c_void_p)


def immortal_callback(function: Callable[..., Any], restype: Any, argtypes: list[Any]) -> Any:
    """An immortal C function: destructors still call it during shutdown."""
    callback = ctypes.CFUNCTYPE(restype, *argtypes)(function)
    _incref(callback)
    return callback


def redirect(device: NullDevice, module: ModuleType, name: str, new: Callable[..., Any]) -> None:
    """Redirect a Cython function, for Python callers and for later ``cimport``s."""
    setattr(module, name, new)
    capsule = getattr(module, "__pyx_capi__", {}).get(name)
    if capsule is None:
        return
    returns, _, rest = _capsule_name(capsule).decode().partition("(")
    # Cython appends its dispatch flag and optional arguments; both can go unread.
    params = [p for p in rest[:-1].split(", ") if p != "void" and "__pyx_" not in p]
    restype = ctypes.py_object if returns.endswith("*") else _C_TYPES.get(returns.strip())
    fallback = None if restype is ctypes.py_object else 0

    def call(*args: Any) -> Any:
        try:
            return new(*args)
        except BaseException as error:
            device.errors.append(error)
            return fallback

    argtypes = [_C_TYPES.get(param, ctypes.c_size_t) for param in params]
    _set_capsule(capsule, immortal_callback(call, restype or ctypes.c_ssize_t, argtypes))
