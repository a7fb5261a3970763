"""From what a launch was seen to do, to its plan."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

from gpufake import ptx
from gpufake.machine.kernels.call import Call, hint
from gpufake.meta.dtypes import FLOAT32, FLOAT64, UINT8
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.plan import PARTIAL, READ, UNCERTAIN, UNKNOWN_WORK, UPDATE, WRITE, Plan, Work

MAY_WRITE = UPDATE | UNCERTAIN | PARTIAL
#: Below this many operations for each byte, any GPU waits for its memory.
_MEMORY_BOUND = 2
_NOTHING = tensor_meta((0,), (1,), UINT8)

_plan = lru_cache(maxsize=4096)(Plan)


def unseen_plan(name: str, given: tuple[TensorMeta, ...], is_const: tuple[bool, ...]) -> Plan:
    """For a kernel that was not run. Its cost is that of one pass over each operand."""
    modes = tuple(READ if const else MAY_WRITE for const in is_const)
    return _plan(name, given, (), modes, work=UNKNOWN_WORK)


def plan_of(call: Call, outcome: ptx.Outcome, like: Plan | None) -> Plan:
    """`like` is the library's plan for the same operands, if it has a model of their traffic."""
    read, written = call.used(outcome)
    slots = call.slots
    sizes = [_distinct_bytes(slot.meta) for slot in slots]
    reads_all = outcome.bytes_read >= sum(sizes[at] for at in outcome.read)
    writes_all = outcome.bytes_written >= sum(sizes[at] for at in outcome.written)
    given, modes = [], []
    for position, slot in enumerate(slots):
        mode = READ * (position in read) | WRITE * (position in written)
        is_whole = slot.is_swept or (writes_all if mode & WRITE else reads_all)
        given.append(slot.meta if mode else _NOTHING)
        modes.append((mode | PARTIAL * (not is_whole)) if mode else READ)
    double = dict(outcome.flops_by_type).get("float64", 0)
    single = outcome.flops - double
    traffic = min(outcome.bytes_read + outcome.bytes_written, 2 * sum(sizes))
    name, is_symbolic = call.function.name, any(slot.meta.symbolic for slot in slots)
    scratch = like.scratch if like else ()
    make = Plan if is_symbolic else _plan  # Comparing symbols would put guards on them.
    is_swept = all(slot.is_swept for slot in slots if not slot.variable)
    if like is not None and is_swept and outcome.flops <= _MEMORY_BOUND * traffic:
        effort: Any = {"flops": like.flops, "dtype": like.dtype, "work": like.work}
        return make(name, tuple(given), (), tuple(modes), scratch=scratch, **effort)
    return make(
        name,
        tuple(given),
        (),
        tuple(modes),
        scratch=scratch,
        flops=outcome.flops,
        traffic=None if is_symbolic else traffic,
        dtype=FLOAT64 if double > single else FLOAT32,
        work=Work("cuda kernel", (prod(call.grid), single, double)),
    )


def _distinct_bytes(meta: TensorMeta) -> int:
    axes = zip(map(hint, meta.shape), map(hint, meta.strides), strict=True)
    return meta.dtype.itemsize * prod(size if stride else min(size, 1) for size, stride in axes)
