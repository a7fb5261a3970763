"""Loads, stores, atomics and fences. The runtime checks each and says where it may go."""

from __future__ import annotations

from gpufake.ptx.declarations import Declaration, bits_of
from gpufake.ptx.emitter import Emitter
from gpufake.ptx.instructions.floats import extreme, flushed, repacked, unpacked
from gpufake.ptx.instructions.table import is_float, translates
from gpufake.ptx.ir import Value
from gpufake.ptx.pointers import COMMUTING, access_bytes
from gpufake.ptx.runtime import records as r
from gpufake.ptx.statements import Address, Instruction, Operand, Register

_ORDERS = "weak volatile relaxed acquire release acq_rel sc mmio cta cluster gpu sys"
_ACCESS = (
    f"{_ORDERS} global shared shared::cta local const param param::entry param::func"
    " v2 v4 v8 nc ca cg cs lu cv wb wt"
)
_SPACES = {
    "generic": r.GENERIC,
    "global": r.GLOBAL,
    "const": r.GLOBAL,
    "shared": r.SHARED,
    "local": r.LOCAL,
}
_ATOMICS = (*COMMUTING, "inc", "dec", "exch", "cas")
#: An atomic may be a turn of a wait, so the thread soon gives way.
_ATOMIC_FUEL = 64


def is_strong(i: Instruction) -> bool:
    is_marked = bool(i.choice("volatile", "relaxed", "acquire", "release", "cv"))
    return i.name in ("ld", "st") and is_marked and i.space != "local"


def result_is_used(e: Emitter, i: Instruction) -> bool:
    return any(e.flow.read >> each.index & 1 for each in i.writes)


def commutes(i: Instruction) -> bool:
    return bool(i.choice(*COMMUTING)) and not is_float(i.type)


def _elements(i: Instruction, operand: Operand) -> list[Operand]:
    return operand if isinstance(operand, list) and i.choice("v2", "v4", "v8") else [operand]


def _space(e: Emitter, i: Instruction) -> int:
    if i.space != "param":
        return _SPACES[i.space] << r.SPACE_SHIFT
    if i.address.base in e.local_offsets or not e.flow.body.function.is_kernel:
        return r.LOCAL << r.SPACE_SHIFT | r.IS_ARGUMENT
    return r.GLOBAL << r.SPACE_SHIFT


def _access(
    e: Emitter, i: Instruction, action: str, address: Address, size: int, element: int, flags: int
) -> list[Value]:
    """The runtime's first arguments."""
    code = (
        size << r.SIZE_SHIFT
        | element << r.ELEMENT_SHIFT
        | e.program.site(i, action) << r.SITE_SHIFT
    )
    value = e.get(address, "u64")
    base = address.base
    if isinstance(base, Declaration) and i.space == "generic":
        value += {"shared": r.SHARED_WINDOW, "local": r.LOCAL_WINDOW}.get(base.space, 0)
    return [e.thread, value, e.origin(address), e.word(e.marks_of(address)) | code | flags]


