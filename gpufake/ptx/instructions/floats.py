"""Floating-point arithmetic. Types narrower than 32 bits are computed in doubles, then rounded."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from gpufake.ptx.declarations import bits_of
from gpufake.ptx.emitter import Emitter
from gpufake.ptx.instructions.integers import put_comparison, truth_as
from gpufake.ptx.instructions.table import translates
from gpufake.ptx.ir import Value
from gpufake.ptx.runtime.small_floats import AWAY, DOWN, NEAREST, TO_ZERO, UP
from gpufake.ptx.statements import Instruction, Operand

#: Bits of exponent and of fraction.
SMALL = {"f16": (5, 10), "bf16": (8, 7), "e4m3": (4, 3), "e5m2": (5, 2), "tf32": (8, 10)}
#: LLVM numbers the first four in the same way.
ROUNDINGS = {"rz": TO_ZERO, "rn": NEAREST, "rp": UP, "rm": DOWN, "rna": AWAY}
_SMALLEST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126, "f32": 2.0**-126, "f64": 2.0**-1022}
_RELATIONS = {name: f"o{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_RELATIONS |= {f"{name}u": f"u{name}" for name in _RELATIONS} | {"num": "ord", "nan": "uno"}
_LIBRARY = {"ex2": "exp2", "lg2": "log2", "sin": "sin", "cos": "cos", "tanh": "tanh"}


def element_of(type_name: str) -> str:
    return type_name.removesuffix("x2")


def unpacked(e: Emitter, bits: Value, type_name: str) -> list[Value]:
    element, count = element_of(type_name), 1 + type_name.endswith("x2")
    width = bits.bits // count
    parts = [(bits >> index * width if index else bits).resized(width) for index in range(count)]
    if element in SMALL:
        parts = [e.runtime("widen", each.unsigned, *SMALL[element]) for each in parts]
    return [each.as_float() for each in parts]


def repacked(
    e: Emitter,
    values: Sequence[Value],
    type_name: str,
    rounding: int = NEAREST,
    saturates: bool = False,
) -> Value:
    element, parts = element_of(type_name), [each.as_bits() for each in values]
    if element in SMALL:
        doubles = [each.cast("fpext", "double").as_bits() for each in values]
        width = 1 + sum(SMALL[element])
        parts = [
            e.runtime("narrow", each, *SMALL[element], rounding, saturates).resized(width)
            for each in doubles
        ]
    whole = e.joined(parts, bits_of(type_name))
    return whole << 13 if element == "tf32" else whole


def flushed(value: Value, type_name: str) -> Value:
    is_tiny = value.intrinsic("fabs").compare("olt", _SMALLEST_NORMAL[element_of(type_name)])
    return is_tiny.select(value.like(0).intrinsic("copysign", value), value)


def lanes(e: Emitter, i: Instruction, operand: Operand) -> list[Value]:
    values = unpacked(e, e.get(operand, i.types[-1]), i.types[-1])
    flushes = "ftz" in i and (i.name != "cvt" or i.types[-1] == "f32")
    return [flushed(each, i.types[-1]) for each in values] if flushes else values


def finished(i: Instruction, value: Value) -> Value:
    if "ftz" in i and (i.name != "cvt" or i.type == "f32"):
        value = flushed(value, i.type)
    if "sat" in i:
        value = value.compare("ogt", 0).select(value.compare("olt", 1).select(value, 1), 0)
    if "relu" in i:
        value = value.compare("ugt", 0).select(value, 0)
    return value


def rounded(e: Emitter, rounding: int, operation: Callable[..., Value], *values: Value) -> Value:
    """The CPU's own result in another rounding mode."""
    if rounding == NEAREST:
        return operation(*values)

    def pinned(value: Value) -> Value:
        # LLVM assumes the usual mode, and would move or fold the operation.
        slot = e.ir.variable(value.type)
        slot.store(value, volatile=True)
        return slot.load(value.type, volatile=True).with_sign(value.is_signed)

    e.ir.call("void", "llvm.set.rounding", e.ir.constant(rounding, 32))
    result = pinned(operation(*map(pinned, values)))
    e.ir.call("void", "llvm.set.rounding", e.ir.constant(NEAREST, 32))
    return result


def rounding_of(i: Instruction) -> int:
    return ROUNDINGS[i.choice(*ROUNDINGS) or "rn"]


