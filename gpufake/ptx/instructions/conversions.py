"""`cvt`, between any two types and in each rounding mode."""

from __future__ import annotations

from gpufake.ptx.declarations import bits_of
from gpufake.ptx.emitter import Emitter
from gpufake.ptx.instructions.floats import (
    SMALL,
    element_of,
    finished,
    lanes,
    repacked,
    rounded,
    rounding_of,
)
from gpufake.ptx.instructions.integers import clamped
from gpufake.ptx.instructions.table import is_float, translates
from gpufake.ptx.ir import Value
from gpufake.ptx.statements import Instruction

_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


@translates("cvt", "rn rz rm rp rna rni rzi rmi rpi ftz sat satfinite relu")
def _convert(e: Emitter, i: Instruction) -> None:
    target, source = i.types
    result, *operands = i.operands
    if any(each[0] == "e" and element_of(each) not in SMALL for each in i.types):
        raise i.lacking()
    if not is_float(source):
        value = e.get(operands[0], source)
        if is_float(target):
            e.put(result, _to_float(e, i, [value]))
        elif "sat" in i:
            e.put(result, clamped(value, bits_of(target), target[0] == "s"))
        else:
            value = value.resized(bits_of(target)).with_sign(target[0] == "s")
            e.put(result, value, origin=e.origin(operands[0]) if value.bits >= 32 else None)
        return
    # Of two operands, the first becomes the upper half.
    values = [each for operand in reversed(operands) for each in lanes(e, i, operand)]
    if whole := i.choice(*_TO_WHOLE):
        values = [each.intrinsic(_TO_WHOLE[whole]) for each in values]
    e.put(result, _to_float(e, i, values) if is_float(target) else _to_integer(e, i, values[0]))


def _to_integer(e: Emitter, i: Instruction, value: Value) -> Value:
    bits, sign = bits_of(i.type), i.type[0]
    result = e.ir.call(f"i{bits}", f"llvm.fpto{sign}i.sat.i{bits}.f{value.bits}", value)
    if "f64" in i.types or bits == 64:
        result = value.compare("ord", value).select(result, 1 << bits - 1)
    return result.with_sign(sign == "s")


def _to_float(e: Emitter, i: Instruction, values: list[Value]) -> Value:
    rounding, is_small = rounding_of(i), element_of(i.type) in SMALL
    type_ = "float" if i.type == "f32" else "double"

    def convert(value: Value) -> Value:
        if value.is_float:
            return value.cast("fptrunc" if type_ == "float" else "fpext", type_)
        if is_small and value.bits == 64:
            # Fold the digits that a double drops into one, so that rounding twice does no harm.
            is_long = value.intrinsic("abs", e.ir.false) if value.is_signed else value
            sticky = (value | (value & 0x7FF) + 0x7FF) & ~0x7FF
            value = is_long.unsigned.compare("ge", 1 << 53).select(sticky, value)
        return value.cast("sitofp" if value.is_signed else "uitofp", type_)

    results = [
        convert(each) if is_small else rounded(e, rounding, convert, each) for each in values
    ]
    return repacked(e, [finished(i, each) for each in results], i.type, rounding, "satfinite" in i)
