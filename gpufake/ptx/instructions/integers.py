"""Integer arithmetic, logic and moves. No operand can make LLVM's result undefined."""

from __future__ import annotations

from gpufake.ptx.declarations import bits_of
from gpufake.ptx.emitter import Emitter
from gpufake.ptx.instructions.table import translates
from gpufake.ptx.ir import Value
from gpufake.ptx.runtime.records import LOCAL_WINDOW, SHARED_WINDOW, UNKNOWN
from gpufake.ptx.statements import Instruction, Operand

_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_WINDOWS = {"shared": SHARED_WINDOW, "local": LOCAL_WINDOW}
_SPACES = "global shared shared::cta local const param param::entry"


def clamped(value: Value, bits: int, is_signed: bool) -> Value:
    wide = value.resized(max(value.bits, bits) * 2).with_sign(True)
    low = -(1 << bits - 1) if is_signed else 0
    return wide.greatest(low).least(low + (1 << bits) - 1).resized(bits).with_sign(is_signed)


def _lanes(value: Value, type_name: str) -> list[Value]:
    if not type_name.endswith("x2"):
        return [value]
    return [value.resized(16), (value >> 16).resized(16)]


def _sum(e: Emitter, i: Instruction, left: Value, right: Value, origin: Value | None) -> None:
    is_sum = not i.name.startswith("sub")
    operation = "add" if is_sum else "sub"
    if "sat" in i:
        result = clamped(left.resized(64).binary(operation, right.resized(64)), left.bits, True)
    elif "cc" in i or i.name.endswith("c"):
        wide = left.bits * 2
        result = left.unsigned.resized(wide).binary(operation, right.unsigned.resized(wide))
        if i.name.endswith("c"):
            result = result.binary(operation, e.get(e.flow.body.carry, "pred").resized(wide))
        if "cc" in i:
            e.put(e.flow.body.carry, (result >> left.bits).resized(1))
        result = result.resized(left.bits)
    else:
        pairs = zip(_lanes(left, i.type), _lanes(right, i.type), strict=True)
        result = e.joined([a.binary(operation, b) for a, b in pairs], left.bits)
    e.put(i.operands[0], result, origin=origin)


@translates("add sub addc subc", "sat cc", floats=False)
def _add(e: Emitter, i: Instruction) -> None:
    left, right = e.sources(i)
    origin = None
    if e.has_origin(i.operands[0]):
        # So `q + (p - q)` has the origin of p, and `p - p` has none.
        origin = e.origin(i.operands[1]).binary(i.name[:3], e.origin(i.operands[2]))
    _sum(e, i, left, right, origin)


@translates("mul mad madc mul24 mad24", "lo hi wide sat cc", floats=False)
def _multiply(e: Emitter, i: Instruction) -> None:
    left, right = (e.get(each, i.type) for each in i.operands[1:3])
    bits = left.bits
    if i.name.endswith("24"):
        product = left.resized(24).resized(64) * right.resized(24).resized(64)
        product = (product >> 16 * ("hi" in i)).resized(32)
    elif "lo" in i:
        product = left * right
    else:
        product = left.resized(2 * bits) * right.resized(2 * bits)
        product = (product >> bits).resized(bits) if "hi" in i else product
    if i.name.startswith("mul"):
        e.put(i.operands[0], product)
    else:
        addend = e.get(i.operands[3], f"{i.type[0]}{product.bits}")
        _sum(e, i, product, addend, e.origin(i.operands[3]))


@translates("div rem", floats=False)
def _divide(e: Emitter, i: Instruction) -> None:
    left, right = e.sources(i)
    is_zero = right.compare("eq", 0)
    # The CPU traps on these. A GPU does not.
    negates = right.compare("eq", -1) if left.is_signed else e.ir.false
    result = left.binary(
        "us"[left.is_signed] + i.name, (is_zero | negates).select(right.like(1), right)
    )
    if i.name == "div":
        result = negates.select(-left, result)
    e.put(i.operands[0], is_zero.select(result.like(-1), result))


@translates("min max", "relu", floats=False)
def _extreme(e: Emitter, i: Instruction) -> None:
    left, right = e.sources(i)
    pairs = zip(_lanes(left, i.type), _lanes(right, i.type), strict=True)
    results = [a.least(b) if i.name == "min" else a.greatest(b) for a, b in pairs]
    e.put(
        i.operands[0], e.joined([r.greatest(0) if "relu" in i else r for r in results], left.bits)
    )


@translates("abs neg not cnot popc clz brev", floats=False)
def _unary(e: Emitter, i: Instruction) -> None:
    (value,) = e.sources(i)
    if i.name == "neg":
        e.put(i.operands[0], -value, origin=-e.origin(i.operands[1]))
    elif i.name in ("not", "cnot"):
        e.put(i.operands[0], ~value if i.name == "not" else value.compare("eq", 0))
    else:
        name = {"abs": "abs", "popc": "ctpop", "clz": "ctlz", "brev": "bitreverse"}[i.name]
        e.put(i.operands[0], value.intrinsic(name, *[e.ir.false] * (name in ("abs", "ctlz"))))


