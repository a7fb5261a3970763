"""Kernels that declare their parameters, as ElementwiseKernel and ReductionKernel do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpufake.meta.dtypes import DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.cupy.compiling import check_kernel
from gpufake.rules.cupy.layout import empty, new_meta
from gpufake.rules.cupy.pointwise import Operand, check_out_shape, common_shape
from gpufake.rules.cupy.records import checked_alignment
from gpufake.rules.plan import PARTIAL, READ, UNKNOWN_WORK, UPDATE, WRITE, Plan
from gpufake.rules.registry import register
from gpufake.symbolic.sizes import Shape, Size, guard_or_false


@dataclass(frozen=True)
class Parameter:
    name: str
    #: A fixed type, or the letter that stands for one which the arguments decide.
    type: DType | str
    #: Indexed by the kernel's own code, so it takes no part in broadcasting.
    raw: bool = False
    #: An input that the kernel may write, or an output that it also reads.
    mutable: bool = False

    # CuPy's names for these, which `cupyx.scipy.ndimage.generic_filter` reads.

    @property
    def dtype(self) -> object:
        return None if isinstance(self.type, str) else self.type.numpy

    @property
    def ctype(self) -> str:
        return str(self.type)

    @property
    def is_const(self) -> bool:
        return not self.mutable

    def mode(self, *, is_output: bool) -> int:
        mode = UPDATE if self.mutable else WRITE if is_output else READ
        return mode | PARTIAL if self.raw else mode


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    #: Its code has a loop, so the work for each element is not known.
    has_loop: bool = False


class Binding(NamedTuple):
    """The `detail` of such a kernel's plan: the type of each parameter."""

    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]


def bind_types(signature: Signature, inputs: Sequence[Operand], outs: Sequence[Operand]) -> Binding:
    """Arrays must match their parameters exactly. Scalar inputs are simply converted."""
    letters: dict[str, DType] = {}
    pairs = [
        *zip(signature.outputs, outs, strict=False),
        *zip(signature.inputs, inputs, strict=True),
    ]
    for position, (parameter, operand) in enumerate(pairs):
        if operand.dtype.kind == "V":
            checked_alignment(operand.dtype.numpy)
        if isinstance(operand, TensorMeta) or position < len(outs) or operand.decides_type:
            wanted = parameter.type
            if isinstance(wanted, str):
                wanted = letters.setdefault(wanted, operand.dtype)
            if operand.dtype is not wanted:
                raise TypeError(f"Type is mismatched. {parameter.name} {operand.dtype} {wanted}")

    def resolve(parameters: tuple[Parameter, ...]) -> tuple[DType, ...]:
        # A letter that no array decides is a KeyError in CuPy too.
        return tuple(letters[p.type] if isinstance(p.type, str) else p.type for p in parameters)

    return Binding(resolve(signature.inputs), resolve(signature.outputs))


def looped_arrays(parameters: Sequence[Parameter], operands: Sequence[Operand]) -> list[TensorMeta]:
    """The arrays that the kernel's loop walks over."""
    pairs = zip(parameters, operands, strict=False)
    return [item for parameter, item in pairs if isinstance(item, TensorMeta) and not parameter.raw]


def bind_outputs(
    signature: Signature,
    outs: Sequence[Operand],
    types: Sequence[DType],
    shape: Shape,
    *,
    has_size: bool = False,
) -> tuple[TensorMeta, ...]:
    """Check the given outputs against the shape, or lay out new ones."""
    if outs:
        if not all(isinstance(out, TensorMeta) for out in outs):
            raise TypeError("Output arguments type must be cupy.ndarray")
        for out in looped_arrays(signature.outputs, outs):
            check_out_shape(out, shape)
        return ()
    if not has_size and any(parameter.raw for parameter in signature.outputs):
        raise ValueError("Output array size is Undecided")
    return tuple(new_meta(shape, dtype) for dtype in types)


def given_tensors(
    signature: Signature, operands: Sequence[Operand]
) -> tuple[tuple[TensorMeta, ...], tuple[int, ...]]:
    """The arrays among a call's inputs and outputs, and how each is used."""
    modes = [parameter.mode(is_output=False) for parameter in signature.inputs]
    modes += [parameter.mode(is_output=True) for parameter in signature.outputs]
    uses = [
        (o, mode) for o, mode in zip(operands, modes, strict=False) if isinstance(o, TensorMeta)
    ]
    return tuple(meta for meta, _ in uses), tuple(mode for _, mode in uses)


@register("cupy.elementwise")
def elementwise(signature: Signature, size: Size | None, *operands: Operand) -> Plan:
    """The operands are the inputs, then either all of the outputs or none."""
    inputs, outs = operands[: len(signature.inputs)], operands[len(signature.inputs) :]
    looped = looped_arrays(signature.inputs + signature.outputs, operands)
    if size is None and not looped:
        raise ValueError("Loop size is undecided.")
    if size is not None and looped:
        raise ValueError("Specified 'size' can be used only if all of the ndarray are 'raw'.")
    shape = common_shape(looped)
    binding = bind_types(signature, inputs, outs)
    if size is not None:
        shape = empty(binding.outputs[0], "C", size).shape if binding.outputs else (size,)
    outputs = bind_outputs(signature, outs, binding.outputs, shape, has_size=size is not None)
    given, modes = given_tensors(signature, operands)
    is_empty = any(guard_or_false(length == 0) for length in shape)
    if not is_empty:
        check_kernel(signature.name, *binding)
    work = UNKNOWN_WORK if signature.has_loop else None
    return Plan(signature.name, given, outputs, modes, work=work, is_empty=is_empty, detail=binding)