def _pieces(i: Instruction, operand: Operand) -> list[tuple[Address, list[Operand]]]:
    """An access in parts of at most 16 bytes."""
    elements, (base, offset) = _elements(i, operand), i.address
    count = min(128 // bits_of(i.type), 8)
    return [
        (Address(base, offset + 16 * (n // count)), elements[n : n + count])
        for n in range(0, len(elements), count)
    ]


def _load_parameter(e: Emitter, i: Instruction, start: int) -> None:
    bits = bits_of(i.type)
    for index, each in enumerate(_elements(i, i.operands[0])):
        offset = start + index * bits // 8

        def read(name: str, type_: str, offset: int = offset) -> Value:
            return e[f"launch.{name}"].pointer().offset(offset).load(type_)

        origin = read("parameter_origins", "i32") if bits == 64 and e.has_origin(each) else None
        value = read("parameters", f"i{bits}").with_sign(i.type[0] == "s")
        e.put(each, value, read("parameter_marks", "i8"), origin)


@translates("ld ldu", _ACCESS)
def _load(e: Emitter, i: Instruction) -> None:
    layout, (base, offset) = e.program.layout, i.address
    if (
        isinstance(base, Declaration)
        and base in layout.parameters
        and 0 <= offset <= base.size - access_bytes(i)
    ):
        _load_parameter(e, i, layout.parameters[base] + offset)
        return
    flags = _space(e, i) | r.IS_FLOAT * (i.type in ("f32", "f64"))
    if is_strong(i):
        # This keeps a warp in step, as code that trusts `volatile` expects, and lets waits end.
        e.pause(r.READY)
        flags |= r.STRONG | r.ACQUIRES
    element = bits_of(i.type) // 8
    wants_origin = element == 8 and any(map(e.has_origin, i.writes))
    flags |= r.WANTS_ORIGIN * wants_origin
    loaded = []
    for address, results in _pieces(i, i.operands[0]):
        host = e.runtime(
            "load", *_access(e, i, "read", address, element * len(results), element, flags)
        ).pointer()
        for index, each in enumerate(results):
            value = host.offset(index * element).load(f"i{8 * element}").with_sign(i.type[0] == "s")
            origin = (
                e.field("thread.origins").offset(4 * index).load("i32") if wants_origin else None
            )
            loaded.append((each, value, _marks(e, index), origin))
    for each, value, marks, origin in loaded:
        e.put(each, value, marks, origin)


def _marks(e: Emitter, index: int) -> Value:
    return e.field("thread.marks").offset(index).load("i8")


def _stored_marks(e: Emitter, i: Instruction, source: Operand) -> Value:
    """An unwritten value is taken for padding if it is copied along with a written one."""
    marks, is_padding = e.marks_of(source), e.ir.false
    if not isinstance(source, Register) or (i, source) not in e.copied_together:
        return marks
    for each in e.copied_together[i, source]:
        is_padding |= (e.marks_of(each) & r.UNWRITTEN_READS).compare("eq", 0)
    return is_padding.select(marks & r.UNKNOWN, marks)


@translates("st", _ACCESS)
def _store(e: Emitter, i: Instruction) -> None:
    flags = _space(e, i)
    if is_strong(i):
        e.pause(r.READY)
        flags |= r.STRONG | r.PUBLISHES
    element = bits_of(i.type) // 8
    for address, sources in _pieces(i, i.operands[1]):
        size = element * len(sources)
        value = e.joined([e.get(each, i.type) for each in sources], max(8 * size, 64))
        marks = e.joined([_stored_marks(e, i, each) for each in sources], 64)
        origins = e.joined([e.origin(each) for each in sources] if element == 8 else [], 64)
        high = value >> 64 if size == 16 else 0
        e.runtime(
            "store",
            *_access(e, i, "write", address, size, element, flags),
            value,
            high,
            marks,
            origins,
        )


def _updated(
    e: Emitter, i: Instruction, operation: str, old: Value, operands: list[Value]
) -> Value:
    value = operands[-1]
    if operation == "exch":
        return value
    if operation == "cas":
        return old.compare("eq", operands[0]).select(value, old)
    if operation == "inc":
        return old.compare("lt", value).select(old + 1, 0)
    if operation == "dec":
        return (old.compare("eq", 0) | old.compare("gt", value)).select(value, old - 1)
    pairs = list(zip(unpacked(e, old, i.type), unpacked(e, value, i.type), strict=True))
    results = [a + b if operation == "add" else extreme(operation, a, b) for a, b in pairs]
    if i.type == "f32" and i.space == "global":
        results = [flushed(flushed(a, "f32") + flushed(b, "f32"), "f32") for a, b in pairs]
    return repacked(e, results, i.type)


@translates("atom red", " ".join([_ACCESS, *_ATOMICS, "noftz"]))
def _atomic(e: Emitter, i: Instruction) -> None:
    operation, size = i.choice(*_ATOMICS), bits_of(i.type) // 8
    first = 1 + (i.name == "atom")
    operands = [_elements(i, each) for each in i.operands[first : first + 1 + (operation == "cas")]]
    results = _elements(i, i.operands[0]) if i.name == "atom" else ["_"] * len(operands[0])
    flags = _space(e, i) | r.STRONG | r.REPLACES * (operation == "exch")
    flags |= r.TOLERANT * (operation not in ("add", "inc", "dec"))
    flags |= r.PUBLISHES * bool(operation in ("exch", "cas") or i.choice("release", "acq_rel"))
    if result_is_used(e, i):
        flags |= r.ACQUIRES
        e["thread.fuel"] = e["thread.fuel"] - _ATOMIC_FUEL
    for index, (result, *sources) in enumerate(zip(results, *operands, strict=True)):
        e.marks = e.ir.constant(0, 8)
        values = [e.get(each, i.type) for each in sources]
        marks, address = e.marks, Address(i.address.base, i.address.offset + index * size)
        host = e.runtime(
            "update", *_access(e, i, "atomic", address, size, size, flags), marks
        ).pointer()
        if commutes(i) and i.space != "shared":
            name = "u" * (operation in ("min", "max") and i.type[0] != "s") + operation
            old = e.ir.emit(values[0].type, f"atomicrmw {name} {host}, {values[0]} monotonic")
        else:
            # Blocks do not run side by side if they use these on global memory.
            old = host.load(values[0].type).with_sign(values[0].is_signed)
            if not commutes(i):
                host.store(_updated(e, i, operation, old, values))
            elif operation in ("min", "max"):
                host.store(old.least(values[0]) if operation == "min" else old.greatest(values[0]))
            else:
                host.store(old.binary(operation, values[0]))
        e.put(result, old, _marks(e, 0))


@translates("membar fence", f"{_ORDERS} gl proxy alias")
def _fence(e: Emitter, i: Instruction) -> None:
    e.runtime("publish", e.thread, r.GLOBAL)


@translates(
    "prefetch prefetchu pmevent createpolicy griddepcontrol",
    "global local const param L1 L2 mask fractional range wait launch_dependents",
)
def _hint(e: Emitter, i: Instruction) -> None:
    for register in i.writes:
        e.put(register, e.word(0))


@translates("cp", "async ca cg shared shared::cta global commit_group wait_group wait_all")
def _copy(e: Emitter, i: Instruction) -> None:
    """An asynchronous copy is done at once."""
    if i.choice("commit_group", "wait_group", "wait_all"):
        return
    destination, source, count, *rest = i.operands
    assert isinstance(destination, Address) and isinstance(source, Address)
    size = int(str(count), 0)
    wanted = e.word(size)
    if rest and not (isinstance(rest[0], Register) and rest[0].bits == 64):
        ignores = isinstance(rest[0], Register) and rest[0].bits == 1
        wanted = (
            e.get(rest[0], "pred").select(e.word(0), size)
            if ignores
            else e.word(e.get(rest[0], "u32"))
        )
    # The source may end short of the size, so it is read a word at a time and padded with zeros.
    for offset in range(0, size, 4):
        word, marks = e.ir.variable("i64"), e.ir.variable("i64")
        word.store(e.word(0))
        marks.store(e.word(e.marks))
        outer = e.marks
        with e.ir.when(wanted.compare("gt", offset)):
            access = _access(
                e,
                i,
                "read",
                Address(source.base, source.offset + offset),
                4,
                4,
                r.GLOBAL << r.SPACE_SHIFT,
            )
            kept = ~(e.word(-1) << (wanted - offset).least(4) * 8)
            word.store(e.word(e.runtime("load", *access).pointer().load("i32")) & kept)
            marks.store(e.word(_marks(e, 0) | outer))
        e.marks = outer
        address = Address(destination.base, destination.offset + offset)
        access = _access(e, i, "write", address, 4, 4, r.SHARED << r.SPACE_SHIFT)
        e.runtime("store", *access, word.load("i64"), 0, marks.load("i64"), 0)
        e.marks = outer
