"""`cupy.cuda.nccl`: collectives, sends and receives between GPUs, in one process or several."""

from __future__ import annotations

import operator
import os
from functools import partial
from typing import Any, Final, NoReturn

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.queues import stream_at
from gpufake.cupy.cuda._nccl import values
from gpufake.cupy.cuda._nccl.errors import CUDA_ERROR, INVALID_ARGUMENT, INVALID_USAGE, failure
from gpufake.cupy.cuda._nccl.errors import NcclError as NcclError
from gpufake.cupy.cuda._nccl.launches import Part, grouped, thread_group
from gpufake.cupy.cuda._nccl.ranks import Rank
from gpufake.cupy.cuda._pointers import place_at
from gpufake.cupy.cuda._raw_copies import as_byte_count
from gpufake.errors import UnsupportedError
from gpufake.machine.dispatcher import infer
from gpufake.machine.ranks.calls import Call
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.meta.dtypes import BY_NAME, DType
from gpufake.symbolic.sizes import guard_or_false

available = True

NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN, NCCL_AVG = range(5)
NCCL_INT8 = NCCL_CHAR = 0
NCCL_UINT8 = 1
NCCL_INT32 = NCCL_INT = 2
NCCL_UINT32 = 3
NCCL_INT64 = 4
NCCL_UINT64 = 5
NCCL_FLOAT16 = NCCL_HALF = 6
NCCL_FLOAT32 = NCCL_FLOAT = 7
NCCL_FLOAT64 = NCCL_DOUBLE = 8
NCCL_BFLOAT16 = 9

#: 2.27.7, which CuPy's wheel is built for.
_VERSION: Final = 22707
_ID_BYTES: Final = 128
#: In the order of NCCL's codes. The next two codes are for float8.
_DTYPES: Final = (
    *("int8", "uint8", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "bfloat16"),
)


def get_version() -> int:
    return _VERSION


def get_build_version() -> int:
    return _VERSION


def get_unique_id() -> bytes:
    return os.urandom(_ID_BYTES)


def check_status(status: int) -> None:
    if status:
        raise NcclError(status)


def groupStart() -> None:
    thread_group().depth += 1


def groupEnd() -> None:
    thread_group().end()


class NcclConfig:
    def __init__(self, split_share: int = 0) -> None:
        self._split_share = operator.index(split_share)

    @property
    def split_share(self) -> int:
        return self._split_share


