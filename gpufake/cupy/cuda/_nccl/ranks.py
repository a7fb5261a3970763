"""One rank of a communicator, and how it finds the others."""

from __future__ import annotations

import itertools
import os
import pickle
import sys
import threading
import weakref
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gpufake.cupy.cuda._nccl.cliques import CREATION, Clique, LocalWorld
from gpufake.cupy.cuda._nccl.errors import CUDA_ERROR, INVALID_USAGE, NcclMemoryError, failure
from gpufake.errors import UnsupportedError
from gpufake.machine.gpu import Gpu
from gpufake.machine.ranks import communicators, link
from gpufake.machine.ranks.calls import Call, Group, Need, compact
from gpufake.machine.ranks.world import Pending, World
from gpufake.machine.streams import Mark

#: A process's threads share the connection over which it joins.
_joining = threading.Lock()


class _Cliques(weakref.WeakValueDictionary[tuple[bytes, int], Clique]):
    """By unique id and size."""


class Rank:
    """`index` is its number in its communicator. A world's numbers are those before any split."""

    world: World
    group: Group
    #: The ranks that live in its world: itself, and those that it shares a split with.
    _family: weakref.WeakSet[Rank]

    def __init__(self, gpu: Gpu, index: int, size: int, unique_id: bytes = b"") -> None:
        self.gpu, self.index, self.size, self.unique_id = gpu, index, size, unique_id
        self.is_usable = False
        #: The end of its last launch.
        self.last: Mark | None = None
        self._splits = itertools.count()
        self._process = os.getpid()
        if not communicators.take_memory(gpu, "CuPy's memory pool"):
            raise NcclMemoryError(CUDA_ERROR)
        self._give_back = weakref.finalize(self, communicators.give_back_memory, gpu)
        self._give_back.atexit = False

    def check_process(self) -> None:
        if self._process != os.getpid():
            raise UnsupportedError("an NCCL communicator that was made before a fork")

    def close(self) -> None:
        self._give_back()
        if self.is_usable and self._process == os.getpid():
            self._family.discard(self)
            # A rank that is failing has yet to say so, and the others must not be taken to hang.
            if not self._family and sys.exception() is None:
                self.world.leave()
        self.is_usable = False

    def split(self, color: int, key: int) -> Rank | None:
        choices = self._hear(self._tell(Call(self.group, "commSplit"), (color, key)))
        number = zlib.crc32(repr((self.group, next(self._splits), color)).encode()) + 1
        if len(choices) < self.size:
            raise UnsupportedError("commSplit among ranks that do not run", "use --ranks all")
        if color == -1:
            return None
        alike = [rank for rank in self.group.members if choices[rank][0] == color]
        members = compact(sorted(alike, key=lambda rank: choices[rank][1]))
        child = Rank(self.gpu, members.index(self.world.rank), len(members))
        child._enter(self.world, Group(members, number), self._family)
        child.is_usable = True
        return child

    def _enter(self, world: World, group: Group, family: weakref.WeakSet[Rank]) -> None:
        self.world, self.group, self._family = world, group, family
        family.add(self)

    def _tell(self, call: Call, fact: object) -> Pending:
        call.payload = pickle.dumps(fact)
        return self.world.post(call, None)

    def _hear(self, pending: Pending) -> dict[int, Any]:
        """By rank: what each that runs has told the others."""
        answer = self.world.complete(pending, Need.HOST, None)
        assert answer is not None
        return {rank: pickle.loads(each) for rank, each in answer.payloads.items() if each}

    def _find_world(self, is_local: bool) -> World:
        runtime, line, key = self.gpu.runtime, link.active, (self.unique_id, self.size)
        cliques = runtime.extension(_Cliques)
        if line is not None and not is_local and key not in cliques:
            is_launched = line.launch is not None and line.launch[2] == self.size
            if line.launch is not None and is_launched and line.launch[1] != self.index:
                raise UnsupportedError(
                    "an NCCL communicator that numbers a job's ranks in another order",
                    "give each process its RANK, and reorder with commSplit",
                )
            world, own_rank = World(runtime, self.index, self.size), line.rank
            # A launcher may have left some ranks out on purpose.
            is_whole = line.launch is None and self.size <= len(runtime.gpus)
            world.join(self.unique_id.hex(), is_whole)
            if world.has_joined or is_launched:
                return world
            line.rank = own_rank
        clique = cliques.setdefault(key, Clique(self.size))
        return LocalWorld(runtime, self.index, self.size, clique)

    def _physical_gpu(self) -> int | None:
        """Processes may number the GPUs differently."""
        if isinstance(self.world, LocalWorld):
            return self.gpu.index
        neighbours = self.gpu.runtime.neighbours
        return None if neighbours is None else neighbours.gpus.get(self.gpu.index)


def connect(ranks: Sequence[Rank]) -> None:
    """Returns once all the other ranks of these ranks' communicators have been made too."""
    counts, told = Counter(each.unique_id for each in ranks), []
    try:
        for rank in ranks:
            with _joining:
                world = rank._find_world(counts[rank.unique_id] >= rank.size)
            rank._enter(world, Group(range(rank.size)), weakref.WeakSet())
            call = Call(rank.group, CREATION, {"unique id": rank.unique_id[:4].hex()})
            told.append(rank._tell(call, rank._physical_gpu()))
        heard = [rank._hear(pending) for rank, pending in zip(ranks, told, strict=True)]
        for places in heard:
            gpus = [each for each in places.values() if each is not None]
            if len(set(gpus)) < len(gpus):
                raise failure(INVALID_USAGE, "Two ranks of a communicator are on the same GPU.")
    except BaseException:
        for rank in ranks:
            rank.close()
        raise
    for rank in ranks:
        rank.is_usable = True
