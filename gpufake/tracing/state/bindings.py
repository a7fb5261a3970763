"""The facets that bind names: arguments, globals, cells and attributes."""

import reprlib
from types import CellType
from typing import Any

from gpufake.tracing.state.facets import MISSING, Children, Constant, Facet

#: How many arguments are positional, and the keywords of the rest.
Arity = tuple[int, tuple[str, ...]]
_BOOKKEEPING = {
    "__dict__", "__weakref__", "__module__", "__annotations__", "__slotnames__", "__slots__",
    "_abc_impl", "__abstractmethods__", "__dataclass_fields__", "__dataclass_params__",
    "__orig_bases__", "__parameters__", "__type_params__", "__firstlineno__",
    "__static_attributes__", "__protocol_attrs__", "_value2member_map_", "_member_map_",
    "_member_names_", "_unhashable_values_", "_hashable_values_", "_unhashable_values_map_",
    "_generate_next_value_", "_new_member_",
}  # fmt: skip


class Arguments(Facet):
    """A call, held as `[function, args, kwargs]`."""

    def __init__(self, function_path: str, parameters: list[str], rest: str, named: bool) -> None:
        self.function_path = function_path
        self.parameters = parameters
        self.rest = rest
        self.named = named

    def read(self, holder: list[Any]) -> tuple[Arity, Children]:
        function, args, kwargs = holder
        return (len(args), tuple(kwargs)), [function, *args, *kwargs.values()]

    def write(self, holder: list[Any], shape: Arity, children: Children) -> None:
        end = shape[0] + 1
        keywords = dict(zip(shape[1], children[end:], strict=True))
        holder[:] = children[0], tuple(children[1:end]), keywords

    def path(self, base: str, shape: Arity, children: Children, position: int) -> str:
        if position == 0:
            return self.function_path
        if position > shape[0]:
            return str(shape[1][position - shape[0] - 1])
        if position <= len(self.parameters):
            return self.parameters[position - 1]
        return f"{self.rest}[{position - len(self.parameters) - 1}]"

    def name(self, shape: Arity, position: int) -> str | None:
        path = self.path("", shape, [], position)
        return path if self.named and position and path in self.parameters else None

    def code(self, holder: str, cls: type, shape: Arity, constant: Constant) -> tuple[str, str]:
        keywords = f"tuple(kwargs) == {constant(shape[1])}" if shape[1] else "not kwargs"
        children = "(function, *args, *kwargs.values())" if shape[1] else "(function, *args)"
        return f"len(args) == {shape[0]} and {keywords}", children

    def expectation(self, shape: Arity) -> str:
        return f"has {shape[0]} positional arguments and the keywords {list(shape[1])}"


class Entry(Facet):
    """One name in a namespace, or in a module's. The other names are not looked at."""

    def __init__(self, key: str, path: str, of_module: bool = False) -> None:
        self.key = key
        self.of_module = of_module
        self._path = path

    def read(self, holder: Any) -> tuple[None, Children]:
        return None, [(vars(holder) if self.of_module else holder).get(self.key, MISSING)]

    def write(self, holder: Any, shape: None, children: Children) -> None:
        namespace = vars(holder) if self.of_module else holder
        if children[0] is MISSING:
            namespace.pop(self.key, None)
        else:
            namespace[self.key] = children[0]

    def path(self, base: str, shape: None, children: Children, position: int) -> str:
        return self._path

    def name(self, shape: None, position: int) -> str | None:
        return None if self.of_module else self.key

    def code(self, holder: str, cls: type, shape: None, constant: Constant) -> tuple[str, str]:
        namespace = f"{holder}.__dict__" if self.of_module else holder
        return "", f"{namespace}.get({self.key!r}, MISSING),"


class Contents(Facet):
    """What a closure's cell holds."""

    def __init__(self, variable: str | None = None) -> None:
        self.variable = variable

    def read(self, holder: CellType) -> tuple[bool, Children]:
        try:
            return True, [holder.cell_contents]
        except ValueError:
            return False, []

    def write(self, holder: CellType, shape: bool, children: Children) -> None:
        if shape:
            holder.cell_contents = children[0]
        else:
            del holder.cell_contents

    def path(self, base: str, shape: bool, children: Children, position: int) -> str:
        return base

    def name(self, shape: bool, position: int) -> str | None:
        return self.variable

    def code(self, holder: str, cls: type, shape: bool, constant: Constant) -> tuple[str, str]:
        if shape:
            return "", f"{holder}.cell_contents,"
        return super().code(holder, cls, shape, constant)

    def expectation(self, shape: bool) -> str:
        return "is bound" if shape else "is unbound"


class Attributes(Facet):
    """Named attributes, reached past any `__getattr__` or `__setattr__` of the user's."""

    def __init__(self, *names: str, writable: bool = True, base: Any = object) -> None:
        self.names = names
        self.writable = writable
        self.base = base

    def _get(self, holder: object, name: str) -> object:
        try:
            return self.base.__getattribute__(holder, name)
        except AttributeError:
            return MISSING

    def read(self, holder: object) -> tuple[None, Children]:
        return None, [self._get(holder, name) for name in self.names]

    def write(self, holder: object, shape: None, children: list[Any]) -> None:
        for name, child in zip(self.names, children, strict=True):
            if child is self._get(holder, name):
                continue
            if child is MISSING:
                self.base.__delattr__(holder, name)
                continue
            try:
                self.base.__setattr__(holder, name, child)
            except AttributeError:
                if name != "__dict__":
                    raise
                vars(holder).update(child)  # A new SimpleNamespace keeps the dict it came with.

    def path(self, base: str, shape: None, children: Children, position: int) -> str:
        return f"{base}.{self.names[position]}"

    def code(self, holder: str, cls: type, shape: None, constant: Constant) -> tuple[str, str]:
        hooked = any(
            "__getattribute__" in vars(c) and c.__module__ != "builtins" for c in cls.__mro__
        )
        if hooked or not all(name.startswith("__") for name in self.names):
            return "", f"{constant(self.read)}({holder})[1]"
        return "", "".join(f"{holder}.{name}, " for name in self.names)


class ClassDict(Facet):
    """What a class defines, less what Python keeps there for itself."""

    def read(self, holder: type) -> tuple[tuple[str, ...], Children]:
        namespace = vars(holder)
        keys = tuple([key for key in namespace if key not in _BOOKKEEPING])
        return keys, [namespace[key] for key in keys]

    def write(self, holder: type, shape: tuple[str, ...], children: Children) -> None:
        for key in set(self.read(holder)[0]).difference(shape):
            type.__delattr__(holder, key)
        for key, child in zip(shape, children, strict=True):
            if vars(holder).get(key, MISSING) is not child:
                type.__setattr__(holder, key, child)

    def path(self, base: str, shape: tuple[str, ...], children: Children, position: int) -> str:
        return f"{base}.{shape[position]}"

    def expectation(self, shape: tuple[str, ...]) -> str:
        return f"defines {reprlib.repr(shape)}"
