"""Which function translates which instruction."""

from __future__ import annotations

from collections.abc import Callable

from gpufake.ptx.declarations import bits_of
from gpufake.ptx.emitter import Emitter
from gpufake.ptx.statements import Instruction

Handler = Callable[[Emitter, Instruction], None]
_HANDLERS: dict[tuple[str, bool], tuple[Handler, set[str]]] = {}


def is_float(type_name: str) -> bool:
    return type_name.startswith(("f", "bf", "tf", "e"))


def translates(
    names: str, modifiers: str = "", floats: bool | None = None
) -> Callable[[Handler], Handler]:
    """Register a handler, for float types or others or both. Any other modifier is unsupported."""

    def register(handler: Handler) -> Handler:
        for name in names.split():
            for kind in (False, True) if floats is None else (floats,):
                _HANDLERS[name, kind] = handler, set(modifiers.split())
        return handler

    return register


def handler_of(instruction: Instruction) -> Handler:
    key = instruction.name, bool(instruction.types) and is_float(instruction.types[-1])
    is_too_wide = any(bits_of(each) > 64 for each in instruction.types) and not (
        instruction.name in ("mov", "ld", "st") or instruction.choice("cas", "exch")
    )
    if key not in _HANDLERS or is_too_wide:
        raise instruction.lacking()
    handler, known = _HANDLERS[key]
    # Hints for the caches change nothing.
    if any(
        each not in known and not each.startswith(("L1::", "L2::"))
        for each in instruction.modifiers
    ):
        raise instruction.lacking()
    return handler
