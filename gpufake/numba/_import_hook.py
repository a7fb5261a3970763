"""Takes over numba.cuda when, and only when, the program imports it."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.machine.driver.calls import is_importing
from gpufake.machine.runtime import current
from gpufake.numba._requirements import REMEDY, require_library
from gpufake.torch._importing import when_imported

#: The releases whose private names `_attachment.py` has been checked against.
_OLDEST, _NEWEST = (0, 30), (0, 30)


@functools.cache
def install_import_hook() -> None:
    """For the rest of the process."""
    when_imported("numba.cuda", _take_over, before=_check_imports)


def _is_simulated() -> bool:
    return bool(sys.modules["numba"].config.ENABLE_CUDASIM)


def _is_nvidias(package: ModuleType) -> bool:
    """numba has an older `cuda` package of its own, which numba-cuda hides."""
    return "numba_cuda" in (package.__file__ or "")


def _check_imports(package: ModuleType) -> None:
    """numba-cuda cannot even be imported without these."""
    if not _is_nvidias(package) or _is_simulated():
        return
    for name in ("cuda", "cuda.bindings", "cuda.core", "cuda.pathfinder"):
        if importlib.util.find_spec(name) is None:
            raise UnsupportedError(f"numba.cuda without {name}", REMEDY)
    require_library("cudart")


def _take_over(package: Any) -> None:
    if _is_simulated():
        return
    if not _is_nvidias(package):
        _refuse(package, "numba.cuda without the numba-cuda package")
        return
    version = importlib.import_module("numba_cuda").__version__
    if _OLDEST <= tuple(map(int, version.split(".")[:2])) <= _NEWEST:
        importlib.import_module("gpufake.numba._attachment").attach()
    else:
        _refuse(package, f"numba-cuda {version}")


def _refuse(package: Any, name: str) -> None:
    """Kernels can still be defined. A library that looks for a GPU as it loads finds none."""

    def refuse(*args: object) -> None:
        raise UnsupportedError(name, REMEDY)

    def is_available(driver: object) -> bool:
        if not is_importing(sys._getframe()):
            refuse()
        message = f"a library found no GPU as it was imported: {name} is unsupported ({REMEDY})"
        current().runtime.note("skipped", "warning", message)
        return False

    driver = package.cudadrv.driver.Driver
    driver.ensure_initialized, driver.is_available = refuse, property(is_available)
    if not package.cudadrv.nvvm.is_available():
        package.cudadrv.nvvm.NVVM.__new__ = refuse