def _lanewise(e: Emitter, i: Instruction, operation: Callable[..., Value]) -> None:
    operands = zip(*(lanes(e, i, each) for each in i.operands[1:]), strict=True)
    results = [finished(i, rounded(e, rounding_of(i), operation, *each)) for each in operands]
    e.put(i.operands[0], repacked(e, results, i.type))


def _reciprocal(value: Value) -> Value:
    return value.like(1).binary("fdiv", value)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a.binary("fdiv", b),
    "fma": lambda a, b, c: a.intrinsic("fma", b, c),
    "mad": lambda a, b, c: a.intrinsic("fma", b, c),
    "neg": lambda a: -a,
    "abs": lambda a: a.intrinsic("fabs"),
    "copysign": lambda a, b: b.intrinsic("copysign", a),
    "sqrt": lambda a: a.intrinsic("sqrt"),
    "rcp": _reciprocal,
}


@translates(" ".join(_OPERATIONS), "rn rz rm rp ftz sat relu approx full", floats=True)
def _arithmetic(e: Emitter, i: Instruction) -> None:
    if len(i.types) != 1:
        raise i.lacking()
    _lanewise(e, i, _OPERATIONS[i.name])


@translates(" ".join([*_LIBRARY, "rsqrt"]), "approx ftz", floats=True)
def _approximate(e: Emitter, i: Instruction) -> None:
    def compute(value: Value) -> Value:
        double = value.cast("fpext", "double")
        if i.name == "rsqrt":
            return _reciprocal(double.intrinsic("sqrt")).cast("fptrunc", value.type)
        return e.ir.call("double", _LIBRARY[i.name], double).cast("fptrunc", value.type)

    _lanewise(e, i, compute)


def extreme(name: str, a: Value, b: Value, keeps_nan: bool = False) -> Value:
    """The lesser or greater, where -0 is less than 0 and a number beats a NaN."""
    tie = a.as_bits().binary("or" if name == "min" else "and", b.as_bits()).as_float()
    takes_a = a.compare("olt" if name == "min" else "ogt", b)
    takes_a |= a.compare("uno", a) if keeps_nan else b.compare("uno", b)
    return a.compare("oeq", b).select(tie, takes_a.select(a, b))


@translates("min max", "ftz NaN", floats=True)
def _extreme(e: Emitter, i: Instruction) -> None:
    def compute(result: Value, *others: Value) -> Value:
        for other in others:
            result = extreme(i.name, result, other, "NaN" in i)
        return result

    _lanewise(e, i, compute)


@translates("setp set", " ".join([*_RELATIONS, "ftz and or xor"]), floats=True)
def _compare(e: Emitter, i: Instruction) -> None:
    pairs = zip(lanes(e, i, i.operands[1]), lanes(e, i, i.operands[2]), strict=True)
    truths = [a.compare(_RELATIONS[i.choice(*_RELATIONS)], b) for a, b in pairs]
    if i.name == "setp":
        put_comparison(e, i, e.joined(truths, len(truths)))
    else:
        e.put(i.operands[0], truth_as(e, i, truths))


@translates("testp", "finite infinite number notanumber normal subnormal", floats=True)
def _classify(e: Emitter, i: Instruction) -> None:
    size = lanes(e, i, i.operands[1])[0].intrinsic("fabs")
    infinity = e.ir.constant(0x7FF << 52).as_float().cast("fptrunc", size.type)
    is_finite = size.compare("olt", infinity)
    is_subnormal = size.compare("olt", _SMALLEST_NORMAL[i.type]) & size.compare("one", 0)
    truths = {
        "finite": is_finite,
        "infinite": size.compare("oeq", infinity),
        "number": size.compare("ord", size),
        "notanumber": size.compare("uno", size),
        "normal": is_finite & ~is_subnormal,
        "subnormal": is_subnormal,
    }
    e.put(i.operands[0], truths[i.modifiers[0]])


def flops_of(i: Instruction) -> tuple[int, int]:
    """The width of its floating-point operations, and how many it does."""
    counted = {*_OPERATIONS, *_LIBRARY, "rsqrt", "min", "max"} - {"neg", "abs", "copysign"}
    if i.name not in counted or not i.types or element_of(i.type) not in _SMALLEST_NORMAL:
        return 0, 0
    return bits_of(element_of(i.type)), math.prod(
        2 for twice in (i.name in ("fma", "mad"), "x2" in i.type) if twice
    )
