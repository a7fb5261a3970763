"""Makes `import cupy` and `import cupyx` give gpufake's modules."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from gpufake.cupy import _missing
from gpufake.cupy import _missing_table as table
from gpufake.machine.runtime import ACTIVE


def install_import_hook() -> None:
    """For the rest of the process. Calling it again does nothing."""
    if any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        return
    if imported := [root for root in table.ROOTS if root in sys.modules]:
        raise RuntimeError(
            f"the real {imported[-1]} is already imported, so gpufake cannot take its place; "
            "start gpufake before anything imports it"
        )
    sys.meta_path.insert(0, _Aliases())


class _Aliases:
    """Files one module object under both names, so that nothing is loaded twice."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] not in table.ROOTS:
            return None
        if fullname in table.ROOTS or table.has_module(fullname):
            origin = f"{table.FOLDER}/__init__.py"
            return ModuleSpec(fullname, self, origin=origin, is_package=True)  # type: ignore[arg-type]
        if _missing.has_source(table.own_name(fullname)):
            # One of our private modules. The next finder would load a second copy of it.
            raise ModuleNotFoundError(f"No module named {fullname!r}", name=fullname)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        own_name = table.own_name(name)
        sys.modules[name] = own = _missing.load(own_name)
        _missing.extend_star_import(own_name)
        if name == "cupy.fft":
            sys.modules[f"{name}.config"] = own.config  # It was once a module, and still imports.
        if "._" not in name:
            _rename_classes(own, name)
        if name in ("cupy", "cupyx.scipy"):
            own.__name__ = name  # Programs tell the array modules apart by `xp.__name__`.
        if name == "cupy":
            _rename_classes(own.random, "cupy.random")
            _rename_classes(own.cuda, "cupy.cuda")
            if ACTIVE.runtime is not None:  # A program sets CuPy's variables before this import.
                ACTIVE.local.context.read_environment()


def _rename_classes(module: ModuleType, name: str) -> None:
    """Libraries such as Dask tell whose an object is from the start of its class's `__module__`."""
    for key, value in vars(module).items():
        is_ours = isinstance(value, type) and value.__module__.startswith(table.ROOTS["cupy"])
        if is_ours and key == value.__name__ and not key.startswith("_"):
            value.__module__ = name
