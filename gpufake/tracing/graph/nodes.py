"""The parts of a graph. They are plain data, and hold no array."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gpufake.sites import UNKNOWN_SITE, Site

if TYPE_CHECKING:
    from gpufake.machine.profiles import GpuProfile
    from gpufake.tracing.graph.model import Graph

#: What a node may be. A `read` ends its graph, and gives the host something from the device.
NODE_KINDS = ("operation", "record", "wait", "synchronize", "context", "create", "read")
VALUE_KINDS = ("array", "stream", "event", "host", "object")


@dataclass(frozen=True)
class Formula:
    """A number that depends on symbols. One that was read from a file has only its text."""

    text: str
    evaluate: Callable[[Mapping[str, Any]], Any] | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Named:
    """One of CuPy's own objects, such as `cupy.add`. Each library has its own under that name."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Value:
    """An input, or something that a node made. Strides and the offset are in bytes."""

    name: str
    kind: str = "array"
    #: An array's dtype, a stream's kind, or any other object's class.
    type: str = ""
    shape: tuple[int | Formula, ...] = ()
    strides: tuple[int | Formula, ...] = ()
    device: int = 0
    #: Arrays with the same number share an allocation, of `storage_bytes`.
    storage: int | None = None
    storage_bytes: int | Formula = 0
    offset: int | Formula = 0
    #: How the function reaches an input, as in `cfg.layers[0].weight`.
    source: str = ""

    def __repr__(self) -> str:
        return f"%{self.name}"


@dataclass(eq=False)
class Node:
    """One call. Arguments are values, formulas, names and constants, in any plain containers."""

    kind: str
    #: As in `cupy.matmul` or `cupy.ndarray.__getitem__`. A method's object is its first argument.
    target: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    #: What the call made.
    outputs: tuple[Value, ...] = ()
    #: Where each output is within the call's result: the indices that lead to it.
    paths: tuple[tuple[int, ...], ...] = ()
    #: `current` for the caller's stream, `null`, `ptds`, or the name of a stream's value.
    stream: str = "current"
    device: int = 0
    site: Site = UNKNOWN_SITE
    #: The kernels and copies that it gives the device, each as its engine and its name.
    launches: tuple[tuple[str, str], ...] = ()
    #: The values that the function let go of between this call and the next.
    drops: tuple[Value, ...] = ()
    #: Whether the host waits for the device within the call.
    blocks: bool = False


@dataclass
class Origin:
    """The machine that a graph was traced for, and what else of the trace `check` needs."""

    profile: GpuProfile
    gpus: int = 1
    device: int = 0
    env: Any = None
    #: The shadows of the inputs that are kernels, generators, host arrays and the like.
    objects: dict[Value, Any] = field(default_factory=dict)
    #: Structured dtypes, by the text that values give for them.
    records: dict[str, Any] = field(default_factory=dict)
    #: The segments before it.
    earlier: list[Graph] = field(default_factory=list)


@dataclass
class Captures:
    """How a graph has fared as a CUDA graph."""

    #: Why its calls go step by step for good, if they do.
    obstacle: str | None = None
    #: How many calls were one launch of a CUDA graph.
    launches: int = 0
