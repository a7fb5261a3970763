"""Conversions to and from floats narrower than 32 bits, which not every CPU has."""

from __future__ import annotations

from gpufake.ptx.runtime.primitives import leading_zeros

TO_ZERO, NEAREST, UP, DOWN, AWAY = range(5)
_FRACTION = (1 << 52) - 1
_MAGNITUDE = (1 << 63) - 1
_INFINITY = 0x7FF << 52


def _largest(exponent_bits: int, fraction_bits: int) -> int:
    """The greatest finite value. The format with 4 bits of exponent has no infinity."""
    if exponent_bits == 4:
        return (1 << exponent_bits + fraction_bits) - 2
    return ((1 << exponent_bits) - 1 << fraction_bits) - 1


def narrow(
    double: int, exponent_bits: int, fraction_bits: int, rounding: int, saturates: int
) -> int:
    is_negative = double < 0
    sign = is_negative << exponent_bits + fraction_bits
    magnitude = double & _MAGNITUDE
    largest = _largest(exponent_bits, fraction_bits)
    if magnitude > _INFINITY:
        return (1 << exponent_bits + fraction_bits) - 1
    if magnitude == _INFINITY:
        return sign | largest + 1 - saturates
    exponent = (magnitude >> 52) - 1023 + (1 << exponent_bits - 1) - 1
    digits = magnitude & _FRACTION | (magnitude > _FRACTION) << 52
    dropped = min(52 - fraction_bits + max(1 - exponent, 0), 60)
    result = (max(exponent - 1, 0) << fraction_bits) + (digits >> dropped)
    rest = digits & (1 << dropped) - 1
    half = 1 << dropped - 1
    grows = rounding == (DOWN if is_negative else UP)
    if rounding == NEAREST:
        result += rest + (result & 1) > half
    elif rounding == AWAY:
        result += rest >= half
    elif grows:
        result += rest != 0
    overflows = not saturates and (grows or rounding in (NEAREST, AWAY))
    return sign | min(result, largest + overflows)


def widen(value: int, exponent_bits: int, fraction_bits: int) -> int:
    width = exponent_bits + fraction_bits
    sign = value >> width << 63
    magnitude = value & (1 << width) - 1
    largest = _largest(exponent_bits, fraction_bits)
    if magnitude > largest:
        return sign | _INFINITY | (magnitude > largest + 1 or exponent_bits == 4) << 51
    if not magnitude:
        return sign
    # A subnormal number is shifted until its leading digit is the hidden one.
    shift = max(leading_zeros(magnitude) - 63 + fraction_bits, 0)
    bias = 1024 - (1 << exponent_bits - 1) - shift
    return sign | (magnitude << shift + 52 - fraction_bits) + (bias << 52)
