"""What a rule says about one piece of GPU work."""

from __future__ import annotations

import itertools
from enum import Enum
from typing import Any, Final, NamedTuple

from gpufake.meta.dtypes import DType
from gpufake.meta.layout import TensorMeta
from gpufake.symbolic.sizes import Size

# How an operand is used. These are plain ints because enum flags are slow to combine and test.
READ: Final = 1
WRITE: Final = 2
UPDATE: Final = READ | WRITE
#: Only some of the view's elements, chosen by data: a gather or a scatter.
PARTIAL: Final = 4
#: Through a bare pointer in the user's own kernel: all that is known is that it may happen.
UNCERTAIN: Final = 8
#: With WRITE: on this rank it puts back the values that are there, as a broadcast's source does.
UNCHANGED: Final = 16

_ids = itertools.count(1)
_MAX_VARIANTS: Final = 64


class Engine(Enum):
    """The hardware that does the work."""

    KERNEL = "kernel"
    MATMUL = "matmul"
    MEMSET = "memset"
    UPLOAD = "upload"
    DOWNLOAD = "download"
    DEVICE_COPY = "device copy"
    PEER_COPY = "peer copy"


class Work(NamedTuple):
    """The problem that a launch solves, for the cost model."""

    #: A key of `MODELS` in analysis/cost/families.py.
    family: str
    #: What they mean is up to the family's model.
    sizes: tuple[Size, ...] = ()


class Effort(NamedTuple):
    """What an algorithm that both dialects use takes: three of the fields of a plan."""

    flops: Size
    traffic: Size
    work: Work


#: A copy to or from host memory that is not pinned, which passes through a buffer that is.
PAGEABLE_COPY: Final = Work("pageable copy")
#: A kernel whose arithmetic is not known.
UNKNOWN_WORK: Final = Work("unknown")
REDUCTION: Final = Work("reduction")


class Plan:
    """One launch. Plans are memoised and shared, so nobody changes one.

    The operands are the `given` tensors, each with its mode, and then the `outputs`, which the
    dispatcher allocates and the launch writes whole.
    """

    __slots__ = (
        "_variants",
        "detail",
        "dtype",
        "engine",
        "flops",
        "given",
        "gives_truth",
        "id",
        "is_empty",
        "largest_bytes",
        "modes",
        "name",
        "outputs",
        "repeated",
        "scratch",
        "traffic",
        "work",
        "workspace",
        "workspace_is_exact",
        "workspace_needs",
        "written",
    )

    def __init__(
        self,
        name: str,
        given: tuple[TensorMeta, ...],
        outputs: tuple[TensorMeta, ...] = (),
        modes: tuple[int, ...] | None = None,
        *,
        flops: Size = 0,
        traffic: Size | None = None,
        dtype: DType | None = None,
        engine: Engine = Engine.KERNEL,
        work: Work | None = None,
        scratch: tuple[Size, ...] = (),
        workspace: tuple[Size, ...] = (),
        workspace_is_exact: bool = False,
        workspace_needs: tuple[int, int] | None = None,
        is_empty: bool = False,
        detail: Any = None,
        repeated: tuple[int, ...] = (),
    ) -> None:
        self.id = next(_ids)
        self.name = name
        self.given = given
        self.outputs = outputs
        #: Of the operands whose sizes are plain numbers.
        self.largest_bytes = 0
        for meta in given + outputs:
            if type(nbytes := meta.nbytes) is int and nbytes > self.largest_bytes:
                self.largest_bytes = nbytes
        self.gives_truth = len(outputs) == 1 and outputs[0].dtype.kind == "b"
        #: READ for every given tensor, unless stated.
        self.modes = modes or (READ,) * len(given)
        self.written = tuple(i for i, mode in enumerate(modes) if mode & WRITE) if modes else ()
        self.flops = flops
        #: Bytes moved to and from memory; None means every operand's distinct bytes, once.
        self.traffic = traffic
        #: The type of the arithmetic, which sets its speed.
        self.dtype = dtype
        self.engine = engine
        #: None for a copy, or a kernel that passes over its operands once.
        self.work = work
        #: Temporary blocks that the library is known to take after the outputs, in order.
        self.scratch = scratch
        #: Temporary blocks that a compiled library takes. The null device has none.
        self.workspace = workspace
        #: Their sizes match a GPU's. Otherwise the report says that they are estimates.
        self.workspace_is_exact = workspace_is_exact
        #: The one compute capability on which an exact workspace is exact, if it matters.
        self.workspace_needs = workspace_needs
        #: There is nothing to compute: outputs are allocated, but nothing is launched.
        self.is_empty = is_empty
        #: Whatever else the front end needs from the rule.
        self.detail = detail
        #: The positions of given tensors that are the very elements that an earlier one reads.
        self.repeated = repeated
        self._variants: dict[tuple[int, ...], Plan] | None = None

    def with_repeats(self, firsts: tuple[int, ...]) -> Plan:
        """The plan to log when some of the given tensors are one view, as in `x * x`.

        A rule sees only layouts, so it cannot tell. For each given tensor, `firsts` has the
        position of the first that is the same view of the same storage.
        """
        if self._variants is None:
            self._variants = {}
        variant = self._variants.get(firsts)
        if variant is None:
            readers: dict[int, int] = {}
            repeated = tuple(
                position
                for position, (first, mode) in enumerate(zip(firsts, self.modes, strict=False))
                if mode in (READ, UPDATE) and readers.setdefault(first, position) != position
            )
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants.clear()
            variant = self._variants[firsts] = object.__new__(Plan)
            for name in Plan.__slots__:  # `copy.copy` would take as long as the rule did.
                setattr(variant, name, getattr(self, name))
            variant.id, variant.repeated, variant._variants = next(_ids), repeated, None
        return variant

    def __repr__(self) -> str:
        return f"Plan({self.name!r}, given={self.given}, outputs={self.outputs})"
