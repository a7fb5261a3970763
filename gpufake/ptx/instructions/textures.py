"""Texture fetches, by the formulas of the CUDA Programming Guide's appendix on them.

The descriptor and the texels are ordinary loads, so a wrong handle or a wrong size is a fault.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gpufake.ptx import textures as t
from gpufake.ptx.emitter import Emitter
from gpufake.ptx.instructions.floats import unpacked
from gpufake.ptx.instructions.table import translates
from gpufake.ptx.ir import Value
from gpufake.ptx.runtime import records as r
from gpufake.ptx.statements import Instruction, Register

#: The hardware keeps 8 bits of a coordinate's fraction.
_STEPS = 256.0


class _Axis(NamedTuple):
    #: The first of the texels that are blended, which may be outside.
    first: Value
    #: The weight of the second.
    fraction: Value
    size: Value
    mode: Value


def _load(e: Emitter, i: Instruction, address: Value, size: Any, element: Any, marks: Any) -> Value:
    code = e.word(size) << r.SIZE_SHIFT | e.word(element) << r.ELEMENT_SHIFT | e.word(marks)
    code |= e.program.site(i, "read") << r.SITE_SHIFT | r.GLOBAL << r.SPACE_SHIFT
    return e.runtime("load", e.thread, address, 0, code).pointer()


def _loaded_marks(e: Emitter, index: int) -> Value:
    return e.field("thread.marks").offset(index).load("i8")


def _descriptor(e: Emitter, i: Instruction, handle: Value) -> Any:
    words = []
    for offset in range(0, 8 * len(t.Descriptor._fields), 16):
        host = _load(e, i, handle + offset, 16, 8, e.marks)
        words += [host.offset(place).load("i64").with_sign(True) for place in (0, 8)]
        e.marks |= _loaded_marks(e, 0)
    found: Any = t.Descriptor(*words)  # type: ignore[arg-type]
    # Whatever a wrong handle leads to, no load is wider than the runtime allows.
    return found._replace(
        width=found.width.greatest(1).least(1 << 31),
        height=found.height.greatest(1).least(1 << 31),
        depth=found.depth.greatest(1).least(1 << 31),
        channels=_one_two_or_four(e, found.channels),
        channel_bytes=_one_two_or_four(e, found.channel_bytes),
    )


def _one_two_or_four(e: Emitter, count: Value) -> Value:
    return (count.compare("eq", 2) | count.compare("eq", 4)).select(count, 1)


def _axis(e: Emitter, d: Any, coordinate: Value, size: Value, mode: Value) -> _Axis:
    is_unit, is_linear = (each.compare("ne", 0) for each in (d.has_unit_coordinates, d.is_linear))
    x = is_unit.select(coordinate * size.cast("sitofp", "float"), coordinate)
    x = is_linear.select(x - 0.5, x)
    floor = x.intrinsic("floor")
    first = e.ir.call("i32", "llvm.fptosi.sat.i32.f32", floor).with_sign(True).resized(64)
    fraction = ((x - floor) * _STEPS + 0.5).intrinsic("floor") * (1 / _STEPS)
    fraction = (is_linear & fraction.compare("ord", fraction)).select(fraction, 0.0)
    # Only normalised coordinates wrap or mirror.
    mode = (is_unit | mode.compare("eq", t.BORDER)).select(mode, t.CLAMP)
    return _Axis(first, fraction, size, mode)


def _placed(axis: _Axis, index: Value) -> tuple[Value, Value]:
    """The texel for an index, and whether the border stands in for it."""
    size, period = axis.size, axis.size * 2
    turned = (index.binary("srem", period) + period).binary("srem", period)
    is_back = turned.compare("ge", size)
    clamped = index.greatest(0).least(size - 1)
    wrapped = is_back.select(turned - size, turned)
    mirrored = is_back.select(period - turned - 1, turned)
    place = axis.mode.compare("eq", t.MIRROR).select(mirrored, clamped)
    place = axis.mode.compare("eq", t.WRAP).select(wrapped, place)
    return place, axis.mode.compare("eq", t.BORDER) & clamped.compare("ne", index)


def _channel(e: Emitter, d: Any, host: Value, number: int) -> Value:
    """The 32 bits that a kernel gets for one channel of a texel."""
    ir, result = e.ir, e.ir.variable("i32")
    result.store(ir.constant(0, 32))
    for size in (1, 2, 4):
        with ir.when(d.channels.compare("gt", number) & d.channel_bytes.compare("eq", size)):
            stored = host.offset(number * size).load(f"i{8 * size}")
            is_signed = d.kind.compare("eq", t.SIGNED)
            value = is_signed.select(stored.with_sign(True).resized(32), stored.resized(32))
            if size < 4:
                real, most = value.cast("sitofp", "float"), 2.0 ** (8 * size)
                scaled = real.binary("fdiv", is_signed.select(real.like(most / 2 - 1), most - 1))
                scaled = scaled.compare("olt", -1.0).select(scaled.like(-1.0), scaled)
                value = d.has_unit_values.compare("ne", 0).select(scaled.as_bits(), value)
            result.store(value)
            if size == 2:
                with ir.when(d.kind.compare("eq", t.FLOAT)):
                    result.store(unpacked(e, stored, "f16")[0].cast("fptrunc", "float").as_bits())
    return result.load("i32")


@contextmanager
def _counting(e: Emitter, count: Value) -> Iterator[Value]:
    ir, counter = e.ir, e.ir.variable("i64")
    top, after = ir.label(), ir.label()
    counter.store(e.word(0))
    ir.fall_into(top)
    yield (turn := counter.load("i64"))
    counter.store(turn + 1)
    ir.branch((turn + 1).compare("lt", count), top, after)
    ir.begin(after)


@translates("tex", "1d 2d 3d v4")
def _fetch(e: Emitter, i: Instruction) -> None:
    ir, (results, source) = e.ir, i.operands
    if not (isinstance(results, list) and isinstance(source, list) and len(results) == 4):
        raise i.lacking()
    handle, coordinates = source
    rank, takes_index = int(i.choice("1d", "2d", "3d")[0]), i.types[1] == "s32"
    if not isinstance(handle, Register) or i.type not in ("f32", "s32", "u32"):
        raise i.lacking()
    d = _descriptor(e, i, e.get(handle, "u64"))
    listed = coordinates if isinstance(coordinates, list) else [coordinates]
    given = [e.get(each, i.types[1]) for each in listed[:rank]]
    zero = ir.constant(0, 32).as_float()
    shape = zip(given, (d.width, d.height, d.depth), (d.mode_x, d.mode_y, d.mode_z), strict=False)
    if takes_index:
        axes = [_Axis(x.resized(64), zero, size, e.word(t.BORDER)) for x, size, _ in shape]
    else:
        axes = [_axis(e, d, x.as_float(), size, mode) for x, size, mode in shape]
    blends = ir.false if takes_index else d.is_linear.compare("ne", 0)
    totals = {
        number: ir.variable("i32")
        for number, each in enumerate(results)
        if isinstance(each, Register) and e.flow.read >> each.index & 1
    }
    for total in totals.values():
        total.store(ir.constant(0, 32))
    (marks := ir.variable("i8")).store(e.marks)
    texel_bytes = d.channels * d.channel_bytes
    strides = texel_bytes, d.row_bytes, d.row_bytes * d.height
    with _counting(e, blends.select(e.word(1 << rank), 1)) as corner:
        address, weight, is_outside = d.address, zero.like(1.0), ir.false
        for number, (axis, stride) in enumerate(zip(axes, strides, strict=False)):
            step = corner >> number & 1
            place, is_border = _placed(axis, axis.first + step)
            address, is_outside = address + place * stride, is_outside | is_border
            weight *= step.compare("ne", 0).select(axis.fraction, zero.like(1.0) - axis.fraction)
        # A coordinate that is not known may lead to any texel.
        with ir.when(weight.compare("one", 0.0) | e.marks.compare("ne", 0)):
            host = _load(e, i, address, texel_bytes, d.channel_bytes, e.marks)
            for number, total in totals.items():
                is_held = ~is_outside & d.channels.compare("gt", number)
                marks.store(marks.load("i8") | is_held.select(_loaded_marks(e, number), 0))
                border = ((d.border_xy, d.border_zw)[number // 2] >> 32 * (number % 2)).resized(32)
                value = is_outside.select(border, _channel(e, d, host, number))
                blended = total.load("i32").as_float() + weight * value.as_float()
                total.store(blends.select(blended.as_bits(), value))
    for number, each in enumerate(results):
        value = totals[number].load("i32") if number in totals else ir.constant(0, 32)
        e.put(each, value, marks.load("i8"))
