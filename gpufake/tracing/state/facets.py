"""Facets: the ways in which an object holds state, each of which can be read, written and guarded.

A facet reads as a shape, which is compared by equality, and a list of children, which are walked.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from typing import Any

Children = list[object]
Constant = Callable[[object], str]
"""Gives the name under which generated code can use an object."""


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


MISSING: Any = _Missing()


class Facet:
    writable = True

    def read(self, holder: Any) -> tuple[Any, Children]:
        raise NotImplementedError

    def write(self, holder: Any, shape: Any, children: Children) -> None:
        raise NotImplementedError

    def path(self, base: str, shape: Any, children: Children, position: int) -> str:
        return f"{base}[{position}]"

    def name(self, shape: Any, position: int) -> str | None:
        """The identifier by which code reaches this child, if there is no other way to it."""
        return None

    def is_key(self, shape: Any, position: int) -> bool:
        """Whether this child is hashed, so that no symbol can stand in for it."""
        return False

    def code(self, holder: str, cls: type, shape: Any, constant: Constant) -> tuple[str, str]:
        """Expressions for whether the shape holds (or ""), and then for the children."""
        return f"(read := {constant(self.read)}({holder}))[0] == {constant(shape)}", "read[1]"

    def expectation(self, shape: Any) -> str:
        if type(shape) is int:
            return f"has length {shape}"
        return f"has keys {reprlib.repr(shape) if shape else shape}"


class Target(Facet):
    """The one object that a weak reference or a proxy leads to."""

    writable = False

    def __init__(self, follow: Callable[[Any], object], suffix: str) -> None:
        self.follow = follow
        self.suffix = suffix

    def read(self, holder: object) -> tuple[None, Children]:
        return None, [self.follow(holder)]

    def path(self, base: str, shape: None, children: Children, position: int) -> str:
        return base + self.suffix


class Summary(Facet):
    """State that is compared as one value."""

    def __init__(
        self, get: Callable[[Any], object], put: Callable[[Any, Any], None] | None = None
    ) -> None:
        self.get = get
        self.put = put
        self.writable = put is not None

    def read(self, holder: object) -> tuple[object, Children]:
        return self.get(holder), []

    def write(self, holder: object, shape: object, children: Children) -> None:
        if self.put is not None:
            self.put(holder, shape)

    def expectation(self, shape: object) -> str:
        return f"has the state {reprlib.repr(shape)}"
