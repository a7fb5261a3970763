"""`Graph`: the GPU work of one call. It is plain data, and holds no array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpufake.report.model import Report
from gpufake.tracing.graph import checking, files, printing
from gpufake.tracing.graph.nodes import Captures, Node, Value


@dataclass(eq=False, repr=False)
class Graph:
    """The GPU work of one call, or of one segment of it, in the order that it was given."""

    name: str
    inputs: tuple[Value, ...] = ()
    nodes: tuple[Node, ...] = ()
    outputs: tuple[Value, ...] = ()
    #: Each symbol's value in the call that was traced.
    symbols: dict[str, Any] = field(default_factory=dict)
    #: The caller's stream. It is also among the inputs, if the function reaches it.
    current: Value = field(default_factory=lambda: Value("current", "stream", "legacy"))
    #: Stands for `check`'s own way of running the nodes, where they are not calls of CuPy.
    checker: Callable[..., Report] | None = None
    #: What `check` needs and no file holds. It is None in a graph that was read from one.
    origin: Any = None
    #: None unless it runs on real CuPy.
    captures: Captures | None = None

    def __repr__(self) -> str:
        return f"<graph of {self.name}: {len(self.inputs)} inputs, {len(self.nodes)} nodes>"

    def __str__(self) -> str:
        return printing.to_text(self)

    def to_dot(self) -> str:
        """For Graphviz. Each stream is a cluster, and a dashed edge joins a record to its waits."""
        return printing.to_dot(self)

    def to_json(self) -> str:
        return files.to_json(self)

    @staticmethod
    def from_json(text: str | bytes) -> Graph:
        """A graph to read, print and export. It cannot be run, since a file must run no code."""
        return Graph(**files.from_json(text))

    def check(self, gpu: Any = None, /, **sizes: float) -> Report:
        """Races and peak memory, from a run on a new machine. Sizes default to the traced ones."""
        return checking.check(self, gpu, sizes)
