"""Tells a name that gpufake lacks from one that CuPy lacks too, which is the program's mistake."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from gpufake.cupy import _missing_table as table
from gpufake.cupy._missing_stand_ins import MissingProperty, stand_in
from gpufake.cupy._wheel import loader as wheel

_PACKAGE = "gpufake.cupy"
_ABSENT = object()
_completed: set[str] = set()


def complete_package() -> None:
    """Give the modules and classes that are loaded the rest of CuPy's names."""
    sys.meta_path.append(_MissingModules())
    _complete_loaded()


def _complete_loaded() -> None:
    for name in [name for name in sys.modules if name.startswith(_PACKAGE)]:
        if "._" not in name or table.has_module(table.real_name(name) or ""):
            complete_module(name)
    _complete_classes()


def complete_module(own_name: str) -> None:
    real_name = table.real_name(own_name)
    if real_name is None or own_name in _completed:
        return
    _completed.add(own_name)
    if wheel.is_from_wheel(sys.modules[own_name]):
        return
    namespace = vars(sys.modules[own_name])
    own_lookup = namespace.get("__getattr__")

    def look_up(name: str) -> Any:
        if own_lookup is not None:
            try:
                return own_lookup(name)
            except AttributeError:
                pass
        if name == "__all__" and table.names_in(real_name) != {}:
            return _star_names(real_name, namespace)
        found = _ABSENT if name.startswith("__") else _find(own_name, real_name, name)
        if found is _ABSENT:
            raise AttributeError(f"module {real_name!r} has no attribute {name!r}")
        return found

    namespace["__getattr__"] = look_up
    _complete_classes()


def load(own_name: str) -> ModuleType:
    """One of our modules, or a stand-in for one, with all of CuPy's names."""
    is_new = own_name not in sys.modules
    module = importlib.import_module(own_name)
    complete_module(own_name)
    if is_new:
        _complete_loaded()
    return module


def own_module(real_name: str) -> ModuleType:
    return load(table.own_name(real_name))


def extend_star_import(own_name: str) -> None:
    """Make `from module import *` bring the missing names too, so that none is a NameError."""
    namespace, real_name = vars(sys.modules[own_name]), table.real_name(own_name)
    if real_name is not None and "__all__" in namespace:
        namespace["__all__"] = sorted({*namespace["__all__"], *_star_names(real_name, namespace)})


def has_source(own_name: str) -> bool:
    path = vars(sys.modules[own_name.rpartition(".")[0]]).get("__path__")
    return bool(path) and PathFinder.find_spec(own_name, path) is not None


def _find(own_module: str, real_module: str, name: str) -> Any:
    own_child, real_child = f"{own_module}.{name}", f"{real_module}.{name}"
    if own_child in sys.modules:
        return sys.modules[own_child]
    if has_source(own_child):
        return load(own_child)
    names = table.names_in(real_module)
    kind = None if names is None else names.get(name)
    if kind is None:
        if table.has_module(real_child):
            return load(table.own_name(real_child))
        # pickle asks every module for names such as `torch.strided`, and expects most to lack them.
        is_unlisted = names is None and not name.startswith("_") and name not in sys.modules
        return stand_in(real_child, "function") if is_unlisted else _ABSENT
    if kind.startswith("@"):
        return load(table.own_name(kind[1:]))
    if kind.startswith("="):
        home = kind[1:]
        is_ours = home.partition(".")[0] in table.ROOTS
        return getattr(
            load(table.own_name(home)) if is_ours else importlib.import_module(home), name
        )
    return stand_in(real_child, kind, _remedy(real_module))


def _remedy(real_module: str) -> str:
    is_in_wheel = real_module in wheel.PACKAGES or real_module.rpartition(".")[0] in wheel.PACKAGES
    return (wheel.obstacle() or "") if is_in_wheel else ""


def _star_names(real_module: str, namespace: dict[str, Any]) -> list[str]:
    """A missing constant is left out, since merely fetching it would stop the program."""
    return [
        name
        for name, kind in (table.names_in(real_module) or {}).items()
        if not name.startswith("_") and (name in namespace or kind != "constant")
    ]


def _complete_classes() -> None:
    """With descriptors, because `__getattr__` would slow every attribute of the class."""
    for dotted_name, members in table.class_members().items():
        module_name, _, class_name = dotted_name.rpartition(".")
        module = sys.modules.get(table.own_name(module_name))
        cls = None if module is None else vars(module).get(class_name)
        if not isinstance(cls, type) or dotted_name in _completed:
            continue
        _completed.add(dotted_name)
        for member in members.keys() - _own_members(cls):
            name = f"{dotted_name}.{member}"
            is_method = members[member] == "function"
            setattr(cls, member, stand_in(name, "function") if is_method else MissingProperty(name))


def _own_members(cls: type) -> set[str]:
    """With its instances' declared attributes, and what a stand-in would hide if it is a mixin."""
    family: list[type] = [cls, *cls.__subclasses__()]
    orders = [each.__mro__ for each in family]
    bases = {base for order in orders for base in order[order.index(cls) :]}
    return {name for base in bases for name in (*vars(base), *inspect.get_annotations(base))}


class _MissingModules:
    """Finds each of CuPy's modules that has no source here: in the wheel, or as an empty one."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        real_name = table.real_name(name)
        if real_name is None or not table.has_module(real_name):
            return None
        if spec := wheel.find_spec(name, real_name):
            return spec
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        complete_module(module.__name__)
