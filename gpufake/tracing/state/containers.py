"""The facets of containers. They read through the built-in base, so no code of the user's runs."""

import marshal
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import Any

from gpufake.tracing.state.facets import Children, Constant, Facet

#: A mapping's keys if they are all strings, and otherwise how many there are.
Keys = tuple[str, ...] | int


class Items(Facet):
    def __init__(self, base: Any) -> None:
        self.base = base
        self.writable = base not in (tuple, frozenset)

    def read(self, holder: Collection[object]) -> tuple[int, Children]:
        children = list(self.base.__iter__(holder))
        return len(children), children

    def write(self, holder: Collection[object], shape: int, children: Children) -> None:
        self.base.clear(holder)
        self.base.extend(holder, children)

    def code(self, holder: str, cls: type, shape: int, constant: Constant) -> tuple[str, str]:
        if cls is self.base:
            return f"len({holder}) == {shape}", holder
        return super().code(holder, cls, shape, constant)


class Members(Items):
    """A set's members, in the order in which a loop meets them."""

    def write(self, holder: Any, shape: int, children: Children) -> None:
        wanted = {id(child) for child in children}
        set.difference_update(
            holder, [old for old in set.__iter__(holder) if id(old) not in wanted]
        )
        set.update(holder, children)

    def path(self, base: str, shape: int, children: Children, position: int) -> str:
        return f"list({base})[{position}]"

    def is_key(self, shape: int, position: int) -> bool:
        return True


class Pairs(Facet):
    """A mapping. Keys that are all strings are its shape; others are children, before values."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def read(self, holder: Mapping[object, object]) -> tuple[Keys, Children]:
        keys = tuple(self.base.keys(holder))
        if all(type(key) is str for key in keys):
            return keys, list(self.base.values(holder))
        return len(keys), [*keys, *self.base.values(holder)]

    def write(self, holder: Mapping[object, object], shape: Keys, children: Children) -> None:
        keys, values = (
            (children[:shape], children[shape:]) if isinstance(shape, int) else (shape, children)
        )
        old = list(self.base.keys(holder))
        if len(old) > len(keys) or any(a is not b for a, b in zip(old, keys, strict=False)):
            self.base.clear(holder)
        for key, value in zip(keys, values, strict=True):
            self.base.__setitem__(holder, key, value)

    def path(self, base: str, shape: Keys, children: Children, position: int) -> str:
        if not isinstance(shape, int):
            return f"{base}[{shape[position]!r}]"
        if position < shape:
            return f"list({base})[{position}]"
        key = children[position - shape]
        if type(key) in (int, bool, float, str):
            return f"{base}[{key!r}]"
        return f"list({base}.values())[{position - shape}]"

    def is_key(self, shape: Keys, position: int) -> bool:
        return isinstance(shape, int) and position < shape

    def code(self, holder: str, cls: type, shape: Keys, constant: Constant) -> tuple[str, str]:
        if cls is not self.base:
            return super().code(holder, cls, shape, constant)
        if isinstance(shape, int):
            return f"len({holder}) == {shape}", f"(*{holder}, *{holder}.values())"
        if not shape:
            return f"not {holder}", ""
        return f"tuple({holder}) == {constant(shape)}", f"{holder}.values()"


class InstanceDict(Pairs):
    """The `__dict__` of an object, whose keys read as attributes."""

    def __init__(self, ignore: Iterable[str] = ()) -> None:
        super().__init__(dict)
        self.ignore = frozenset(ignore)

    def read(self, holder: Any) -> tuple[Keys, Children]:
        if not self.ignore:
            return super().read(holder)
        return super().read({k: v for k, v in dict.items(holder) if k not in self.ignore})

    def write(self, holder: Any, shape: Keys, children: Children) -> None:
        ignored = {key: holder[key] for key in self.ignore if key in holder}
        super().write(holder, shape, children)
        dict.update(holder, ignored)

    def path(self, base: str, shape: Keys, children: Children, position: int) -> str:
        if isinstance(shape, int):
            return super().path(base, shape, children, position)
        return f"{base.removesuffix('.__dict__')}.{shape[position]}"

    def name(self, shape: Keys, position: int) -> str | None:
        return None if isinstance(shape, int) else str(shape[position])

    def code(self, holder: str, cls: type, shape: Keys, constant: Constant) -> tuple[str, str]:
        if self.ignore:
            return Facet.code(self, holder, cls, shape, constant)
        return super().code(holder, cls, shape, constant)


class Table(Facet):
    """A long list, tuple or dict of plain literals, compared as bytes rather than one by one."""

    MIN_LENGTH = 256
    MAX_LENGTH = 1_000_000
    _FLAT = frozenset({int, float, str, bool, type(None)})

    def __init__(self, general: Facet) -> None:
        self.general = general
        self.writable = general.writable

    @classmethod
    def fits(cls, holder: Any) -> bool:
        if type(holder) not in (list, tuple, dict):
            return False
        cells = chain(holder, holder.values()) if type(holder) is dict else holder
        return (
            cls.MIN_LENGTH <= len(holder) <= cls.MAX_LENGTH and set(map(type, cells)) <= cls._FLAT
        )

    def read(self, holder: Any) -> tuple[object, Children]:
        # Version 2 writes equal values alike, whether or not they are one object.
        return (marshal.dumps(holder, 2), []) if self.fits(holder) else self.general.read(holder)

    def write(self, holder: Any, shape: object, children: Children) -> None:
        if type(shape) is bytes:
            shape, children = self.general.read(marshal.loads(shape))
        self.general.write(holder, shape, children)

    def code(self, holder: str, cls: type, shape: object, constant: Constant) -> tuple[str, str]:
        return f"{constant(marshal.dumps)}({holder}, 2) == {constant(shape)}", ""

    def expectation(self, shape: object) -> str:
        return "holds the same values"


class Tail(Facet):
    """A list that the function only appends to. What it held before does not matter."""

    def __init__(self, length: int) -> None:
        self.length = length

    def read(self, holder: list[object]) -> tuple[int, Children]:
        added = holder[self.length :]
        return len(added), added

    def write(self, holder: list[object], shape: int, children: Children) -> None:
        holder[self.length :] = children

    def code(self, holder: str, cls: type, shape: int, constant: Constant) -> tuple[str, str]:
        return "", ""
