"""Memory snapshots, and the history that gives them traces and stacks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from gpufake.machine.torch_allocator.allocator import CachedStorage
from gpufake.machine.torch_allocator.history import ACTIONS, Context, Recording, this_thread
from gpufake.torch._state import live, state, stream_handle
from gpufake.torch._supplying import supply
from gpufake.torch._versions import RELEASE

_CONTEXTS = {
    None: Context.NEVER,
    "state": Context.STATE,
    "alloc": Context.ALLOC,
    "all": Context.ALL,
}
_NO_HOST_HISTORY = "the history of pinned memory is not recorded, so snapshots have none"


def _snapshot(request: tuple[Any, ...] | None = None) -> dict[str, Any]:
    """A request is the two halves of a pool's id and, in later releases, whether to add traces."""
    machine = state()
    pool = tuple(request[:2]) if request and any(request[:2]) else None
    has_traces = not request or all(request[2:])
    handles = {stream.number: stream_handle(*key) for key, stream in machine.streams.items()}
    segments, traces = [], []
    for allocator in machine.allocators[: len(machine.runtime.gpus)]:
        with allocator.settled() as history:
            traces.append(history.trace() if has_traces else [])
            segments += allocator.snapshot(pool)
    for each in (*segments, *(event for trace in traces for event in trace)):
        each["stream"] = handles[each["stream"]]
    settings = {"PYTORCH_CUDA_ALLOC_CONF": machine.allocator_settings}
    return {
        "segments": segments,
        "device_traces": traces,
        "allocator_settings": settings | machine.allocators[0].config.to_dict(),
        "external_annotations": [],
        **({"host_segments": [], "host_traces": []} if RELEASE >= (2, 14) else {}),
    }


def _record(
    enabled: str | None, context: str | None, stacks: str, max_entries: int, *options: Any
) -> None:
    if enabled not in ("state", "all", None):
        raise RuntimeError("expected state to be 'state', 'all', or None")
    if context not in _CONTEXTS:
        raise RuntimeError("expected context to be 'state', 'alloc', 'all', or None")
    if stacks not in ("python", "all"):
        raise RuntimeError("expected stacks to be 'python', or 'all'")
    entries = max_entries if enabled == "all" else 1
    _set_recording(enabled is not None, _CONTEXTS[context], entries, *options)


def _record_in_the_old_way(
    enabled: bool,
    has_stacks: bool,
    max_entries: int,
    traces_have_stacks: bool,
    has_cpp_stacks: bool,
    *options: Any,
) -> None:
    context = (
        Context.ALLOC if traces_have_stacks else Context.STATE if has_stacks else Context.NEVER
    )
    _set_recording(enabled, context, max_entries, *options)


def _set_recording(
    is_on: bool,
    context: Context,
    max_entries: int,
    clears: bool = False,
    has_compile_context: bool = False,
    has_global_annotations: bool = False,
    skipped: Sequence[str] = (),
    records_host: bool = False,
    records_devices: bool = True,
) -> None:
    if max_entries < 0:
        raise TypeError(f"max_entries must not be negative, and is {max_entries}")
    if unknown := [action for action in skipped if action not in ACTIONS]:
        raise RuntimeError(f"Unknown TraceEntry action: {unknown[0]}")
    machine = state()
    if is_on and records_host:
        machine.runtime.note("estimate", "note", _NO_HOST_HISTORY)
    recording = Recording(context, min(max_entries, sys.maxsize), frozenset(skipped))
    for allocator in machine.allocators:
        allocator.record_history(recording if is_on and records_devices else None, clears=clears)


def _is_recording() -> bool:
    history = state().allocators[0].history
    return history is not None and history.recording is not None


def _set_metadata(text: str) -> None:
    for allocator in state().allocators:
        with allocator.settled():  # The frees so far get the old text.
            pass
    this_thread.metadata = text


def _cached_at(address: int) -> CachedStorage | None:
    state()
    storage = live.get(address)
    return storage if isinstance(storage, CachedStorage) else None


def _annotate(address: int, text: str) -> None:
    if (storage := _cached_at(address)) is None:
        raise RuntimeError(f"annotateMemory: no live allocation found at pointer {address:#x}")
    with storage.allocator.settled() as history:
        history.annotate(storage.block, text)


def _frames_of(address: int) -> list[dict[str, Any]] | None:
    if (storage := _cached_at(address)) is None:
        return None
    with storage.allocator.settled() as history:
        return history.frames_of_block(address) or None


def _observe_failures(observer: Callable[[int, int, int, int], object]) -> None:
    for allocator in state().allocators:
        allocator.out_of_memory_observers.append(observer)


def apply() -> None:
    supply(
        "_cuda_",
        memorySnapshot=_snapshot,
        record_memory_history=_record,
        record_memory_history_legacy=_record_in_the_old_way,
        isHistoryEnabled=_is_recording,
        memoryMetadataSupported=lambda: True,
        setMemoryMetadata=_set_metadata,
        getMemoryMetadata=lambda: this_thread.metadata,
        annotateMemory=_annotate,
        allocationTraceback=_frames_of,
        attach_out_of_memory_observer=_observe_failures,
    )
