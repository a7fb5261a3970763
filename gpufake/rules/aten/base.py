"""What an ATen rule is given, and what it answers.

A rule takes a `Call`, then every argument of the operator's schema but `out=`, in order, with the
defaults filled in. A device tensor is its TensorMeta, a CPU tensor is a `Host`, a list is a tuple,
a dtype is a DType, and a layout, a memory format or a device is its name, such as "channels_last".
Python numbers stay as they are, also where the schema has a tensor. A generator is None.

The rule of a functional operator serves its in-place and `out=` forms too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from gpufake.meta.dtypes import DType
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.plan import Engine, Work
from gpufake.rules.registry import register
from gpufake.symbolic.sizes import Shape, Size, sym_max

NAMESPACE = "aten::"
_Rule = TypeVar("_Rule", bound=Callable[..., Any])


class Call(NamedTuple):
    #: The name that the rule is registered under, as in "add.Tensor" or "relu".
    name: str
    #: "functional", "in-place" or "out".
    form: str
    #: `torch.get_default_dtype()`.
    default_float: DType
    capability: tuple[int, int]
    multiprocessors: int
    threads_per_multiprocessor: int
    #: `torch.use_deterministic_algorithms(True)`, without `warn_only`.
    is_deterministic: bool = False
    #: The same, with or without `warn_only`. Kernels then sort where they would use atomics.
    avoids_atomics: bool = False
    #: The installed PyTorch's, as in (2, 14).
    release: tuple[int, ...] = ()
    #: Whether this operator's float32 products may run on tensor cores.
    allows_tf32: bool = False


@dataclass(frozen=True)
class Host:
    """A CPU tensor. Only one with no axes reaches a rule."""

    meta: TensorMeta


Operand: TypeAlias = TensorMeta | Host | bool | int | float | complex


class Result(NamedTuple):
    #: One for each return: a TensorMeta, a list of them, None for an undefined tensor, or a number.
    outputs: tuple[Any, ...]
    flops: Size = 0
    #: The type of the arithmetic, which sets its speed.
    dtype: DType | None = None
    engine: Engine = Engine.KERNEL
    #: Bytes moved to and from memory; None means every operand's distinct bytes, once.
    traffic: Size | None = None
    #: The bytes of each temporary that the CUDA kernel takes, such as an input's contiguous copy.
    scratch: tuple[Size, ...] = ()
    #: Temporaries whose sizes are estimates.
    workspace: tuple[Size, ...] = ()
    #: Estimates of the workspaces that cuDNN takes, one after another.
    cudnn_workspaces: tuple[int, ...] = ()
    #: "cublas" or "cublaslt", each of which keeps a workspace from its first use.
    libraries: tuple[str, ...] = ()
    #: Overrides how the named arguments are used, with modes from rules/plan.py.
    modes: tuple[tuple[str, int], ...] = ()
    #: Whether a result may be cast to the type of `out=`, or of the tensor updated in place.
    casts_result: bool = False
    #: Whether the kernel writes only `outputs`' own layouts, so that any other `out=` gets a copy.
    needs_layout: bool = False
    #: A kernel's name and a type that it lacks, which CUDA finds only after checking the target.
    missing_kernel: tuple[str, DType] | None = None
    #: The family and problem sizes, for the cost model.
    work: Work | None = None


class Borrowed(NamedTuple):
    """An answer that takes all but these temporaries from PyTorch's meta kernel."""

    scratch: tuple[Size, ...]


def aten_rule(*names: str) -> Callable[[_Rule], _Rule]:
    """Register one rule for several operators. It may return DECLINE, to borrow PyTorch's."""

    def add(rule: _Rule) -> _Rule:
        for name in names:
            register(NAMESPACE + name)(rule)
        return rule

    return add


def steps(meta: TensorMeta) -> Shape:
    """Strides in elements, as PyTorch counts them."""
    return tuple(stride // meta.dtype.itemsize for stride in meta.strides)


def strided(shape: Shape, element_strides: Shape, dtype: DType) -> TensorMeta:
    return tensor_meta(tuple(shape), tuple(s * dtype.itemsize for s in element_strides), dtype)


def dense(shape: Shape, dtype: DType, order: tuple[int, ...] | None = None) -> TensorMeta:
    """A new tensor. `order` lists the axes from outermost to innermost; contiguous by default."""
    strides = [0] * len(shape)
    stride = dtype.itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride = stride * sym_max(shape[axis], 1)
    return tensor_meta(tuple(shape), tuple(strides), dtype)


def contiguous_copies(*operands: TensorMeta | None) -> tuple[Size, ...]:
    """The `scratch` of a kernel that calls `.contiguous()` on these."""
    return tuple(meta.nbytes for meta in operands if meta is not None and not meta.c_contiguous)


def wrap_axis(axis: int, ndim: int) -> int:
    """A tensor with no axes still accepts 0 and -1."""
    ndim = max(ndim, 1)
    if not -ndim <= axis < ndim:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-ndim}, {ndim - 1}], "
            f"but got {axis})"
        )
    return axis % ndim


_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def can_cast(source: DType, target: DType) -> bool:
    return _CATEGORIES[source.kind] <= _CATEGORIES[target.kind]


_SCALAR_TYPES = {
    "bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int",
    "int64": "Long", "float16": "Half", "float32": "Float", "float64": "Double",
    "bfloat16": "BFloat16", "complex32": "ComplexHalf", "complex64": "ComplexFloat",
    "complex128": "ComplexDouble", "uint16": "UInt16", "uint32": "UInt32", "uint64": "UInt64",
}  # fmt: skip


def scalar_type(dtype: DType) -> str:
    """The name that ATen's messages use."""
    return _SCALAR_TYPES.get(dtype.name, dtype.name.capitalize())


def no_kernel(kernel: str, dtype: DType) -> NotImplementedError:
    """What CUDA raises for a type that a kernel is not compiled for."""
    return NotImplementedError(f"\"{kernel}\" not implemented for '{scalar_type(dtype)}'")
