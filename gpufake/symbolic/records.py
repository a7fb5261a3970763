"""The immutable pieces of an environment's state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpufake.sites import UNKNOWN_SITE, Site
from gpufake.symbolic.nodes import Expr
from gpufake.symbolic.printing import text


@dataclass(frozen=True)
class SymbolInfo:
    name: str
    kind: type
    #: As declared: integer expressions, or None for no limit.
    low: Expr
    high: Expr
    hint: int | None = None
    #: What a symbol that stands for data came from, as in "the size of the result of nonzero".
    origin: str | None = None
    site: Site = field(default=UNKNOWN_SITE, compare=False)

    def __str__(self) -> str:
        limits = [
            f"{word} {text(e)}"
            for word, e in (("from", self.low), ("to", self.high))
            if e is not None
        ]
        details = [self.origin, " ".join(limits), self.hint is not None and f"hint {self.hint}"]
        return ", ".join(
            [
                self.kind.__name__,
                *(detail for detail in details if isinstance(detail, str) and detail),
            ]
        )


@dataclass(frozen=True)
class Guard:
    """A condition that the run's results rest on.

    A "guard" was decided by hints. An "assertion" had no hint to go by, and must hold when the
    program really runs. An "assumption" chose between paths that give the same shapes, so only
    strides, aliasing and temporaries rest on it.
    """

    kind: str
    condition: Expr
    message: str = ""
    site: Site = field(default=UNKNOWN_SITE, compare=False)

    def __str__(self) -> str:
        return text(self.condition) + (f" ({self.message})" if self.message else "")


class Snapshot(NamedTuple):
    """A tracked array's layout, as integer expressions. Strides and offset are in bytes."""

    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr

    def __str__(self) -> str:
        shape, strides = (", ".join(map(text, part)) for part in self[:2])
        return f"shape ({shape}), strides ({strides}), offset {text(self.offset)}"


@dataclass(frozen=True)
class Event:
    """One call that changed an environment. Symbols in it are bare names, bound to none."""

    name: str
    arguments: Mapping[str, Any]
    site: Site = field(default=UNKNOWN_SITE, compare=False)

    def __str__(self) -> str:
        shown = (f"{key}={_shown(value)}" for key, value in self.arguments.items())
        return f"{self.name}({', '.join(shown)}) at {self.site}"


def _shown(value: Any) -> str:
    return text(value) if hasattr(value, "free_symbols") else repr(value)


class StateDifference(NamedTuple):
    """A side that lacks the subject has None."""

    subject: str
    ours: str | None
    theirs: str | None
