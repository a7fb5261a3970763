"""The video instructions, behind intrinsics such as `__vabsdiffu4`, on whole operands."""

from __future__ import annotations

from collections.abc import Callable

from gpufake.ptx.emitter import Emitter
from gpufake.ptx.instructions.integers import clamped
from gpufake.ptx.instructions.table import translates
from gpufake.ptx.ir import Value
from gpufake.ptx.statements import Instruction

_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "vadd": lambda a, b: a + b,
    "vsub": lambda a, b: a - b,
    "vabsdiff": lambda a, b: a.greatest(b) - a.least(b),
    "vmin": Value.least,
    "vmax": Value.greatest,
    "vavrg": lambda a, b: (a + b + (a + b).compare("ge", 0).resized(64)) >> 1,
    "vshl": lambda a, b: a << b,
    "vshr": lambda a, b: a >> b,
}
_NAMES = " ".join(name + lanes for name in _OPERATIONS for lanes in ("", "2", "4"))


@translates(_NAMES, "sat add min max clamp wrap")
def _video(e: Emitter, i: Instruction) -> None:
    name = i.name.rstrip("24")
    width = 32 // int(i.name[len(name) :] or 1)
    left, right = (e.get(i.operands[n], i.types[n]) for n in (1, 2))
    if name in ("vshl", "vshr"):
        right = right.least(32) if "clamp" in i else right & 31
    results = []
    for shift in range(0, 32, width):
        a, b = (
            (each >> shift).resized(width).resized(64).with_sign(True) for each in (left, right)
        )
        result = _OPERATIONS[name](a, b)
        if "sat" in i:
            result = clamped(result, width, i.type[0] == "s").resized(64).with_sign(True)
        results.append(result)
    if merge := i.choice("add", "min", "max"):
        total = e.get(i.operands[3], i.type).resized(64).with_sign(True)
        for result in results:
            total = _OPERATIONS[f"v{merge}"](total, result)
        e.put(i.operands[0], total.resized(32))
    else:
        e.put(i.operands[0], e.joined([each.resized(width) for each in results], 32))
