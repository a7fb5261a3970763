"""Where a kernel's parameters, variables and shared arrays lie, and which region each is."""

from __future__ import annotations

from collections.abc import Iterable

from gpufake.ptx.declarations import Declaration, Function, Source, aligned
from gpufake.ptx.runtime.records import FUNCTIONS_AT, SHARED_START, VARIABLES_AT

#: The first regions. Variables follow, then shared arrays, then the caller's buffers.
NOWHERE, PARAMETERS, WORKSPACE, FIRST_VARIABLE = range(4)


#: Cooperative groups keep the state of tiles above 32 threads in the shared memory before a
#: kernel's own. This register says where.
RESERVED, RESERVED_START = "%reserved_smem_offset_1", 64


def origin_of(region: int) -> int:
    scrambled = (region * region * 0x9E37_79B1 + region * 0x7F4A_7C15) >> 9
    return region | (scrambled & 0x7FFF | 1) << 16


def packed(
    items: Iterable[Declaration], start: int = 0, least: int = 1
) -> tuple[dict[Declaration, int], int]:
    """The offset of each, and the end."""
    offsets = {}
    for item in items:
        offsets[item] = aligned(start, max(item.alignment, least))
        start = offsets[item] + item.size
    return offsets, start


def addresses_in(source: Source) -> dict[str, int]:
    """Of functions and of variables in global and constant memory, which lie far apart."""
    addresses = {name: FUNCTIONS_AT + 16 * index for index, name in enumerate(source.functions)}
    for index, variable in enumerate(stored_variables(source)):
        addresses[variable.name] = VARIABLES_AT + (index << 36)
    return addresses


def stored_variables(source: Source) -> list[Declaration]:
    return [
        v for v in source.variables.values() if v.space in ("global", "const") and not v.is_extern
    ]


class Layout:
    def __init__(self, source: Source, kernel: Function) -> None:
        self.parameters, self.parameter_bytes = packed(kernel.parameters)
        # Headers leave hundreds of variables that no code uses, and each would slow every launch.
        self.variables = [each for each in stored_variables(source) if each.name in source.words]
        self.uses_reserved = any(
            RESERVED in (each.body or "") for each in source.reached_from(kernel)
        )
        shared = source.shared_of(kernel)
        static, end = packed((each for each in shared if not each.is_extern), SHARED_START)
        dynamic = [each for each in shared if each.is_extern]
        self.static_shared_bytes = end - SHARED_START
        self.dynamic_start = aligned(end, max([16, *(each.alignment for each in dynamic)]))
        self.dynamic_name = dynamic[0].name if dynamic else ""
        self.static_shared = static
        self.addresses = addresses_in(source)
        self.addresses |= {each.name: offset for each, offset in static.items()}
        self.addresses |= {each.name: self.dynamic_start for each in dynamic}
        ordered = [*self.variables, *static]
        self.regions = {each.name: FIRST_VARIABLE + index for index, each in enumerate(ordered)}
        self.regions |= {each.name: FIRST_VARIABLE + len(ordered) for each in dynamic}
