"""Private pools, pinned memory's figures, history, and running with no cache.

Unless a test needs gpufake, its figures are those of PyTorch 2.14.1's own allocators, on a CUDA
runtime with no device.
"""

import pickle
import sys
import threading

import pytest
import torch
from torch.cuda import _memory_viz, memory

import gpufake
from gpufake.torch._versions import RELEASE

MIB = 1 << 20


def empty(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def pinned(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, pin_memory=True)


def sizes(segments):
    return sorted(segment["total_size"] // MIB for segment in segments)


def allow(nbytes):
    torch.cuda.set_per_process_memory_fraction(nbytes / torch.cuda.mem_get_info()[1])


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def trace(*keys):
    return [tuple(map(event.get, keys)) for event in memory._snapshot()["device_traces"][0]]


def host_figures(name):
    stats = torch.cuda.host_memory_stats()
    return tuple(stats[f"{name}.{metric}"] for metric in ("current", "peak", "allocated", "freed"))


def test_a_pool_keeps_its_memory_apart_until_it_dies():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        empty(30 * MIB)
        kept = empty(40 * MIB)
    assert (pool.use_count(), sizes(pool.snapshot())) == (1, [30, 40])
    empty(30 * MIB)
    assert torch.cuda.memory_reserved() == 100 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 70 * MIB
    del pool
    assert torch.cuda.memory_reserved() == kept.numel()
    del kept
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_the_innermost_pool_of_the_thread_serves():
    outer, inner = torch.cuda.MemPool(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(outer):
        with torch.cuda.use_mem_pool(inner):
            empty(12 * MIB)
            in_thread(lambda: empty(14 * MIB))
        empty(16 * MIB)
        with pytest.raises(RuntimeError, match="already recording"), torch.cuda.use_mem_pool(inner):
            torch.cuda.use_mem_pool(inner).__enter__()
    found = {
        each["total_size"] // MIB: each["segment_pool_id"] for each in memory.memory_snapshot()
    }
    assert found == {12: inner.id, 14: (0, 0), 16: outer.id}


@pytest.mark.parametrize(("no_split", "allocated"), [(False, 3), (True, 20)])
def test_a_pool_may_refuse_to_split(no_split, allocated):
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(no_split=no_split)):
        kept = empty(3 * MIB)
    (segment,) = pool.snapshot()
    assert (segment["address"], segment["allocated_size"]) == (kept.data_ptr(), allocated * MIB)


def test_only_a_pool_that_offers_to_serves_when_memory_runs_out():
    allow(101 * MIB)
    closed, spare = torch.cuda.MemPool(), torch.cuda.MemPool(use_on_oom=True)
    for pool in (closed, spare):
        with torch.cuda.use_mem_pool(pool):
            address = empty(50 * MIB).data_ptr()
    kept = empty(30 * MIB)
    assert kept.data_ptr() == address
    with pytest.raises(torch.OutOfMemoryError, match=r"70\.00 MiB allocated in private pools"):
        empty(30 * MIB)


def test_the_ordinary_cache_makes_room_for_a_pool():
    allow(101 * MIB)
    empty(80 * MIB)
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        empty(60 * MIB)
        assert torch.cuda.memory_reserved() == 60 * MIB


@pytest.mark.parametrize("is_graphs_own", [True, False])
def test_a_graph_keeps_a_pool_that_it_was_captured_in(machine, is_graphs_own):
    if not (is_graphs_own or RELEASE >= (2, 14)):
        pytest.skip("this PyTorch leaves it to the program to keep the pool")
    pool, graph, x = torch.cuda.MemPool(), torch.cuda.CUDAGraph(), empty(30 * MIB)
    if is_graphs_own:
        with torch.cuda.graph(graph, pool.id):
            x + 1
    else:
        with torch.cuda.graph(graph), torch.cuda.use_mem_pool(pool):
            x + 1
    assert (pool.use_count(), sizes(pool.snapshot())) == (2, [30])
    del pool
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 60 * MIB
    del graph
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 30 * MIB


def test_pinned_memory_is_rounded_and_cached():
    torch.cuda.init()
    pinned(3 * MIB)
    kept = [pinned(4 * MIB), pinned(1000), pinned(0)]
    assert host_figures("allocated_bytes") == (4 * MIB + 1024,) * 3 + (0,)
    assert host_figures("active_requests") == (2, 2, 3, 1)
    del kept[0]
    torch._C._host_emptyCache()
    assert host_figures("allocations") == (1, 2, 2, 1)
    torch.cuda.reset_peak_host_memory_stats()
    assert host_figures("active_bytes") == (1024, 1024, 8 * MIB + 1024, 8 * MIB)
    torch.cuda.reset_accumulated_host_memory_stats()
    assert host_figures("active_bytes") == (1024, 1024, 0, 0)
    assert torch.cuda.host_memory_stats()["num_host_alloc"] == 0


def test_pinned_memory_that_was_copied_stays_active_until_the_next_request():
    pinned(1024).to("cuda", non_blocking=True)
    assert host_figures("active_requests")[0] == 1
    pinned(1024)
    assert (host_figures("active_requests")[0], host_figures("allocations")[0]) == (0, 1)


def test_options_limit_the_rounding_and_caching_of_pinned_memory():
    torch.cuda.init()
    settings = "pinned_max_round_threshold_mb:2,pinned_max_cached_size_mb:4"
    torch._C._accelerator_setAllocatorSettings(settings)
    pinned(3 * MIB)
    pinned(5 * MIB)
    assert host_figures("allocated_bytes") == (3 * MIB, 8 * MIB, 8 * MIB, 5 * MIB)


def test_the_trace_of_a_tensors_life():
    memory._record_memory_history(stacks="python")
    address = empty(3 * MIB + 1).data_ptr()
    memory._set_memory_metadata("emptying")
    torch.cuda.empty_cache()
    memory._set_memory_metadata("")
    free = torch.cuda.mem_get_info()[0]
    with pytest.raises(torch.OutOfMemoryError):
        empty(1 << 40)
    assert trace("action", "addr", "size", "device_free", "user_metadata") == [
        ("segment_alloc", address, 20 * MIB, None, ""),
        ("alloc", address, 3 * MIB + 1, None, ""),
        ("free_requested", address, 3 * MIB + 1, None, ""),
        ("free_completed", address, 3 * MIB + 1, None, ""),
        ("segment_free", address, 20 * MIB, None, "emptying"),
        ("oom", None, 1 << 40, free, ""),
    ]
    assert trace("action")[6:] == [("snapshot",)]
    memory._record_memory_history(None)
    assert (trace(), torch._C._cuda_isHistoryEnabled()) == ([], False)


@pytest.mark.parametrize(
    ("options", "actions", "in_blocks", "in_trace"),
    [
        ({"context": "alloc", "max_entries": 2}, ["free_completed", "alloc"], True, True),
        ({"context": "state", "max_entries": 1}, ["alloc"], True, False),
        ({"enabled": "state"}, ["alloc"], True, True),
        ({"enabled": True}, ["alloc"], True, False),
        (
            {"context": None, "skip_actions": ["free_requested", "free_completed"]},
            ["segment_alloc", "alloc", "alloc"],
            False,
            False,
        ),
    ],
)
def test_what_the_history_keeps(options, actions, in_blocks, in_trace):
    memory._record_memory_history(**options)
    empty(1)
    kept, line = empty(1), sys._getframe().f_lineno
    snapshot = memory._snapshot()
    events, block = snapshot["device_traces"][0], snapshot["segments"][0]["blocks"][0]
    assert ([each["action"] for each in events], block["address"]) == (actions, kept.data_ptr())
    caller = {"name": "test_what_the_history_keeps", "filename": __file__, "line": line}
    assert (caller in block["frames"], caller in events[-1].get("frames", ())) == (
        in_blocks,
        in_trace,
    )


def test_pytorchs_own_viewer_reads_the_snapshot_of_a_training_step(machine, tmp_path):
    memory._record_memory_history()
    model = torch.nn.Linear(1024, 1024, device="cuda")
    loss = model(torch.ones(4096, 1024, device="cuda")).square().sum()
    _, line = loss.backward(), sys._getframe().f_lineno
    memory._dump_snapshot(tmp_path / "snapshot")
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())
    assert f"cudaMalloc({model.weight.data_ptr()}, 20.0MiB)" in _memory_viz.trace(snapshot)
    assert f"segments: {len(snapshot['segments'])}" in _memory_viz.segsum(snapshot)
    assert "test_pytorchs_own_viewer" in _memory_viz.memory(snapshot, format_flamegraph=str)
    assert "add_local_files" in _memory_viz.trace_plot(snapshot)
    frames = memory._allocation_traceback(model.weight.grad.data_ptr())
    assert frames == [{"name": "backward", "filename": __file__, "line": line}]


def test_an_observer_can_take_a_snapshot_when_memory_runs_out():
    seen = []
    memory._record_memory_history(max_entries=1)
    free, total = torch.cuda.mem_get_info()
    torch._C._cuda_attach_out_of_memory_observer(
        lambda *sizes: seen.append((sizes, trace("action")))
    )
    with pytest.raises(torch.OutOfMemoryError):
        empty((1 << 40) + 1)
    assert seen == [((0, (1 << 40) + 2 * MIB, total, free), [("oom",)])]


def test_caching_can_be_turned_off_for_a_while():
    cached, free = empty(1), torch.cuda.mem_get_info()[0]
    torch.cuda.caching_allocator_enable(False)
    direct = empty(4 * MIB)
    assert (torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0]) == (512, free - 4 * MIB)
    with pytest.raises(torch.AcceleratorError, match=r"^CUDA error: out of memory"):
        empty(1 << 40)
    torch.cuda.caching_allocator_enable(True)
    del direct
    assert (torch.cuda.mem_get_info()[0], empty(1).data_ptr()) == (free, cached.data_ptr() + 512)


def test_with_no_cache_the_report_still_has_the_peak(monkeypatch):
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    with gpufake.Machine("h100") as machine:
        torch.cuda.init()
        torch.cuda.caching_allocator_enable(True)
        x = empty(6 * MIB) + 1
        assert (torch.cuda.max_memory_allocated(), torch.cuda.memory_reserved()) == (0, 0)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x += 1
            with pytest.raises(gpufake.UnsupportedError, match="caching off"):
                x + 1
    assert machine.report().to_dict()["devices"][0]["peak_allocated"] == 12 * MIB