@translates("sad", floats=False)
def _absolute_difference(e: Emitter, i: Instruction) -> None:
    a, b, c = e.sources(i)
    e.put(i.operands[0], a.greatest(b) - a.least(b) + c)


@translates("dp4a dp2a", "lo hi")
def _dot_product(e: Emitter, i: Instruction) -> None:
    a, b = e.get(i.operands[1], i.types[0]), e.get(i.operands[2], i.types[1])
    total, width = e.get(i.operands[3], "b32"), 8 if i.name == "dp4a" else 16
    for index in range(32 // width):
        byte = (b >> 8 * (index + 2 * ("hi" in i))).resized(8).resized(32)
        total += (a >> width * index).resized(width).resized(32) * byte
    e.put(i.operands[0], total)


def logic(
    e: Emitter, name: str, left: Value, left_marks: Value, right: Operand
) -> tuple[Value, Value]:
    """Of two predicates, with its marks. One that is known may settle the result alone."""
    other, other_marks = e.get(right, "pred"), e.marks_of(right)
    marks = left_marks | other_marks
    for value, own in ((left, left_marks), (other, other_marks)) if name != "xor" else ():
        settles = own.compare("eq", 0) & (value if name == "or" else ~value)
        marks = settles.select(own, marks)
    return left.binary(name, other), marks


@translates("and or xor")
def _bitwise(e: Emitter, i: Instruction) -> None:
    result, first, second = i.operands
    if i.type == "pred":
        e.put(result, *logic(e, i.name, e.get(first, "pred"), e.marks_of(first), second))
        return
    left, right = e.sources(i)
    # Only aligning keeps a pointer one.
    aligns = (
        isinstance(second, str)
        and second[0] != "%"
        and i.name == "and"
        and -4096 <= int(right.text) < 0
    )
    e.put(result, left.binary(i.name, right), origin=e.origin(first) if aligns else None)


@translates("lop3")
def _truth_table(e: Emitter, i: Instruction) -> None:
    *inputs, table = e.sources(i)
    result = table.like(0)
    for row in range(8):
        if int(table.text) >> row & 1:
            a, b, c = (each if row >> 2 - index & 1 else ~each for index, each in enumerate(inputs))
            result |= a & b & c
    e.put(i.operands[0], result)


def _shifted(value: Value, count: Value, is_left: bool) -> Value:
    """A count of the width or more shifts everything out."""
    limited = count.least(value.bits - 1).resized(value.bits)
    result = value << limited if is_left else value >> limited
    if value.is_signed and not is_left:
        return result
    return count.compare("lt", value.bits).select(result, 0)


def _low_bits(like: Value, count: Value) -> Value:
    return ~_shifted(like.like(-1).unsigned, count, True)


@translates("shl shr")
def _shift(e: Emitter, i: Instruction) -> None:
    e.put(
        i.operands[0],
        _shifted(e.get(i.operands[1], i.type), e.get(i.operands[2], "u32"), i.name == "shl"),
    )


def _count(i: Instruction, count: Value) -> Value:
    return count.unsigned.least(32) if "clamp" in i else count.unsigned & 31


@translates("shf", "l r clamp wrap")
def _funnel_shift(e: Emitter, i: Instruction) -> None:
    low, high, count = e.sources(i)
    both, count = e.joined([low, high], 64), _count(i, count).resized(64)
    e.put(i.operands[0], ((both << count) >> 32 if "l" in i else both >> count).resized(32))


@translates("bmsk", "clamp wrap")
def _bit_mask(e: Emitter, i: Instruction) -> None:
    start, length = (_count(i, each) for each in e.sources(i))
    e.put(i.operands[0], _shifted(_low_bits(start, length), start, True))


@translates("szext", "clamp wrap")
def _extend(e: Emitter, i: Instruction) -> None:
    value, count = e.sources(i)
    e.put(i.operands[0], _field(value, count.like(0).unsigned, _count(i, count)))


def _field(value: Value, start: Value, length: Value) -> Value:
    mask = _low_bits(value, length)
    field = _shifted(value, start, False) & mask
    if not value.is_signed:
        return field
    is_negative = _shifted(value, start + length - 1, False).resized(1) & length.compare("ne", 0)
    return is_negative.select(field | ~mask, field)


@translates("bfe")
def _extract(e: Emitter, i: Instruction) -> None:
    start, length = (e.get(each, "u32") & 255 for each in i.operands[2:])
    e.put(i.operands[0], _field(e.get(i.operands[1], i.type), start, length))


@translates("bfi")
def _insert(e: Emitter, i: Instruction) -> None:
    field, into = (e.get(each, i.type) for each in i.operands[1:3])
    start, length = (e.get(each, "u32") & 255 for each in i.operands[3:])
    mask = _shifted(_low_bits(into, length), start, True)
    e.put(i.operands[0], into & ~mask | _shifted(field, start, True) & mask)


@translates("bfind", "shiftamt")
def _highest_bit(e: Emitter, i: Instruction) -> None:
    (value,) = e.sources(i)
    if value.is_signed:
        value ^= value >> value.bits - 1
    zeros = value.intrinsic("ctlz", e.ir.false).resized(32)
    found = zeros if "shiftamt" in i else zeros.like(value.bits - 1) - zeros
    e.put(i.operands[0], value.compare("ne", 0).select(found, -1))


@translates("fns")
def _nth_bit(e: Emitter, i: Instruction) -> None:
    mask, base, offset = e.sources(i)
    e.put(i.operands[0], e.runtime("nth_set_bit", mask, base, offset.with_sign(True)).resized(32))


@translates("prmt")
def _permute(e: Emitter, i: Instruction) -> None:
    low, high, selector = e.sources(i)
    both, chosen = e.joined([low, high], 64), []
    for index in range(4):
        nibble = selector >> 4 * index
        byte = (both >> ((nibble & 7) << 3).resized(64)).resized(8)
        chosen.append((nibble >> 3).resized(1).select(byte.with_sign(True) >> 7, byte))
    e.put(i.operands[0], e.joined(chosen, 32))


def put_comparison(e: Emitter, i: Instruction, truth: Value) -> None:
    """The rest of `setp`, once it has compared."""
    results = i.operands[0] if isinstance(i.operands[0], list) else [i.operands[0]]
    marks, combine = e.marks, i.choice("and", "or", "xor")
    outcomes = [truth, ~truth] if truth.bits == 1 else [truth.resized(1), (truth >> 1).resized(1)]
    pairs = [
        logic(e, combine, each, marks, i.operands[3]) if combine else (each, marks)
        for each in outcomes[: len(results)]
    ]
    for result, pair in zip(results, pairs, strict=True):
        e.put(result, *pair)


def truth_as(e: Emitter, i: Instruction, truths: list[Value]) -> Value:
    """The result of `set`."""
    ones = {"f32": 0x3F80_0000, "f16": 0x3C00, "bf16": 0x3F80}
    one = e.ir.constant(ones.get(i.type.removesuffix("x2"), -1), bits_of(i.type) // len(truths))
    if combine := i.choice("and", "or", "xor"):
        truths = [each.binary(combine, e.get(i.operands[3], "pred")) for each in truths]
    return e.joined([each.select(one, 0) for each in truths], bits_of(i.type))


@translates("setp set", "eq ne lt le gt ge lo ls hi hs and or xor", floats=False)
def _compare(e: Emitter, i: Instruction) -> None:
    left, right = (e.get(each, i.types[-1]) for each in i.operands[1:3])
    relation = i.modifiers[0]
    truth = (
        left.unsigned.compare(_UNSIGNED[relation], right)
        if relation in _UNSIGNED
        else left.compare(relation, right)
    )
    if i.name == "setp":
        put_comparison(e, i, truth)
    else:
        e.put(i.operands[0], truth_as(e, i, [truth]))


@translates("selp slct", "ftz")
def _select(e: Emitter, i: Instruction) -> None:
    result, first, second, chooser = i.operands
    if i.name == "selp":
        truth = e.get(chooser, "pred")
    elif i.types[1] == "f32":
        truth = e.get(chooser, "f32").as_float().compare("oge", 0)
    else:
        truth = e.get(chooser, "s32").compare("ge", 0)
    own = e.marks
    chosen = truth.select(e.marks_of(first), e.marks_of(second))
    marks = (own & UNKNOWN).compare("eq", 0).select(own | chosen, own)
    origin = truth.select(e.origin(first), e.origin(second)) if e.has_origin(result) else None
    e.put(result, truth.select(e.get(first, i.type), e.get(second, i.type)), marks, origin)


@translates("mov")
def _move(e: Emitter, i: Instruction) -> None:
    e.put(i.operands[0], e.get(i.operands[1], i.type), origin=e.origin(i.operands[1]))


@translates("cvta", f"to {_SPACES}")
def _convert_address(e: Emitter, i: Instruction) -> None:
    (address,) = e.sources(i)
    window = _WINDOWS.get(i.space, 0)
    e.put(
        i.operands[0], address + (-window if "to" in i else window), origin=e.origin(i.operands[1])
    )


@translates("isspacep", _SPACES)
def _is_in_space(e: Emitter, i: Instruction) -> None:
    if i.space not in ("global", *_WINDOWS):
        raise i.lacking()
    window = e.get(i.operands[1], "u64") >> 32
    inside = {space: window.compare("eq", start >> 32) for space, start in _WINDOWS.items()}
    e.put(i.operands[0], inside.get(i.space) or ~(inside["shared"] | inside["local"]))
