"""The arrays that one launch may reach, as the runtime's regions."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Mapping, Sequence

from gpufake.errors import UnsupportedError
from gpufake.ptx.arena import Arena
from gpufake.ptx.layout import FIRST_VARIABLE, NOWHERE, PARAMETERS, RESERVED_START, origin_of
from gpufake.ptx.module import Kernel
from gpufake.ptx.outcome import Buffer, Bytes
from gpufake.ptx.pointers import ANYWHERE, INDIRECT
from gpufake.ptx.runtime import records as r

_WORKSPACE_BYTES = 8
#: Marks for the widest access.
_ALL_UNWRITTEN = b"\1" * 16


def _host(array: Bytes | None, size: int) -> int:
    if array is None or not size:
        return 0
    if array.nbytes < size or not array.flags.c_contiguous:
        raise ValueError(f"a buffer of {size} bytes needs as many contiguous bytes on the host")
    return int(array.__array_interface__["data"][0])


class MemoryMap:
    def __init__(
        self,
        kernel: Kernel,
        dynamic_shared_bytes: int,
        parameters: bytes,
        buffers: Sequence[Buffer],
        variables: Mapping[str, Buffer],
        unknown_parameters: Sequence[tuple[int, int]],
    ) -> None:
        self.arena = Arena()
        self._kernel, self._parameters = kernel, parameters
        self.regions: list[r.Region] = []
        #: By index of region: the buffers, and the names of variables and shared arrays.
        self.buffers: dict[int, Buffer] = {}
        self.names: dict[int, str] = {}
        self._add(0, 0, r.LOCAL)
        self._add(
            r.PARAMETERS_AT, len(parameters), host=self.arena.holding(parameters), is_read_only=1
        )
        self._add(r.WORKSPACE_AT, _WORKSPACE_BYTES, host=self.arena.zeros(_WORKSPACE_BYTES))
        self._add_own(dynamic_shared_bytes, variables)
        self.first_buffer = len(self.regions)
        for buffer in buffers:
            self._add_buffer(buffer, buffer.address)
        self.buffer_count = len(buffers)
        # The caller's address for a variable is good too, since a parameter may hold it.
        for name, buffer in variables.items():
            self.names[len(self.regions)] = name
            self._add_buffer(buffer, buffer.address)
        if len(self.regions) > r.ORIGIN_INDEX:
            raise UnsupportedError(f"a kernel that can reach more than {r.ORIGIN_INDEX:,} arrays")
        self.pointers = self._pointers()
        self._describe_parameters(unknown_parameters)
        summary = kernel.code[1]
        self.may_read = self._reached(summary.read)
        self.may_write: dict[int, int] = {}
        for root, size in summary.written.items():
            for index in self._reached([root]):
                if not self.regions[index].is_read_only:
                    self.may_write[index] = min(size, self.may_write.get(index, size))
        self._by_address = sorted(
            (region.address, index)
            for index, region in enumerate(self.regions)
            if region.size or not index
        )
        self.cell_count = self._assign_cells()

    def _add(self, address: int, size: int, space: int = r.GLOBAL, **fields: int) -> None:
        self.regions.append(r.Region(origin_of(len(self.regions)), address, size, space, **fields))

    def _add_buffer(self, buffer: Buffer, address: int, is_constant: bool = False) -> None:
        self.buffers[len(self.regions)] = buffer
        arrays = (buffer.data, buffer.unwritten)
        is_new = buffer.is_new and buffer.data is None
        self._add(
            address,
            buffer.size,
            host=_host(buffer.data, buffer.size),
            unwritten=self.arena.holding(_ALL_UNWRITTEN)
            if is_new
            else _host(buffer.unwritten, buffer.size),
            is_new=is_new,
            is_read_only=is_constant
            or any(each is not None and not each.flags.writeable for each in arrays),
        )

    def _add_own(self, dynamic_shared_bytes: int, variables: Mapping[str, Buffer]) -> None:
        layout, module = self._kernel.layout, self._kernel.module
        for each in layout.variables:
            self.names[len(self.regions)] = each.name
            buffer = variables.get(each.name) or module.storage[each.name]
            self._add_buffer(buffer, layout.addresses[each.name], each.space == "const")
        self.shared_grain = self._kernel.code[1].smallest_shared_store.bit_length() - 1
        arrays = [(each.name, offset, each.size) for each, offset in layout.static_shared.items()]
        for name, offset, size in [
            *arrays,
            (layout.dynamic_name, layout.dynamic_start, dynamic_shared_bytes),
        ]:
            self.names[len(self.regions)] = name
            self._add(
                r.SHARED_WINDOW + offset, size, r.SHARED, is_watched=1, grain=self.shared_grain
            )
        if layout.uses_reserved:
            self._add(r.SHARED_WINDOW + RESERVED_START, r.SHARED_START - RESERVED_START, r.SHARED)

    def _pointers(self) -> dict[int, tuple[int, list[int]]]:
        """For each pointer among the parameters: its origin, and each region that it may mean."""
        hinted = {
            b.pointer_offset: index
            for index, b in self.buffers.items()
            if b.pointer_offset is not None
        }
        extents = [
            (index, self.regions[index].address, buffer.size)
            for index, buffer in self.buffers.items()
        ]
        pointers = {}
        for word, value in enumerate(
            struct.unpack_from(f"<{len(self._parameters) // 8}Q", self._parameters)
        ):
            if 8 * word in hinted:
                pointers[8 * word] = origin_of(hinted[8 * word]), [hinted[8 * word]]
            elif value and (near := [each for each in extents if 0 <= value - each[1] <= each[2]]):
                inside = [each for each in near if value < each[1] + each[2]] or near
                index, start, _ = max(inside, key=lambda each: (each[1] == value, each[2]))
                # The start of one view may be the middle of another.
                is_loose = start == value and any(each[1] < value for each in inside)
                pointers[8 * word] = (
                    origin_of(index) ^ r.LOOSE * is_loose,
                    [each[0] for each in inside],
                )
        return pointers

    def _describe_parameters(self, unknown: Sequence[tuple[int, int]]) -> None:
        region, size = self.regions[PARAMETERS], len(self._parameters)
        marks, origins = bytearray(size), bytearray(size)
        for offset, count in unknown:
            marks[offset : offset + count] = bytes([r.UNKNOWN]) * count
        for offset, (origin, _) in self.pointers.items():
            struct.pack_into("<I", origins, offset, origin)
        region.marks, region.origins = (
            self.arena.holding(bytes(marks)),
            self.arena.holding(bytes(origins)),
        )

    def _reached(self, roots: Iterable[str]) -> set[int]:
        reached: set[int] = set()
        for root in roots:
            if root == ANYWHERE:
                return set(self.buffers)
            if root == INDIRECT:
                reached.update(at for at, b in self.buffers.items() if b.pointer_offset is None)
            elif root.isdigit():
                reached.update(self.pointers.get(int(root), (0, ()))[1])
            elif self._kernel.layout.regions.get(root, NOWHERE) >= FIRST_VARIABLE:
                reached.add(self._kernel.layout.regions[root])
        return reached

    def _assign_cells(self) -> int:
        """Overlapping buffers share cells, so that a race through two views is seen."""
        groups: list[list[int]] = []
        end = 0
        for address, index in self._by_address:
            if index in self.buffers:
                if not groups or address >= end:
                    groups.append([])
                groups[-1].append(index)
                end = max(end, address + self.regions[index].size)
        count = 1
        for group in groups:
            if sizes := [self.may_write[index] for index in group if index in self.may_write]:
                grain = min(*sizes, 16).bit_length() - 1
                regions = [self.regions[index] for index in group]
                first = regions[0].address >> grain
                for region in regions:
                    region.is_watched, region.grain, region.first_cell = 1, grain, count - first
                count += (max(each.address + each.size for each in regions) >> grain) - first + 1
        return count

    def mixes_atomics(self) -> bool:
        """Whether memory that atomics change is also read, or has atomics of another kind."""
        groups = [
            {self.regions[n].first_cell for n in self._reached(roots) if self.regions[n].is_watched}
            for roots in self._kernel.code[1].uses
        ]
        return any(first & second for first, second in itertools.combinations(groups, 2))

    def spans(self) -> tuple[int, int]:
        """The address of the table by which the runtime looks addresses up, and its length."""
        numbers, widest, end = [], NOWHERE, 0
        for address, index in self._by_address:
            if address + self.regions[index].size > end:
                widest, end = index, address + self.regions[index].size
            numbers += [address, widest]
        return self.arena.holding(struct.pack(f"<{len(numbers)}q", *numbers)), len(numbers) // 2

    def table(self) -> bytes:
        return b"".join(map(bytes, self.regions))

    def buffer_index(self, region: int) -> int | None:
        index = region - self.first_buffer
        return index if 0 <= index < self.buffer_count else None
