"""A log's events, written where another process can read them even after this one has crashed.

They go to a block of shared memory as JSON, after a line with the block's number. A full block is
moved to a file of that name. An id is defined before the first event that uses it.
"""

from __future__ import annotations

import mmap
import os
import threading
from collections.abc import Iterator
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gpufake.ids import Table
from gpufake.machine.events import Begin, Event
from gpufake.machine.log import Log, Tables
from gpufake.machine.scopes import ModuleName
from gpufake.machine.streams import StreamInfo
from gpufake.meta.dtypes import BY_NAME, DType, record_type
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.plan import Engine, Plan, Work
from gpufake.sites import Site
from gpufake.symbolic.sizes import estimate


class _SiteIs(Event):
    id: int
    file: bytes
    line: int
    caller: int | None
    first_callers: tuple[tuple[bytes, int], ...]


class _ModuleIs(Event):
    id: int
    name: ModuleName


class _StreamIs(Event):
    info: StreamInfo


class _PlanIs(Event):
    """As much of it as the analyses read."""

    id: int
    name: str
    given: tuple[TensorMeta, ...]
    outputs: tuple[TensorMeta, ...]
    modes: tuple[int, ...]
    flops: int | float
    traffic: int | float | None
    dtype: DType | None
    engine: Engine
    work: tuple[str, tuple[Any, ...]] | None
    scratch: tuple[int, ...]
    repeated: tuple[int, ...] = ()


def _plain(value: Any) -> Any:
    """Symbols count at their hints."""
    if isinstance(value, TensorMeta):
        return value.shape, value.strides, value.dtype
    if isinstance(value, DType):
        return value.name if value.name in BY_NAME else value.itemsize
    return int(estimate(value) or 0)


def _typed(kind: type, value: Any) -> Any:
    if kind is TensorMeta:
        return tensor_meta(tuple(value[0]), tuple(value[1]), _typed(DType, value[2]))
    return BY_NAME.get(value) or record_type(np.dtype([("bytes", f"V{value}")]))


def _with_subclasses(kind: type[Event]) -> Iterator[type[Event]]:
    for each in kind.__subclasses__():
        yield each
        yield from _with_subclasses(each)


class Writer:
    """If it cannot write, it gives the journal up. The program never hears of that."""

    def __init__(self, log: Log, block: mmap.mmap, folder: Path) -> None:
        self._log, self._block, self._folder = log, block, folder
        self._encode = msgspec.json.Encoder(enc_hook=_plain).encode
        self._number = 0
        self._lock = threading.RLock()
        self._overflow: list[bytes] = []
        self._is_open = True
        block.write(b"0\n")
        self._write(Begin(os.getpid()))
        tables = log.tables
        self._tables: list[tuple[Table[Any], Any]] = [
            (tables.sites, self._define_site),
            (tables.modules, lambda key, name: self._write(_ModuleIs(key, name))),
            (tables.streams, lambda key, info: self._write(_StreamIs(info))),
            (tables.plans, self._define_plan),
        ]
        for table, define in self._tables:
            table.listener = define
            for key, value in list(table.items()):
                define(key, value)
        for event in log.events:
            self._write(event)
        log.watchers.append(self._write)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._log.watchers.remove(self._write)
            for table, _ in self._tables:
                table.listener = None

    def _define_site(self, key: int, site: Site) -> None:
        caller = site.caller.id if site.caller else None
        outer = tuple((os.fsencode(file), line) for file, line in site.first_callers)
        self._write(_SiteIs(key, os.fsencode(site.file), site.line, caller, outer))

    def _define_plan(self, key: int, plan: Plan) -> None:
        self._write(_PlanIs(*[getattr(plan, name) for name in _PlanIs.__struct_fields__]))

    def _write(self, event: Event) -> None:
        try:
            self._block.write(self._encode(event))
        except Exception:
            self._write_slowly(event)

    def _write_slowly(self, event: Event) -> None:
        with self._lock:
            try:
                self._overflow.append(self._encode(event))
                if len(self._overflow) == 1:  # Or else this is a finaliser within `_move_block`.
                    self._move_block()
            except BaseException as error:
                self._block[:1] = b"\0"
                self.close()
                if not isinstance(error, Exception):
                    raise

    def _move_block(self) -> None:
        block, overflow = self._block, self._overflow
        while overflow:
            block.seek(0, os.SEEK_END)  # Other threads then fail to write, and wait for the lock.
            count, partial = len(overflow), self._folder / "partial"
            partial.write_bytes(b"".join([block[:].rstrip(b"\0"), *overflow[:count]]))
            partial.replace(self._folder / str(self._number))
            self._number += 1
            header = b"%d\n" % self._number
            block[:] = header.ljust(len(block), b"\0")
            del overflow[:count]
        block.seek(len(header))


class Reader:
    """Plays a journal to a log of its own."""

    def __init__(self, block: mmap.mmap, folder: Path) -> None:
        self._block, self._folder = block, folder
        kinds: Any = reduce(or_, _with_subclasses(Event))
        self._decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(kinds, dec_hook=_typed)
        self.log = Log(Tables(Table(), Table()))
        self.blocks_read = 0

    def read_file(self) -> bool:
        """The next block, if it has been moved to a file. That is then deleted."""
        if not (path := self._folder / str(self.blocks_read)).exists():
            return False
        self._play(path.read_bytes())
        path.unlink()
        return True

    def read_rest(self) -> bool:
        """Once the writer has ended. Returns whether the journal was whole."""
        if not self._block[:1].isdigit():
            return False
        while self.read_file():
            pass
        if self._block[:].startswith(b"%d\n" % self.blocks_read):
            self._play(self._block[:].rstrip(b"\0"))
        self.log.flush()
        return True

    def _play(self, block: bytes) -> None:
        self.blocks_read += 1
        tables = self.log.tables
        for event in self._decoder.decode_lines(block.partition(b"\n")[2]):
            if type(event) is _PlanIs:
                fields = msgspec.structs.asdict(event)
                del fields["id"], fields["work"]
                plan = Plan(**fields, work=Work(*event.work) if event.work else None)
                plan.id = event.id
                tables.plans.define(plan.id, plan)
            elif type(event) is _SiteIs:
                caller = None if event.caller is None else tables.sites[event.caller]
                outer = tuple((os.fsdecode(file), line) for file, line in event.first_callers)
                site = Site(os.fsdecode(event.file), event.line, event.id, caller, outer)
                tables.sites[event.id] = site
            elif type(event) is _StreamIs:
                known = tables.streams.setdefault(event.info.id, event.info)
                known.libraries.update(event.info.libraries)
            elif type(event) is _ModuleIs:
                tables.modules[event.id] = event.name
            else:
                self.log.add(event)