class NcclCommunicator:
    _rank: Rank | None = None

    def __init__(
        self, ndev: int, commId: bytes, rank: int, config: NcclConfig | None = None
    ) -> None:
        size, index = operator.index(ndev), operator.index(rank)
        _check_type("commId", commId, bytes)
        _check_config(config)
        if len(commId) != _ID_BYTES:
            raise ValueError(f"commId length {len(commId)} != {_ID_BYTES}.")
        with grouped() as group:
            _check_rank("rank", index, size)
            self._rank = Rank(current().gpu, index, size, commId)
            group.new_ranks.append(self._rank)

    @staticmethod
    def initAll(devices: int | list[int]) -> list[NcclCommunicator]:
        if not isinstance(devices, int | list):
            raise ValueError('"devices" should be an int or a list of int.')
        listed = range(devices) if isinstance(devices, int) else devices
        ordinals, gpus = list(map(operator.index, listed)), current().runtime.gpus
        with grouped() as group:
            if isinstance(devices, int) and devices < 0:
                raise failure(INVALID_ARGUMENT, f"{devices} devices were asked for.")
            for ordinal in ordinals:
                if not 0 <= ordinal < len(gpus):
                    cause = f"Device {ordinal} was asked for, and this machine has {len(gpus)}."
                    raise failure(INVALID_ARGUMENT, cause)
            if len(set(ordinals)) < len(ordinals):
                raise failure(INVALID_USAGE, "Two ranks of a communicator are on the same GPU.")
            size, unique_id = len(ordinals), get_unique_id()
            ranks = [Rank(gpus[each], n, size, unique_id) for n, each in enumerate(ordinals)]
            group.new_ranks += ranks
        return [_wrap(each) for each in ranks]

    def commSplit(
        self, color: int, key: int, config: NcclConfig | None = None
    ) -> NcclCommunicator | None:
        _check_config(config)
        if thread_group().depth:
            raise UnsupportedError("cupy.cuda.nccl.NcclCommunicator.commSplit inside a group")
        child = self._live().split(operator.index(color), operator.index(key))
        return None if child is None else _wrap(child)

    @property
    def comm(self) -> int:
        if self._rank is None:
            return 0
        raise UnsupportedError("cupy.cuda.nccl.NcclCommunicator.comm", "only real NCCL can use it")

    def __reduce__(self) -> NoReturn:
        raise TypeError("no default __reduce__ due to non-trivial __cinit__")

    def destroy(self) -> None:
        rank, self._rank = self._rank, None
        if rank is not None:
            rank.close()

    def abort(self) -> None:
        self.destroy()

    def device_id(self) -> int:
        return self._live().gpu.index

    def rank_id(self) -> int:
        return self._live().index

    def size(self) -> int:
        return self._live().size

    def check_async_error(self) -> None:
        self._live()

    def allReduce(
        self, sendbuf: int, recvbuf: int, count: int, datatype: int, op: int, stream: int
    ) -> None:
        with grouped():
            call = _Request(self._live(), "allReduce", count, datatype, stream)
            receive = call.reduction(op)
            call.add("all_reduce", call.buffer(sendbuf), call.buffer(recvbuf), receive)

    def reduce(
        self, sendbuf: int, recvbuf: int, count: int, datatype: int, op: int, root: int, stream: int
    ) -> None:
        with grouped():
            call = _Request(self._live(), "reduce", count, datatype, stream)
            receive, is_root = call.reduction(op), call.is_root(root)
            target = call.buffer(recvbuf) if is_root else None
            call.add("reduce", call.buffer(sendbuf), target, receive)

    def broadcast(
        self, sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, stream: int
    ) -> None:
        with grouped():
            call = _Request(self._live(), "broadcast", count, datatype, stream)
            is_root = call.is_root(root)
            source = call.buffer(sendbuff) if is_root else None
            target = None if is_root and sendbuff == recvbuff else call.buffer(recvbuff)
            call.add("broadcast", source, target, call.sent_by(root))

    def bcast(self, buff: int, count: int, datatype: int, root: int, stream: int) -> None:
        self.broadcast(buff, buff, count, datatype, root, stream)

    def reduceScatter(
        self, sendbuf: int, recvbuf: int, recvcount: int, datatype: int, op: int, stream: int
    ) -> None:
        with grouped():
            call = _Request(rank := self._live(), "reduceScatter", recvcount, datatype, stream)
            receive = call.reduction(op, rank.index)
            source, target = call.buffer(sendbuf, rank.size), call.buffer(recvbuf)
            call.add("reduce_scatter", source, target, receive, -rank.index)

    def allGather(self, sendbuf: int, recvbuf: int, count: int, datatype: int, stream: int) -> None:
        with grouped():
            call = _Request(rank := self._live(), "allGather", count, datatype, stream)
            source, target = call.buffer(sendbuf), call.buffer(recvbuf, rank.size)
            call.add("all_gather", source, target, values.gathered, rank.index)

    def send(self, sendbuf: int, count: int, datatype: int, peer: int, stream: int) -> None:
        with grouped():
            call = _Request(self._live(), "send", count, datatype, stream, peer)
            call.add("send", call.buffer(sendbuf), None, lambda given: None)

    def recv(self, recvbuf: int, count: int, datatype: int, peer: int, stream: int) -> None:
        with grouped():
            call = _Request(self._live(), "recv", count, datatype, stream, peer)
            call.add("recv", None, call.buffer(recvbuf), call.sent_by(peer))

    def _live(self) -> Rank:
        if self._rank is None:
            raise failure(INVALID_ARGUMENT, "The communicator has been destroyed.")
        if not self._rank.is_usable:
            raise failure(INVALID_ARGUMENT, "The group that makes the communicator has not ended.")
        self._rank.check_process()
        if self._rank.gpu.runtime is not current().runtime:
            raise RuntimeError("this communicator belongs to another gpufake.Machine")
        return self._rank


