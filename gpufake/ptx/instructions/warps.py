"""Instructions at which a thread waits for others of its warp or block."""

from __future__ import annotations

from gpufake.ptx.emitter import Emitter
from gpufake.ptx.instructions.table import translates
from gpufake.ptx.ir import Value
from gpufake.ptx.runtime import records as r
from gpufake.ptx.statements import Instruction, Operand

WAITING = {"bar", "barrier", "shfl", "vote", "match", "redux", "activemask", "elect", "nanosleep"}
_REDUCTIONS = {
    "add": r.SUM,
    "min": r.LEAST,
    "max": r.GREATEST,
    "and": r.ALL_BITS,
    "or": r.ANY_BITS,
    "xor": r.ODD_BITS,
}


def _distrust(e: Emitter, operand: Operand) -> None:
    """Who meets whom depends on this operand."""
    marks = e.marks_of(operand)
    if marks.text != "0":
        with e.ir.when((marks & r.UNKNOWN).compare("ne", 0)):
            e.runtime("doubt", e.thread, r.MAY_SYNC)


def _meet(
    e: Emitter, i: Instruction, operation: int, value: Operand = "0", type_name: str = "u32"
) -> Value:
    """Wait for the lanes of the instruction's mask, and give the result."""
    mask = i.operands[-1] if "sync" in i else "-1"
    _distrust(e, mask)
    e["thread.operation"] = operation
    e["thread.site"] = e.program.site(i, "barrier")
    e["thread.value"] = e.get(value, type_name)
    e["thread.mask"] = e.joined([e.get(mask, "u32"), e.marks_of(value)], 64)
    e.pause(r.AT_WARP)
    e.marks = e["thread.marks"].resized(8)
    return e["thread.result"].resized(32)


def _pair(operand: Operand) -> list[Operand]:
    return operand if isinstance(operand, list) else [operand, "_"]


@translates("shfl", "sync up down bfly idx")
def _shuffle(e: Emitter, i: Instruction) -> None:
    def source() -> tuple[Value, Value]:
        lane = e.get("%laneid", "s32")
        step, limits = e.get(i.operands[2], "s32") & 31, e.get(i.operands[3], "s32")
        segment = limits >> 8 & 31
        bound = lane & segment | limits & 31 & ~segment
        lanes = {
            "up": lane - step,
            "down": lane + step,
            "bfly": lane ^ step,
            "idx": lane & segment | step & ~segment,
        }
        chosen = lanes[i.choice(*lanes)]
        is_valid = chosen.compare("ge" if "up" in i else "le", bound)
        return is_valid.select(chosen, lane), is_valid

    e["thread.lane"] = source()[0]
    value = _meet(e, i, r.SHUFFLE, i.operands[1])
    value_marks, e.marks = e.marks, e.ir.constant(0, 8)
    is_valid = source()[1]
    result, predicate = _pair(i.operands[0])
    e.put(result, value, value_marks | e.marks)
    e.put(predicate, is_valid)


@translates("vote", "sync all any uni ballot")
def _vote(e: Emitter, i: Instruction) -> None:
    ballot = _meet(e, i, r.BALLOT, i.operands[1], "pred")
    everyone, anyone = ballot.compare("eq", e["thread.peers"].resized(32)), ballot.compare("ne", 0)
    results = {"ballot": ballot, "all": everyone, "any": anyone, "uni": everyone | ~anyone}
    e.put(i.operands[0], results[i.choice(*results)])


@translates("match", "sync any all")
def _match(e: Emitter, i: Instruction) -> None:
    matches = _meet(e, i, r.MATCH, i.operands[1], i.type)
    result, predicate = _pair(i.operands[0])
    everyone = matches.compare("eq", e["thread.peers"].resized(32))
    e.put(result, everyone.select(matches, 0) if "all" in i else matches)
    e.put(predicate, everyone)


@translates("redux", " ".join(["sync", *_REDUCTIONS]), floats=False)
def _reduce(e: Emitter, i: Instruction) -> None:
    e.put(i.operands[0], _meet(e, i, _REDUCTIONS[i.choice(*_REDUCTIONS)], i.operands[1], i.type))


@translates("activemask")
def _active(e: Emitter, i: Instruction) -> None:
    _meet(e, i, r.ACTIVE)
    e.put(i.operands[0], e["thread.peers"].resized(32))


@translates("elect", "sync")
def _elect(e: Emitter, i: Instruction) -> None:
    _meet(e, i, r.SYNC)
    leader = e["thread.peers"].intrinsic("cttz", e.ir.false).resized(32)
    result, predicate = _pair(i.operands[0])
    e.put(result, leader)
    e.put(predicate, leader.compare("eq", e.get("%laneid", "u32")))


@translates("nanosleep")
def _sleep(e: Emitter, i: Instruction) -> None:
    e.pause(r.READY)


@translates("bar barrier", "cta warp sync arrive red popc and or aligned")
def _barrier(e: Emitter, i: Instruction) -> None:
    if "warp" in i:
        _meet(e, i, r.SYNC)
        return
    operands, vote = (i.operands[1:-1], i.operands[-1]) if "red" in i else (i.operands, "0")
    number, count = (*operands, "0")[:2]
    _distrust(e, number)
    _distrust(e, count)
    e["thread.operation"] = r.ALIGNED * (i.name == "bar" or "aligned" in i) | r.PASSES * (
        "arrive" in i
    )
    e["thread.site"] = e.program.site(i, "barrier")
    e["thread.lane"] = e.get(number, "u32") & r.BARRIERS - 1
    e["thread.mask"] = e.get(count, "u32")
    e["thread.value"] = e.get(vote, "pred")
    e["thread.marks"] = e.marks
    e.pause(r.AT_BARRIER)
    if "red" in i:
        votes = e["thread.result"]
        results = {
            "popc": votes,
            "and": votes.compare("eq", e["thread.peers"]),
            "or": votes.compare("ne", 0),
        }
        e.put(i.operands[0], results[i.choice(*results)], e["thread.marks"].resized(8))
