"""Values that are computed only if something reads them.

A deferred launch keeps a snapshot of each operand, which later writes to the operand leave alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from gpufake.machine import computation
from gpufake.machine.storage_bytes import Compute, Uses, covers_storage, forget_storage, share
from gpufake.meta.storage import UNWRITTEN, Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import WRITE, Plan

_Function = TypeVar("_Function", bound=Compute)

#: One read computes about this many elements at most, in a chain of this many launches.
MAX_WORK, MAX_DEPTH = 1 << 28, 1000


class Spread(Enum):
    """What a launch makes of operands that each hold one value throughout."""

    #: One value, which operands of one element give too. Pointwise work does that, and `max`.
    SAME = auto()
    #: That value, times the number of elements that go into each result.
    SUMMED = auto()
    VARIED = auto()


class Later(NamedTuple):
    spread: Spread
    #: The launch's parameters, in a form that keeps no device memory alive.
    params: Sequence[object]


def deferrable(
    describe: Callable[..., Later | None], has_plain_params: bool = False
) -> Callable[[_Function], _Function]:
    """Marks a CPU implementation that gives the same results whenever and however often it runs.

    `describe` takes the plan and the parameters, and returns None for a launch that does not.
    With `has_plain_params` it never does, and the parameters can be kept as they are.
    """

    def mark(compute: _Function) -> _Function:
        compute.describe_for_later = describe  # type: ignore[attr-defined]
        if has_plain_params:
            compute.has_plain_params = True  # type: ignore[attr-defined]
        return compute

    return mark


pointwise = deferrable(lambda plan, *params: Later(Spread.SAME, params), has_plain_params=True)
repeatable = deferrable(lambda plan, *params: Later(Spread.VARIED, params))
pointwise(computation.zero_fill)


def describe(plan: Plan, compute: Compute, params: Sequence[object]) -> Later | None:
    describer = getattr(compute, "describe_for_later", None)
    return None if describer is None else describer(plan, *params)


class _Snapshot(Storage):
    """What a storage holds at one moment, or will hold once `launch` has been computed."""

    launch: _Launch | None = None

    def __init__(self, like: Storage) -> None:
        super().__init__(address=like.address, segment=-1, nbytes=like.nbytes)
        self.device = like.device


class _Launch:
    def __init__(self, plan: Plan, compute: Compute, params: Sequence[object]) -> None:
        self._call = plan, compute, params
        #: Over snapshots. A written operand lies over the snapshot of its result.
        self.uses: list[tuple[FakeTensor, int]] = []
        #: For each result, what its storage held before.
        self.starts: dict[_Snapshot, _Snapshot] = {}
        self.work = self.depth = 0

    def waiting_for(self) -> set[_Launch]:
        snapshots: list[Any] = [*self.starts.values(), *(each._storage for each, _ in self.uses)]
        return {each.launch for each in snapshots} - {None, self}

    def run(self) -> None:
        for result, start in self.starts.items():
            share(start, result)
        plan, compute, params = self._call
        if (cause := computation.obstacle(self.uses)) is not None:
            computation.forget_written(self.uses, cause)
        else:
            computation.run(plan, self.uses, compute, params, is_real=False)
        for result in self.starts:
            result.launch = None
        self.uses, self.starts = [], {}


def defer(plan: Plan, uses: Uses, compute: Compute, later: Later) -> bool:
    """False if a read would then have too much to compute."""
    launch = _Launch(plan, compute, later.params)
    results = {t._storage: _Snapshot(t._storage) for t, mode in uses if mode & WRITE}
    for storage, result in results.items():
        own = [(tensor, mode) for tensor, mode in uses if tensor._storage is storage]
        is_replaced = all(mode == WRITE and covers_storage(tensor) for tensor, mode in own)
        launch.starts[result] = _Snapshot(storage) if is_replaced else _snapshot(storage)
        result.assumption = storage.assumption
    for tensor, mode in uses:
        seen = results.get(tensor._storage) or _snapshot(tensor._storage)
        launch.uses.append((over(seen, tensor), mode))
    earlier = launch.waiting_for()
    own_work = max([int(plan.flops), *(int(tensor._layout.size) for tensor, _ in uses)])
    launch.work = own_work + sum(each.work for each in earlier)
    launch.depth = 1 + max((each.depth for each in earlier), default=0)
    if launch.work > MAX_WORK or launch.depth > MAX_DEPTH:
        return False
    for storage, result in results.items():
        result.launch, assumption = launch, storage.assumption
        forget_storage(storage, UNWRITTEN)
        storage.deferred, storage.cause, storage.assumption = result, None, assumption
    return True


def over(storage: Storage, like: FakeTensor) -> FakeTensor:
    tensor = FakeTensor()
    tensor._storage, tensor._layout, tensor._offset = storage, like._layout, like._offset
    return tensor


def _snapshot(storage: Storage) -> _Snapshot:
    if isinstance(taken := storage.deferred, _Snapshot):
        taken.assumption = storage.assumption
        return taken
    share(storage, taken := _Snapshot(storage))
    return taken


def take_up_postponed(tensors: Sequence[FakeTensor]) -> bool:
    """Whether any was the result of a launch that `postponing.py` had only noted."""
    postponed = [each._storage for each in tensors if callable(each._storage.deferred)]
    for storage in postponed:
        _take_up(storage)
    return bool(postponed)


def _take_up(storage: Storage) -> None:
    if callable(storage.deferred):
        storage.deferred(storage)


def settle(storage: Storage) -> None:
    """Compute what has been left for later, if anything has."""
    _take_up(storage)
    if not isinstance(result := storage.deferred, _Snapshot):
        return
    # A chain may be longer than Python's stack is deep.
    pending = [result.launch] if result.launch else []
    while pending:
        if earlier := pending[-1].waiting_for():
            pending.append(earlier.pop())
        else:
            pending.pop().run()
    assumption = storage.assumption
    share(result, storage)
    storage.assumption = assumption
