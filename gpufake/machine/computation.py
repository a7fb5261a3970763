"""Runs the CPU implementation of one launch, over the bytes of its storages."""

from __future__ import annotations

import mmap
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpufake.errors import ComputationError, UnsupportedError
from gpufake.machine import host_budget, uninitialised
from gpufake.machine.storage_bytes import (
    MAX_AXES,
    Compute,
    HostArray,
    UndefinedValueError,
    Uses,
    attach,
    byte_view,
    compute_and_mark,
    counted,
    covers_storage,
    element_of_constant,
    fills_storage,
    forget_storage,
    forget_tensor,
    hold,
    is_concrete,
    is_inside,
)
from gpufake.meta.storage import UNWRITTEN, Assumption, Cause, Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import PARTIAL, READ, UNCERTAIN, WRITE, Plan

_Function = TypeVar("_Function", bound=Compute)

NOT_RUN = "gpufake did not compute this launch on the CPU"
_SYMBOLIC = Cause("an array of symbolic size", "only arrays of plain sizes have values")
_OUTSIDE = Cause("a view that reaches outside its allocation", "a GPU would read other memory")
_TOO_MANY_AXES = Cause(f"a tensor of more than {MAX_AXES} dimensions", "NumPy cannot hold it")
_RECAST = Cause("a large constant array, seen as another type", "its elements then differ")
#: NumPy refuses some inputs that a GPU lets through. An unknown result is then the honest one.
_REFUSALS = (ArithmeticError, ValueError, TypeError, IndexError)
#: A constant up to this size is written out when its bytes are needed.
_MAX_SPREAD = 64 << 10
_LARGE_TEMPORARY = 256 << 20
_WORTH_SKIPPING = 1 << 20
_SILENCE: Any = ("ignore", None, RuntimeWarning, None, 0)


class _Thread(threading.local):
    is_computing = False
    is_assuming = False
    skips_large = False


_thread = _Thread()


def is_computing() -> bool:
    """Whether the CPU implementation that asks was called under `--values real`."""
    return _thread.is_computing


def is_assuming() -> bool:
    """Whether its inputs stand in for unknown ones, so that what it finds in them is no finding."""
    return _thread.is_assuming


@contextmanager
def skipping_large_results() -> Iterator[None]:
    """For the steps of a function whose result is computed apart. They are left unknown."""
    before, _thread.skips_large = _thread.skips_large, True
    try:
        yield
    finally:
        _thread.skips_large = before


def adopt(tensor: FakeTensor, result: HostArray) -> bool:
    """Make an array that nothing else uses the tensor's memory, if it is laid out just so."""
    meta, storage = tensor._layout, tensor._storage
    is_alike = (result.dtype, result.shape) == (meta.dtype.host, meta.shape)
    if not (is_alike and result.strides == meta.strides and result.flags.carray):
        return False
    if storage.data is not None or not storage.device.has_real_values or not fills_storage(tensor):
        return False
    hold(storage, result.reshape(-1).view(np.uint8))
    storage.committed = result.nbytes
    return True


@lru_cache(maxsize=4096)
def written_by(kernel: str, reason: str = NOT_RUN) -> Cause:
    return Cause(f"what the kernel {kernel} wrote", reason)


def overwrites(compute: _Function) -> _Function:
    """Marks a CPU implementation that writes all of each output, so that none needs clearing."""
    compute.overwrites = True  # type: ignore[attr-defined]
    return compute


def zero_fill(target: HostArray) -> None:
    """A CPU implementation that costs nothing on a storage that nothing has written."""
    target[...] = np.zeros((), target.dtype)


def is_placed(tensor: FakeTensor) -> bool:
    return _misfit(tensor) is None


def _misfit(tensor: FakeTensor) -> Cause | None:
    """Why a tensor can have no values, whatever its storage holds."""
    if not is_concrete(tensor):
        return _SYMBOLIC
    if not is_inside(tensor):
        return _OUTSIDE
    return _TOO_MANY_AXES if len(tensor._layout.shape) > MAX_AXES else None


def cause_of(tensor: FakeTensor) -> Cause | None:
    """Why some of the tensor's values are unknown; None if all are known, or are left for later."""
    storage = tensor._storage
    if (misfit := _misfit(tensor)) is not None or tensor._layout.is_empty:
        return misfit
    if storage.constant is not None:
        is_whole = storage.nbytes <= _MAX_SPREAD or element_of_constant(tensor) is not None
        return None if is_whole else _RECAST
    if storage.cause is None or _is_new(storage):
        return None
    if storage.data is None:
        return storage.cause
    is_unknown = storage.unknown is not None and byte_view(tensor, storage.unknown).any()
    return storage.cause if is_unknown else None