class _Request:
    """Checks the arguments of one call, and adds it to the thread's group."""

    def __init__(
        self,
        rank: Rank,
        operation: str,
        count: int,
        datatype: int,
        stream: int,
        peer: int | None = None,
    ) -> None:
        self._rank, self._count = rank, int(as_byte_count(operator.index(count)))
        self._dtype, self._stream = _dtype_of(datatype), _stream_of(rank, stream)
        self._nbytes = self._count * self._dtype.itemsize
        # What NCCL only moves, it moves as bytes. The type matters to a reduction alone.
        self._terms = {"size": f"{self._nbytes:,} bytes"}
        self._call = Call(rank.group, operation, self._terms)
        if peer is not None:
            _check_rank("peer", peer, rank.size)
            self._call.direction, self._call.peer = operation, rank.group.members[peer]

    def is_root(self, root: int) -> bool:
        _check_rank("root", root, self._rank.size)
        self._terms["root"] = str(operator.index(root))
        return operator.index(root) == self._rank.index

    def sent_by(self, member: int) -> values.Receiver:
        self._call.source = self._rank.group.members[member]
        return partial(values.sent_by, operator.index(member))

    def reduction(self, op: int, share: int = 0) -> values.Receiver:
        if not 0 <= operator.index(op) < len(values.REDUCTIONS):
            raise failure(INVALID_ARGUMENT, f"{op} is not one of NCCL's reductions.")
        name = list(values.REDUCTIONS)[op]
        self._terms |= {"dtype": self._dtype.name, "reduction": name}
        elements = slice(share * self._count, (share + 1) * self._count)
        return partial(values.reduced, name, self._dtype.kind == "f", elements)

    def buffer(self, address: int, shares: int = 1) -> ndarray | None:
        operator.index(address)
        if not self._count:
            return None
        (storage, offset), nbytes = place_at(address), self._nbytes * shares
        if storage.device is not self._rank.gpu:
            raise UnsupportedError(
                "an NCCL buffer on another GPU than its communicator's",
                f"the buffer is on {storage.device.name}, the rank on {self._rank.gpu.name}",
            )
        if guard_or_false(offset + nbytes > storage.nbytes):
            message = (
                f"{self._call.operation} uses {nbytes:,} bytes at offset {offset} "
                f"of an allocation of {storage.nbytes}"
            )
            current().runtime.note("out-of-bounds", "error", message)
        meta = infer("cupy.empty", self._dtype, "C", self._count * shares)
        return ndarray._over(meta, storage, offset)

    def add(
        self,
        name: str,
        source: ndarray | None,
        target: ndarray | None,
        receive: values.Receiver,
        shift: int = 0,
    ) -> None:
        """In place, the source starts `shift` shares after the target."""
        if self._count or self._call.direction:  # NCCL drops an empty collective.
            place = self._rank, self._call, name, self._stream
            thread_group().parts.append(Part(*place, source, target, receive, shift * self._nbytes))


def _wrap(rank: Rank) -> NcclCommunicator:
    communicator = object.__new__(NcclCommunicator)
    communicator._rank = rank
    return communicator


def _dtype_of(datatype: int) -> DType:
    if 0 <= operator.index(datatype) < len(_DTYPES):
        return BY_NAME[_DTYPES[datatype]]
    if datatype - len(_DTYPES) in (0, 1):
        raise UnsupportedError("NCCL's float8 types")
    raise failure(INVALID_ARGUMENT, f"{datatype} is not one of NCCL's types.")


def _stream_of(rank: Rank, handle: int) -> Stream:
    with (context := current()).on_device(rank.gpu.index):
        stream = stream_at(handle)
    if stream.device is not rank.gpu:
        cause = f"The stream is of {stream.device.name}, the communicator of {rank.gpu.name}."
        raise failure(CUDA_ERROR, cause)
    if stream in context.capturing:
        raise UnsupportedError("cupy.cuda.nccl in a stream capture")
    return stream


def _check_rank(role: str, rank: int, size: int) -> None:
    if not 0 <= operator.index(rank) < size:
        raise failure(INVALID_ARGUMENT, f"The {role} is {rank}, and there are {size} ranks.")


def _check_type(name: str, value: Any, expected: type) -> None:
    if not isinstance(value, expected):
        raise TypeError(
            f"Argument '{name}' has incorrect type "
            f"(expected {expected.__name__}, got {type(value).__name__})"
        )


def _check_config(config: NcclConfig | None) -> None:
    if config is not None:
        _check_type("config", config, NcclConfig)
