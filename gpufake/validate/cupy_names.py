"""Lists the real CuPy wheel's names, for telling what gpufake lacks from a program's typo.

`python -m gpufake.validate.cupy_names [FOLDER]` writes the tables, by default into the package.
"""

from __future__ import annotations

import ast
import importlib
import inspect
import json
import pkgutil
import sys
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from gpufake.cupy import _missing_table as table
from gpufake.validate import null_device

_NAMESPACES_WITH_CLASSES = (
    "cupy",
    "cupy._core.flags",
    "cupy.cuda",
    "cupy.cuda.compiler",
    "cupy.cuda.cufft",
    "cupy.cuda.function",
    "cupy.cuda.memory",
    "cupy.cuda.memory_hooks",
    "cupy.cuda.pinned_memory",
    "cupy.cuda.stream",
    "cupy.cuda.texture",
    "cupy.fft._cache",
    "cupy.random",
    "cupyx.profiler",
    "cupyx.scipy.sparse",
    "cupyx.time",
)
#: Classes that are in none of those namespaces: the place of ours, and that of CuPy's.
_OTHER_CLASSES = {
    "cupy._fusion.Fusion": "cupy._core.fusion.Fusion",
    "cupy.random.Generator": "cupy.random._generator_api.Generator",
}
# Left out: their contents depend on which optional packages are installed.
_UNLISTED = (
    "cupy.cuda.cutensor",
    "cupy.cuda.nccl",
    "cupyx.distributed",
    "cupyx.optimizing",
    "cupyx.tools",
)


def _is_cupy(module: str) -> bool:
    return module.partition(".")[0] in table.ROOTS


def _is_public(module: str) -> bool:
    return "._" not in module


def _module_files() -> Iterator[str]:
    for root in table.ROOTS:
        folder = Path(importlib.import_module(root).__path__[0])
        for file in [*folder.rglob("*.py"), *folder.rglob("*.so")]:
            parts = [*file.relative_to(folder.parent).parent.parts, file.name.partition(".")[0]]
            if all(part.isidentifier() for part in parts) and parts[-1] != "__main__":
                yield ".".join(parts).removesuffix(".__init__")


def _import(name: str) -> ModuleType | None:
    if name.startswith(_UNLISTED) and (_is_public(name) or name not in sys.modules):
        return None
    try:
        module = importlib.import_module(name)
        dir(module)  # Loads a lazy module.
    except ImportError:
        return None
    return module


def _kind(value: object) -> str:
    if not isinstance(value, type):
        return "function" if callable(value) else "constant"
    if issubclass(value, BaseException):
        return "warning" if issubclass(value, Warning) else "exception"
    return "class"


def _grouped(kinds: dict[str, str]) -> dict[str, str]:
    groups = defaultdict(list)
    for name, kind in sorted(kinds.items()):
        groups[kind].append(name)
    return {kind: " ".join(names) for kind, names in groups.items()}


def _list_names(module: ModuleType, homes: dict[tuple[str, int], str]) -> dict[str, str]:
    """`homes` holds the first module in which each function or class was seen under each name."""
    here, kinds = module.__name__, {}
    for name, value in list(vars(module).items()):
        if name.startswith("__") or name == "annotations":
            continue
        if isinstance(value, ModuleType):
            if _is_cupy(value.__name__):
                kinds[name] = f"@{value.__name__}"
        elif not callable(value):
            kinds[name] = "constant"
        elif (home := homes.setdefault((name, id(value)), here)) != here:
            kinds[name] = f"={home}"
        else:
            kinds[name] = _kind(value)
    return kinds


def _set_by_constructors(cls: type) -> Iterator[str]:
    for base in cls.__mro__:
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            tree = ast.parse(textwrap.dedent(inspect.getsource(constructor)))
            for node in ast.walk(tree):
                is_stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
                if is_stored and (parts := ast.unparse(node).split("."))[:-1] == ["self"]:
                    yield parts[-1]


def _sample_attributes() -> dict[type, list[str]]:
    """For classes whose instances get attributes in compiled code, or after the constructor."""
    cupy = sys.modules["cupy"]
    samples = [
        *[cupy.empty(1).flags, cupy.fuse()(lambda x: x), cupy.random.RandomState()],
        *[cupy.cuda.Stream(), cupy.cuda.ExternalStream(0), cupy.cuda.Event()],
        *[cupy.random.XORWOW(), cupy.random.MRG32k3a(), cupy.random.Philox4x3210()],
    ]
    return {type(sample): list(vars(sample)) for sample in samples}


def _list_members(cls: type, attributes: list[str]) -> dict[str, str]:
    """Special names are left out, since a stand-in for one would change what Python does."""
    return {
        name: "function" if callable(getattr(cls, name, None)) else "constant"
        for name in [*dir(cls), *_set_by_constructors(cls), *attributes]
        if not name.startswith("__")
    }


def _classes() -> Iterator[tuple[str, type]]:
    for namespace in _NAMESPACES_WITH_CLASSES:
        for name, value in vars(sys.modules[namespace]).items():
            if isinstance(value, type) and _is_cupy(value.__module__):
                yield f"{namespace}.{name}", value
    for name, home in _OTHER_CLASSES.items():
        yield name, pkgutil.resolve_name(home)


def build_tables() -> dict[str, Any]:
    null_device.install()
    warnings.simplefilter("ignore")
    files = set(_module_files())
    modules = {name: _import(name) for name in sorted(files) if _is_public(name)}
    modules |= {name: _import(name) for name in sorted(files - modules.keys())}

    def precedence(name: str) -> tuple[Any, ...]:
        return not _is_public(name), name.partition(".")[0], name.count("."), name

    homes: dict[tuple[str, int], str] = {}
    for library in ("numpy", "numpy.exceptions", "numpy.linalg", "numpy.typing"):
        for name, value in vars(importlib.import_module(library)).items():
            homes.setdefault((name, id(value)), library)
    names: dict[str, dict[str, str] | None] = {}
    for name in sorted(modules, key=precedence):
        module = modules[name]
        names[name] = None if module is None else _list_names(module, homes)
    cuda_names = names["cupy.cuda"]
    assert cuda_names is not None
    for library in ("cublas", "curand", "cusolver", "cusparse"):  # Served by its `__getattr__`.
        cuda_names[library] = f"@cupy_backends.cuda.libs.{library}"
    cuda_names["nvtx_enabled"] = "constant"

    attributes = _sample_attributes()
    return {
        table.NAMES_FILE: {name: kinds and _grouped(kinds) for name, kinds in names.items()},
        table.MEMBERS_FILE: {
            name: _grouped(_list_members(cls, attributes.get(cls, []))) for name, cls in _classes()
        },
    }


def main(folder: str = table.FOLDER) -> None:
    for file, contents in build_tables().items():
        Path(folder, file).write_text(json.dumps(contents, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
