"""`cupyx.scipy`. Its subpackages load on first use."""

import sys as _sys
from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from types import ModuleType as _ModuleType

from gpufake.cupy import _missing
from gpufake.cupy._core import ndarray as _ndarray

#: `__name__` becomes CuPy's once a program imports this.
_OWN_NAME = __name__
_scipy_available = _find_spec("scipy") is not None


def get_array_module(*args: object) -> _ModuleType:
    """This module if any argument is on the device, and otherwise SciPy."""
    # There can be no sparse matrix before its module is loaded.
    is_sparse = getattr(_sys.modules.get(f"{_OWN_NAME}.sparse"), "issparse", lambda _: False)
    if any(isinstance(arg, _ndarray) or is_sparse(arg) for arg in args):
        return _sys.modules[_OWN_NAME]
    return _import_module("scipy")


_missing.complete_module(__name__)
