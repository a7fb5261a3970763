"""The PyTorch cases: those of our generators, and references to OpInfo's samples."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from gpufake.validate.cases import Array, Call, Case, Host
from gpufake.validate.drawing import Draw
from gpufake.validate.encoding import CaseFormatError, decode_call
from gpufake.validate.operations import Operation

HOST = "torch-host"
ORACLES = ("torch-cpu", "torch-cuda", HOST)
#: How the reason starts when a case is skipped for what torch-host cannot tell.
NO_TRUTH = "the null runtime"
#: Values decide how many kernels they launch, which on the null runtime may be without end.
STEERED_BY_VALUES = frozenset({"matrix_exp", "torch.linalg.matrix_exp", "tensor_split"})
#: For an input of torch-host's cases, which takes no memory on either side.
MAX_LARGE_ELEMENTS = 1 << 34
FORWARD, BACKWARD, ERRORS, OTHER_DTYPES = OPINFO_FAMILIES = (
    "opinfo",
    "opinfo-backward",
    "opinfo-errors",
    "opinfo-dtypes",
)

FLOATS = ("float32", "float32", "float64", "float16", "bfloat16")
INTS = ("uint8", "int8", "int16", "int32", "int64")
REALS = ("bool", *INTS, *FLOATS)
DTYPES = (*REALS, "complex64", "complex128")

#: Stands for the device that a case runs on.
DEVICE = Call("device")
#: A tensor with no axes, whose value gpufake does not compute.
UNKNOWN_NUMBER = Call("torch.rand", (), device=DEVICE)
_HELPER_TARGETS = frozenset({"device", "constant", "backward"})


def constant(name: str) -> Call:
    """A dtype or a memory format, such as `torch.float16`."""
    return Call("constant", name)


def with_backward(call: Call) -> Call:
    """The call, then the gradients of its results with respect to its floating inputs."""
    return Call("backward", call)


def deterministically(call: Call) -> Call:
    """The call under `torch.use_deterministic_algorithms(True)`."""
    return Call("deterministic", call)


def unwrapped(call: Call) -> tuple[Call, set[str]]:
    """The forward call, and which of "backward" and "deterministic" it is wrapped in."""
    wrappers = set()
    while call.target in ("backward", "deterministic") and [*map(type, call.args)] == [Call]:
        wrappers.add(call.target)
        call = call.args[0]
    return call, wrappers


class TorchDraw(Draw):
    """PyTorch has no negative strides, few unsigned types and no NumPy operands."""

    def dtype(self, among: Sequence[str] | None = None) -> str:
        return self.choice(among or DTYPES)

    def array(self, *args: Any, **kwargs: Any) -> Array:
        array = super().array(*args, **kwargs)
        return replace(array, axes=tuple(axis._replace(step=abs(axis.step)) for axis in array.axes))

    def indices(self, shape: Sequence[int]) -> Array:
        """Zeros, since an index out of range would spoil a real GPU's context."""
        return self.zeros(shape, "float32" if self.invalid() else "int64")

    def zeros(self, shape: Sequence[int], dtype: str) -> Array:
        return replace(self.array(shape, dtype), fill="zero")

    def partner(self, shape: Sequence[int], dtype: str) -> Array:
        """Nearly always of this shape and type."""
        return self.array(self.nearly(shape), None if self.invalid() else dtype)

    def scalar(self) -> Any:
        return self.one_of(True, 1, 2, 3, -1, 200, 70000, 0.5, 2.0, -1.5, 1j)

    def operand(self, shape: Sequence[int], dtype: str | None = None) -> Any:
        if self.chance(0.2):
            return self.scalar() if self.chance(0.7) else Host(self.dtype(), ())
        return self.array(self.broadcastable(shape), dtype if self.chance(0.6) else None)

    def sizes(self, count: int, least: int = 1, most: int = 6) -> tuple[int, ...]:
        return tuple(self.randint(least, most) for _ in range(count))

    def sometimes_backward(self, call: Call) -> Call:
        return with_backward(call) if self.chance(0.5) else call


Generator: TypeAlias = Callable[[TorchDraw, str], Call]
_operations: dict[str, Operation] = {}
#: The family whose cases are large as they are drawn, and so are only for torch-host.
WORKLOADS = "workloads"


def cases_for(
    names: str, *, family: str, prefix: str = "torch.", weight: int = 1, also_calls: str = ""
) -> Callable[[Generator], Generator]:
    """Decorate the generator of operations, whose names are separated by spaces.

    With the prefix "Tensor." they are methods of the first argument.
    """

    def add(generate: Generator) -> Generator:
        def redrawn(draw: Draw, name: str) -> Call:
            return generate(TorchDraw(str(draw.random())), name.removeprefix(f"{WORKLOADS}."))

        for name in (prefix + each for each in names.split()):
            key = f"{WORKLOADS}.{name}" if family == WORKLOADS else name
            if key in _operations:
                raise ValueError(f"{name} already has a case generator")
            targets = (name, *also_calls.split())
            _operations[key] = Operation(key, family, redrawn, weight, also_calls=targets)
        return generate

    return add


@cache
def generated_operations() -> dict[str, Operation]:
    package = importlib.import_module(f"{__package__}.generators")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return dict(sorted(_operations.items()))


class Sample(NamedTuple):
    """Names one of OpInfo's samples, which each process makes anew from the seed."""

    family: str
    operator: str
    dtype: str
    seed: int
    number: int

    def case(self) -> Case:
        return Case(f"{self.family}.{self.operator}", Call("sample", *self[2:]))


def sample_of(case: Case) -> Sample | None:
    family, _, operator = case.operation.partition(".")
    return Sample(family, operator, *case.call.args) if case.call.target == "sample" else None


def family_of(operation: str) -> str:
    family = operation.partition(".")[0]
    return family if family in OPINFO_FAMILIES else generated_operations()[operation].family


def decode_case(operation: Any, call: Any) -> Case:
    """Trusts nothing. An OpInfo's name is only ever looked up in PyTorch's table."""
    if isinstance(operation, str) and operation.partition(".")[0] in OPINFO_FAMILIES:
        match call:
            case {"call": ["sample", [str(dtype), int(seed), int(number)], {}]} if (
                dtype in DTYPES and number >= 0
            ):
                return Case(operation, Call("sample", dtype, seed, number))
        raise CaseFormatError("a case does not name a sample of OpInfo's")
    return Case(operation, decode_call(operation, call, generated_operations(), _allowed_targets()))


def decode_large_case(operation: Any, call: Any) -> Case:
    """One of torch-host's, which spells out the arguments of an OpInfo's call."""
    is_opinfo = isinstance(operation, str) and operation.partition(".")[0] in OPINFO_FAMILIES
    known: Container[str] = [operation] if is_opinfo else generated_operations()
    allowed = _allowed_targets() | {"opinfo", "deterministic"}
    return Case(operation, decode_call(operation, call, known, allowed, MAX_LARGE_ELEMENTS))


@cache
def _allowed_targets() -> frozenset[str]:
    return _HELPER_TARGETS.union(*(each.also_calls for each in generated_operations().values()))
