"""The symbols of one trace, and the test of whether other values for them are allowed."""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Callable
from typing import Any

from gpufake.session import Machine
from gpufake.tracing.errors import TraceError
from gpufake.tracing.library import Sizes
from gpufake.tracing.marks import Mark


class Symbols:
    """It makes no environment, and so loads no sympy, until a symbol is asked for."""

    def __init__(self, machine: Machine, values: Sizes) -> None:
        self._machine = machine
        self.values = values
        self.sources: dict[str, str] = {}
        self.env: Any = None
        self.has_scalars = False

    def _name(self, source: str, value: Any) -> str:
        from gpufake.symbolic.printing import FUNCTIONS, RESERVED_NAMES
        from gpufake.tracing.numbers import CLASSES

        if self.env is None:
            self.env = self._machine.shape_env
            self.env._classes = CLASSES
        stem = re.sub("[^A-Za-z0-9]+", "_", source.replace(".shape[", "[")).strip("_")[-40:]
        stem = stem if stem[:1].isalpha() and not keyword.iskeyword(stem) else f"s{stem}"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        taken = RESERVED_NAMES.union(FUNCTIONS)
        name = next(n for n in names if n not in self.values and n not in taken)
        self.values[name], self.sources[name] = value, source
        return name

    def size(self, source: str, size: int, mark: Mark) -> tuple[str, Any]:
        name = self._name(source, size)
        low, high = mark.min, mark.max
        if not (low or 0) <= size <= (size if high is None else high):
            raise TraceError(f"{source} is {size}, but was marked with min={low}, max={high}")
        if low is None and mark.strict and size < 2:
            low = 0
        return name, self.env.dim(name, low, high, None if mark.kind == "unbacked" else size)

    def scalar(self, source: str, value: float) -> tuple[str, Any]:
        name = self._name(source, value)
        self.has_scalars = True
        return name, self.env._wrap(self.env._declare_scalar(name, value))

    def last_guard_on(self, source: str) -> str:
        """Its line."""
        from gpufake.symbolic.nodes import names_in

        guards = reversed(self.env.guards)
        on_it = (g for g in guards if source in map(self.sources.get, names_in(g.condition)))
        return next((str(guard.site) for guard in on_it), "its range")

    def guards(self) -> list[str]:
        return [] if self.env is None else [str(guard) for guard in self.env.guards]


class SymbolGuards:
    def __init__(self, symbols: Symbols) -> None:
        self._env, self._sources = symbols.env, symbols.sources
        self.hold: Callable[..., bool] = symbols.env.compile_guards()

    def failure(self, sizes: Sizes) -> str:
        from gpufake.symbolic.evaluation import failed_guard
        from gpufake.symbolic.nodes import names_in

        guard = failed_guard(self._env, sizes)
        if guard is None:
            return "a guard on its symbols failed"
        found = [
            f"{name} = {sizes[name]}" + (f" ({source})" if source != name else "")
            for name, source in self._sources.items()
            if name in names_in(guard.condition)
        ]
        origin = " (0 and 1 specialise)" if str(guard).endswith(" >= 2") else ""
        origin = origin if guard.kind == "range" else f" (from {guard.site})"
        return f"expected that {guard}{origin}, but found {', '.join(found)}"
