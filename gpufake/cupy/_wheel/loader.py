"""Finds the CuPy wheel, and runs its Python files so that their `import cupy` gives ours."""

from __future__ import annotations

import builtins
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any, Final

from gpufake.cupy import _missing_table as table

SERIES: Final = "14.2"
_INSTALL = f"pip install 'cupy-cuda13x=={SERIES}.*', which needs no GPU"
#: The packages whose private modules come from the wheel, unless we have one of the same name.
PACKAGES: Final = (
    "cupy.testing",
    "cupyx.distributed",
    "cupyx.distributed.array",
    "cupyx.jit",
    "cupyx.scipy._lib",
    "cupyx.scipy.fft",
    "cupyx.scipy.fftpack",
    "cupyx.scipy.interpolate",
    "cupyx.scipy.ndimage",
    "cupyx.scipy.signal",
    "cupyx.scipy.signal.windows",
    "cupyx.scipy.sparse.linalg",
    "cupyx.scipy.spatial",
    "cupyx.scipy.spatial.delaunay_2d",
    "cupyx.scipy.special",
    "cupyx.scipy.stats",
    "cupyx.signal",
    "cupyx.signal._acoustics",
    "cupyx.signal._convolution",
    "cupyx.signal._filtering",
    "cupyx.signal._radartools",
)
#: Single modules that come from it too.
MODULES: Final = (
    "cupy._core._gufuncs",
    "cupy.cuda._compiler_cache",
    "cupyx._gufunc",
    "cupyx._texture",
)
#: For a package of ours that is not SciPy's: what its imports give, and what follows each module.
HOOKS: dict[str, tuple[Callable[[str], ModuleType], Callable[[ModuleType, str], None]]] = {}


@cache
def _installed() -> tuple[str, str] | None:
    """The folder that holds CuPy, and its version. Importing it would load its compiled code."""
    for folder in sys.path:
        try:
            with open(os.path.join(folder, "cupy", "_version.py"), encoding="utf-8") as stream:
                found = re.search(r"__version__ = ['\"](.+?)['\"]", stream.read())
        except OSError:
            continue
        if found:
            return os.path.abspath(folder), found[1]
    return None


def obstacle() -> str | None:
    """Why the wheel cannot be used, and what to do; None if it can."""
    if (installed := _installed()) is None:
        return f"it runs from the CuPy {SERIES} wheel: {_INSTALL}"
    if not installed[1].startswith(f"{SERIES}."):
        return f"it runs from the CuPy {SERIES} wheel, but {installed[1]} is installed: {_INSTALL}"
    return None


def source_file(real_name: str) -> str | None:
    """The wheel's Python file for one of CuPy's modules."""
    installed = _installed()
    if installed is None or obstacle() is not None:
        return None
    stem = os.path.join(installed[0], *real_name.split("."))
    return next(filter(os.path.isfile, (f"{stem}.py", os.path.join(stem, "__init__.py"))), None)


def find_spec(own_name: str, real_name: str) -> ModuleSpec | None:
    is_wheels = real_name in MODULES or real_name.rpartition(".")[0] in PACKAGES
    if not is_wheels or not (file := source_file(real_name)):
        return None
    spec = spec_from_file_location(own_name, file, loader=_Loader(own_name, file))
    if spec is not None and spec.submodule_search_locations:
        spec.submodule_search_locations = []  # Or Python's own finder would load its modules.
    return spec


def is_from_wheel(module: ModuleType) -> bool:
    return isinstance(vars(module).get("__loader__"), _Loader)


def exports(own_package: str) -> Callable[[str], Any]:
    """A `__getattr__` for a package of ours, which runs the wheel's `__init__` on first need."""
    real_package = table.real_name(own_package)
    assert real_package is not None

    def look_up(name: str) -> Any:
        is_export = not name.startswith("_") or name.startswith("__ua_")
        if not is_export or table.has_module(f"{real_package}.{name}"):
            raise AttributeError(name)
        if (file := source_file(real_package)) is None:
            raise AttributeError(name)
        found = getattr(_run_init(f"{own_package}.__wheel__", file), name)
        setattr(sys.modules[own_package], name, found)
        return found

    return look_up


def run_apart(real_name: str, resolve: Callable[[str], Any]) -> ModuleType:
    """A private copy of one of the wheel's modules. `resolve` gives what it imports of CuPy."""
    file = source_file(real_name)
    assert file is not None
    module = ModuleType(table.own_name(real_name))
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": partial(_import, resolve)}
    exec(SourceFileLoader(real_name, file).get_code(real_name) or "", vars(module))
    return module


def _run_init(name: str, file: str) -> ModuleType:
    if name not in sys.modules:
        loader = _Loader(name, file)
        module = sys.modules[name] = module_from_spec(ModuleSpec(name, loader, origin=file))
        try:
            loader.exec_module(module)
        except BaseException as error:
            del sys.modules[name]
            if isinstance(error, AttributeError):  # It would pass for a name that CuPy lacks.
                raise ImportError(f"{file} did not load: {error}") from error
            raise
    return sys.modules[name]


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        real_name = table.real_name(module.__name__)
        assert real_name is not None
        resolve, adapt = HOOKS.get(module.__name__.rpartition(".")[0]) or (
            import_module(f"{__package__}.private").module_for_wheel,
            import_module(f"{__package__}.adapters").adapt,
        )
        # With an import function of its own, it gets our CuPy even where the real one is loaded.
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": partial(_import, resolve)}
        super().exec_module(module)
        adapt(module, real_name)


def _import(
    resolve: Callable[[str], ModuleType],
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    root = name.partition(".")[0]
    if level or root not in table.ROOTS:
        return builtins.__import__(name, globals, locals, fromlist or (), level)
    module = resolve(name)
    return module if fromlist else resolve(root)
