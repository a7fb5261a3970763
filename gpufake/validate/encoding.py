"""Cases as JSON. Decoding trusts nothing: it builds data, and only calls that generators make."""

from __future__ import annotations

from collections.abc import Collection, Container
from functools import cache, partial
from math import prod
from typing import Any

from gpufake.meta.dtypes import BY_NAME
from gpufake.validate.cases import FILLS, Array, Axis, Call, Case, Host, Number
from gpufake.validate.faking import DEVICE_COUNT
from gpufake.validate.operations import all_operations, target_of

MAX_HOST_ELEMENTS = 1 << 22
#: What cases call besides the operations themselves, to build their arguments.
_HELPER_TARGETS = frozenset({"()", "operator.getitem"})
_KERNEL_MAKERS = frozenset(
    {"cupy.ElementwiseKernel", "cupy.ReductionKernel", "cupy.RawKernel", ".get_function"}
)
_FUSED_FUNCTIONS = ("operator.itemgetter", "operator.methodcaller")
_FUSED_METHODS = ("sum", "prod", "astype", "__add__", "__mul__")


class CaseFormatError(ValueError):
    pass


def encode(node: Any) -> Any:
    """Lists stay lists. Everything else that JSON lacks is an object with one key."""
    match node:
        case Call():
            keywords = {name: encode(value) for name, value in node.kwargs}
            return {"call": [node.target, encode(list(node.args)), keywords]}
        case Array():
            axes = [list(axis) if axis[1:] != (1, 0) else axis.size for axis in node.axes]
            return {"array": [node.number, node.dtype, axes, node.order, node.fill, node.device]}
        case Host():
            return {"host": [node.dtype, node.shape, node.order]}
        case Number():
            return {"number": [node.dtype, node.value]}
        case slice():
            return {"slice": encode([node.start, node.stop, node.step])}
        case tuple():
            return {"tuple": encode(list(node))}
        case list():
            return list(map(encode, node))
        case complex():
            return {"complex": [node.real, node.imag]}
        case float() if node - node != 0:
            return {"float": str(node)}
    return {"ellipsis": None} if node is Ellipsis else node


def decode_case(operation: Any, call: Any) -> Case:
    return Case(operation, decode_call(operation, call, all_operations(), _allowed_targets()))


def decode_call(
    operation: Any,
    call: Any,
    operations: Container[str],
    allowed: Collection[str],
    max_elements: int = MAX_HOST_ELEMENTS,
) -> Call:
    """`allowed` holds the targets that it may call, and `max_elements` bounds device inputs."""
    if not isinstance(operation, str) or operation not in operations:
        raise CaseFormatError(
            f"{ascii(operation)[:60]} is not an operation that this version knows"
        )
    decoded = _decode(allowed, max_elements, call)
    if not isinstance(decoded, Call):
        raise CaseFormatError("a case is not a call")
    return decoded


@cache
def _allowed_targets() -> frozenset[str]:
    operations = all_operations().values()
    return _HELPER_TARGETS.union(*({target_of(each.name), *each.also_calls} for each in operations))


def _decode(allowed: Collection[str], max_elements: int, node: Any) -> Any:
    decode = partial(_decode, allowed, max_elements)
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return list(map(decode, node))
        case {"call": [str(target), list(args), dict(keywords)]}:
            if target not in allowed:
                raise CaseFormatError(f"a case calls {ascii(target)[:60]}, which is not allowed")
            given = {name: decode(value) for name, value in keywords.items()}
            return _checked_call(Call(target, *decode(args), **given))
        case {"array": [int(number), str(dtype), list(axes), list(order), fill, int(device)]}:
            array = _array(number, dtype, axes, order, fill, device)
            _checked_sizes(array.stored_shape, max_elements)
            _checked_sizes(array.shape, max_elements)
            return array
        case {"host": [str(dtype), list(shape), "C" | "F" as order]} if dtype in BY_NAME:
            return Host(dtype, _checked_sizes(shape), order)
        case {"number": [str(dtype), bool() | int() | float() as value]} if dtype in BY_NAME:
            return Number(dtype, value)
        case {"slice": [_, _, _] as bounds}:
            return slice(*decode(bounds))
        case {"tuple": list(items)}:
            return tuple(decode(items))
        case {"complex": [float(real), float(imaginary)]}:
            return complex(real, imaginary)
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"ellipsis": None}:
            return Ellipsis
    raise CaseFormatError(f"{ascii(node)[:60]} is not part of a case")


def _checked_call(call: Call) -> Call:
    """Some targets could do more than any generator asks of them."""
    match call.target, call.args:
        case "()", (Call(target=maker), *_) if maker in _KERNEL_MAKERS:
            return call
        case "()", (Call(target="cupy.fuse"), Call(target=maker)) if maker in _FUSED_FUNCTIONS:
            return call
        case "()", (Call(target="()", args=(Call(target="cupy.fuse"), _)), Array()):
            return call
        case "operator.methodcaller", _ if not call.args or call.args[0] not in _FUSED_METHODS:
            raise CaseFormatError("a case fuses an unlisted method, which is not allowed")
        case ".__setattr__", (Array(), "shape", _):
            return call
        case "()", _:
            raise CaseFormatError("a case calls what is not a kernel, which is not allowed")
        case ".__setattr__", _:
            raise CaseFormatError("a case sets more than an input's shape, which is not allowed")
        case "cupy.RawModule", _ if call.keyword("path") is not None:
            raise CaseFormatError("a case names a file, which is not allowed")
    return call


def _array(
    number: int, dtype: str, axes: list[Any], order: list[Any], fill: Any, device: int
) -> Array:
    array = Array(number, dtype, tuple(map(_axis, axes)), tuple(order), fill, device)
    is_ordered = all(type(axis) is int for axis in order) and sorted(order) == [*range(len(axes))]
    if not (
        is_ordered and dtype in BY_NAME and fill in (None, *FILLS) and 0 <= device < DEVICE_COUNT
    ):
        raise CaseFormatError(f"input {number} of a case is not a valid array")
    return array


def _axis(node: Any) -> Axis:
    match node:
        case int(size) if size >= 0:
            return Axis(size)
        case [int(size), int(step), int(skip)] if size >= 0 and skip >= 0:
            return Axis(size, step, skip)
    raise CaseFormatError(f"{ascii(node)[:60]} is not an axis")


def _checked_sizes(sizes: Any, most: int = MAX_HOST_ELEMENTS) -> tuple[int, ...]:
    is_valid = len(sizes) <= 32 and all(type(size) is int and size >= 0 for size in sizes)
    if not is_valid or prod(size or 1 for size in sizes) > most:
        raise CaseFormatError(f"a shape is invalid, or has over {most:,} elements")
    return tuple(sizes)