def _is_new(storage: Storage) -> bool:
    """Whether nothing has written it, and yet it can be read."""
    return storage.cause is UNWRITTEN and storage.device.has_real_values


def obstacle(uses: Uses) -> Cause | None:
    """Memory that was never written comes last, since a kernel may be run on that."""
    found = None
    for tensor, mode in uses:
        cause = cause_of(tensor) if mode & READ else _misfit(tensor)
        if cause is not None and cause is not UNWRITTEN:
            return cause
        found = found or cause
    return found


def is_skipped(uses: Uses) -> bool:
    return _thread.skips_large and any(
        mode & WRITE and is_concrete(tensor) and tensor._layout.nbytes >= _WORTH_SKIPPING
        for tensor, mode in uses
    )


def assume(tensor: FakeTensor, mode: int, assumption: Assumption | None) -> None:
    """Say what a write rests on. What it left of the storage keeps its own assumption."""
    storage, old = tensor._storage, tensor._storage.assumption
    if old is not None and not (mode == WRITE and is_placed(tensor) and covers_storage(tensor)):
        assumption = old if assumption is None or old.rank > assumption.rank else assumption
    is_blank = storage.cause is not None and storage.data is None
    storage.assumption = None if is_blank else assumption


def succeeds(attempt: Callable[[], object]) -> bool:
    """Run a CPU implementation on values that are not the GPU's. A failure means nothing then."""
    was_assuming, _thread.is_assuming = _thread.is_assuming, True
    try:
        with np.errstate(all="ignore"):
            attempt()
    except _REFUSALS:
        return False
    finally:
        _thread.is_assuming = was_assuming
    return True


def run(plan: Plan, uses: Uses, compute: Compute, params: Sequence[object], is_real: bool) -> None:
    """Every operand that is read must be known. Only real values treat a failure as a fault."""
    name = plan.name
    if (
        compute is zero_fill
        and (target := uses[0][0]._storage).data is None
        and fills_storage(uses[0][0])
    ):
        hold(target, _zeros(target))
        return
    # A GPU gives no warnings. `catch_warnings` would not be safe with several threads.
    filters: Any = warnings.filters
    filters.insert(0, _SILENCE)
    before = _thread.is_computing, _thread.is_assuming
    _thread.is_computing = is_real
    _thread.is_assuming = any(mode & READ and each._storage.assumption for each, mode in uses)
    try:
        writes_all = hasattr(compute, "overwrites")
        if is_real:
            _commit(name, uses, copies_inputs=not writes_all)
        # Written storages may be given new bytes, which those that are read must then see too.
        read = {tensor._storage for tensor, mode in uses if mode & READ}
        made = {
            position: view(tensor, mode | READ * (tensor._storage in read), writes_all)
            for position, (tensor, mode) in enumerate(uses)
            if mode & WRITE
        }
        views = [made[i] if i in made else view(t, mode) for i, (t, mode) in enumerate(uses)]
        call = partial(compute, *params, *views)
        with np.errstate(all="ignore"):
            if is_real and any(tensor._storage.garbage for tensor, _ in uses):
                describe = getattr(compute, "describe_for_later", None)
                trial = partial(succeeds, call) if describe and describe(plan, *params) else None
                uninitialised.follow(name, uses, partial(compute_and_mark, uses, call), trial)
            else:
                compute_and_mark(uses, call)
    except UndefinedValueError as error:
        undefined = Cause(written_by(name).subject, str(error), is_ordinary=False)
        forget_written(uses, error.cause or undefined)
    except BaseException as error:
        forget_written(uses, written_by(name, "its computation on the CPU did not finish"))
        if isinstance(error, MemoryError):
            raise host_budget.too_large(f"the work of {name}", str(error) or "no memory") from None
        if not isinstance(error, _REFUSALS):
            raise
        if is_real:
            raise ComputationError(f"{name} on the CPU", str(error)) from error
    finally:
        _thread.is_computing, _thread.is_assuming = before
        if _SILENCE in filters:
            filters.remove(_SILENCE)


def _commit(name: str, uses: Uses, *, copies_inputs: bool) -> None:
    """Make sure that the host has room for the pages which the launch is first to write."""
    for tensor, mode in uses:
        storage = tensor._storage
        if copies_inputs and mode == READ and tensor._layout.nbytes >= _LARGE_TEMPORARY:
            # An input may be untouched or broadcast, and so far larger than the memory it takes.
            host_budget.require(int(tensor._layout.nbytes), f"the input of {name}")
        if mode & WRITE and (untouched := int(storage.nbytes) - storage.committed):
            nbytes = min(untouched, _bytes_touched(tensor, mode, uses))
            # NumPy often builds a result apart, before it is copied into place.
            host_budget.require(nbytes, f"the result of {name}", working_bytes=nbytes)
            storage.committed += nbytes


def _bytes_touched(tensor: FakeTensor, mode: int, uses: Uses) -> int:
    low, high = tensor._layout.extent
    count = tensor._layout.size
    if mode & PARTIAL:  # A scatter writes no more elements than it is given.
        count = max((each._layout.size for each, _ in uses if each is not tensor), default=count)
    return int(min(high - low, count * mmap.PAGESIZE))


def view(tensor: FakeTensor, mode: int, writes_all: bool = False) -> HostArray:
    """A NumPy view through which to use the tensor in that mode."""
    storage, meta = tensor._storage, tensor._layout
    if meta.is_empty:
        return np.empty(meta.shape, meta.dtype.host)
    data = storage.data
    if data is None and storage.constant is not None and not mode & WRITE:
        if storage.nbytes > _MAX_SPREAD:
            strides = (0,) * meta.ndim
            return np.ndarray(meta.shape, meta.dtype.host, element_of_constant(tensor), 0, strides)
        data = _spread(storage)
    elif data is None and mode == WRITE and fills_storage(tensor):
        nbytes = int(storage.nbytes)
        if not storage.device.has_real_values:
            data = _zeros(storage)
        else:
            data = host_budget.to_overwrite(nbytes) if writes_all else np.zeros(nbytes, np.uint8)
        hold(storage, data)
    elif data is None or (mode & WRITE and storage.shares_data):
        was_new = _is_new(storage)
        data = make_writable(storage)
        if was_new:
            uninitialised.begin(storage, mode)
    return np.ndarray(meta.shape, meta.dtype.host, data, tensor._offset, meta.strides)


def hold_as_bytes(storage: Storage) -> None:
    """For code that looks only at `data`. A storage that is unknown throughout gets none."""
    if (
        storage.nbytes
        and storage.data is None
        and (storage.constant is not None or _is_new(storage))
    ):
        make_writable(storage)


def make_writable(storage: Storage) -> NDArray[np.uint8]:
    """Give a storage bytes of its own, with what it holds. Nothing of it may be left for later."""
    if storage.data is not None:
        if storage.shares_data:
            attach(storage, counted(storage.data.copy()))
    elif storage.constant is not None:
        attach(storage, counted(_spread(storage)))
    elif _is_new(storage):
        hold(storage, _zeros(storage))
    else:
        host_budget.require(int(storage.nbytes), "an array that is partly unknown")
        attach(storage, _zeros(storage))
        storage.unknown, storage.cause = (
            np.ones(storage.nbytes, np.bool_),
            storage.cause or UNWRITTEN,
        )
    assert storage.data is not None
    return storage.data


def _zeros(storage: Storage) -> NDArray[np.uint8]:
    data = host_budget.zeroed(int(storage.nbytes))
    return data if storage.device.has_real_values else counted(data)


def _spread(storage: Storage) -> NDArray[np.uint8]:
    assert storage.constant is not None
    return np.tile(storage.constant, int(storage.nbytes) // len(storage.constant))


def forget_written(uses: Uses, cause: Cause) -> None:
    for tensor, mode in uses:
        storage = tensor._storage
        if not mode & WRITE:
            continue
        is_within = is_concrete(tensor) and is_inside(tensor)
        if is_within and tensor._layout.is_empty:
            continue
        is_whole = mode & UNCERTAIN or not is_within or fills_storage(tensor)
        if not is_whole and (storage.nbytes <= _MAX_SPREAD or _is_new(storage)):
            hold_as_bytes(storage)
        if is_whole or storage.data is None:
            forget_storage(storage, cause)
            continue
        try:
            host_budget.require(int(tensor._layout.nbytes), "an array that is partly unknown")
        except UnsupportedError:
            forget_storage(storage, cause)
            raise
        storage.garbage = None
        forget_tensor(tensor, cause)
