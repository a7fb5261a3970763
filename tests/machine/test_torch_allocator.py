import csv
import gzip
import itertools
import json
import pickle
import random
import subprocess
import sys
import threading
from collections import Counter

import pytest

import gpufake
from gpufake.errors import DeviceMemoryError, UnsupportedError
from gpufake.machine.streams import StreamKind
from gpufake.machine.torch_allocator import AllocationFailure, AllocatorConfig, CachingAllocator
from gpufake.sites import call_site
from tests.support.shared_data import shared_data

MIB = 1 << 20
SITE = call_site()


class Rig:
    """An allocator on a machine of its own, with `room` MiB free if that is given."""

    def __init__(self, settings="", room=None):
        self.machine = gpufake.Machine(gpus=2)
        self.gpu = self.machine.devices[0]
        self.runtime = self.gpu.runtime
        if room is not None:
            self.gpu.free_bytes = room * MIB
        self.allocator = CachingAllocator(self.gpu, AllocatorConfig.parse(settings))

    def take(self, nbytes, stream=None):
        return self.allocator.allocate(nbytes, stream or self.gpu.default_stream, SITE, None)

    def stream(self, index=0):
        return self.runtime.create_stream(self.machine.devices[index], StreamKind.NON_BLOCKING)

    def event_on(self, stream):
        event = self.runtime.create_event(stream.device, timing=False)
        self.runtime.record(event, stream)
        return event

    def free_after_use_on(self, *streams, nbytes=30 * MIB):
        storage = self.take(nbytes)
        for stream in streams:
            self.allocator.record_stream(storage, stream)
        return storage.address

    def figure(self, name, metric="current"):
        return self.allocator.stats()[name]["all"][metric]

    def reserved_mib(self):
        return self.figure("reserved_bytes") / MIB

    def findings(self):
        return Counter(f["kind"] for f in self.machine.report().to_dict()["findings"])


def test_a_real_trace_is_reproduced_address_for_address(monkeypatch):
    with gzip.open(shared_data("allocator_trace.csv.gz"), "rt") as file:
        rows = [(r["action"], int(r["address"]), int(r["bytes"])) for r in csv.DictReader(file)]
    segments = [(address, size) for action, address, size in rows if action == "segment_alloc"]
    rig, asked, live, addresses = Rig(), [], {}, []

    def real_address(nbytes):
        asked.append(nbytes)
        return segments[len(asked) - 1][0]

    monkeypatch.setattr(rig.gpu, "next_address", real_address)
    for action, address, nbytes in rows:
        if action == "alloc":
            live[address] = rig.take(nbytes)
            addresses.append(live[address].address)
        elif action == "free":
            del live[address]
    assert (len(addresses), len(asked)) == (7946, 61)
    assert addresses == [address for action, address, _ in rows if action == "alloc"]
    assert asked == [size for _, size in segments]


@pytest.mark.parametrize(
    ("nbytes", "allocated", "reserved"),
    [
        (0, 0, 0),
        (1, 512, 2),
        (513, 1024, 2),
        (MIB, MIB, 2),
        (MIB + 1, MIB + 512, 20),
        (10 * MIB - 512, 10 * MIB - 512, 20),
        (10 * MIB, 10 * MIB, 10),
        (11 * MIB - 512, 11 * MIB - 512, 12),
        (11 * MIB, 12 * MIB, 12),  # 1 MiB is too little to split off.
    ],
)
def test_sizes_of_blocks_and_segments(nbytes, allocated, reserved):
    rig = Rig()
    storage = rig.take(nbytes)
    assert storage.nbytes == rig.figure("requested_bytes") == nbytes
    assert (rig.figure("allocated_bytes"), rig.reserved_mib()) == (allocated, reserved)
    assert not nbytes or storage.entry[6] == allocated


class BruteForce:
    """Keeps only segments and live blocks, and finds the free space by looking between them."""

    def __init__(self):
        self.segments, self.live = {}, {}

    def gaps(self):
        for base, (total, pool) in self.segments.items():
            inside = sorted((a, s) for a, (s, _) in self.live.items() if base <= a < base + total)
            start = base
            for address, size in [*inside, (base + total, 0)]:
                if address > start:
                    yield address - start, start, pool, not inside
                start = address + size

    def allocate(self, nbytes, stream, address_if_new):
        size = (nbytes + 511) // 512 * 512
        pool = (stream, size <= MIB)
        fits = [gap[:2] for gap in self.gaps() if gap[2] == pool and gap[0] >= size]
        if not fits:
            pages = 1 if size <= MIB else 10 if size < 10 * MIB else -(-size // (2 * MIB))
            assert address_if_new not in self.segments
            self.segments[address_if_new] = (pages * 2 * MIB, pool)
            fits = [(pages * 2 * MIB, address_if_new)]
        room, address = min(fits)
        self.live[address] = (size if size <= MIB or room - size > MIB else room, nbytes)
        return address

    def empty_cache(self):
        for base in [start for _, start, _, whole in self.gaps() if whole]:
            del self.segments[base]

    def figures(self):
        """For both pools, the small ones and the large ones."""
        for name, kinds in ("all", (0, 1)), ("small_pool", (1,)), ("large_pool", (0,)):
            live = [block for block in self.live.values() if (block[0] <= MIB) in kinds]
            totals = [total for total, pool in self.segments.values() if pool[1] in kinds]
            split = [gap[0] for gap in self.gaps() if gap[2][1] in kinds and not gap[3]]
            for count, total, sizes in [
                ("allocation", "allocated_bytes", [size for size, _ in live]),
                ("active", "active_bytes", [size for size, _ in live]),
                ("segment", "reserved_bytes", totals),
                ("inactive_split", "inactive_split_bytes", split),
            ]:
                yield (count, name), len(sizes)
                yield (total, name), sum(sizes)
            yield ("requested_bytes", name), sum(nbytes for _, nbytes in live)


def random_size(generator):
    return generator.choice([generator.randint(1, 1 << generator.randint(8, 26)), 4096, 3 * MIB])


@pytest.mark.parametrize("seed", range(6))
def test_addresses_and_statistics_match_brute_force(seed):
    generator, rig, model = random.Random(seed), Rig(), BruteForce()
    streams, live = [rig.gpu.default_stream, rig.stream()], []
    expected = {key: Counter() for key, _ in model.figures()}
    for step in range(500):
        if generator.random() < 0.03:
            rig.allocator.empty_cache()
            model.empty_cache()
        elif generator.randrange(60) < len(live):
            del model.live[live.pop(generator.randrange(len(live))).address]
        else:
            nbytes, stream = random_size(generator), generator.choice(streams)
            live.append(rig.take(nbytes, stream))
            assert live[-1].address == model.allocate(nbytes, stream, live[-1].address)
        for key, value in model.figures():
            figure = expected[key]
            change = value - figure["current"]
            figure.update(current=change, allocated=max(change, 0), freed=max(-change, 0))
            figure["peak"] = max(figure["peak"], value)
        if step % 50 == 49:
            stats = rig.allocator.stats()
            assert {key: stats[key[0]][key[1]] for key in expected} == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "settings",
    [
        "",
        "expandable_segments:True",
        "max_split_size_mb:24,roundup_power2_divisions:4",
        "garbage_collection_threshold:0.5,per_process_memory_fraction:0.0009",
        "toggled",
    ],
)
def test_every_byte_is_accounted_for_under_pressure(settings, seed):
    generator, rig = random.Random(seed), Rig(settings.replace("toggled", ""), room=80)
    streams, live = [rig.gpu.default_stream, rig.stream()], []
    for _ in range(600):
        action = generator.random()
        if action < 0.02:
            rig.allocator.empty_cache()
        elif action < 0.06:
            rig.runtime.synchronize(generator.choice(streams), None)
        elif action < 0.09 and settings == "toggled":
            rig.allocator.config = AllocatorConfig(expandable_segments=generator.random() < 0.5)
        elif action < 0.2 and live:
            rig.allocator.record_stream(generator.choice(live), generator.choice(streams))
        elif generator.randrange(60) < len(live):
            del live[generator.randrange(len(live))]
        else:
            try:
                live.append(rig.take(random_size(generator), generator.choice(streams)))
            except AllocationFailure:
                del live[::2]
        assert_consistent(rig, live)
    assert rig.allocator.stats()["num_alloc_retries"] > 0
    live.clear()
    rig.allocator.empty_cache()
    assert (rig.allocator.snapshot(), rig.gpu.free_bytes) == ([], 80 * MIB)


def assert_consistent(rig, live):
    segments, stats = rig.allocator.snapshot(), rig.allocator.stats()
    blocks = [block for segment in segments for block in segment["blocks"]]
    assert all(a["address"] + a["size"] <= b["address"] for a, b in itertools.pairwise(blocks))
    for segment in segments:
        assert segment["total_size"] % (2 * MIB) == 0
        for a, b in itertools.pairwise(segment["blocks"]):
            assert a["address"] + a["size"] == b["address"]
            assert {a["state"], b["state"]} != {"inactive"}
    held = {b["address"]: b["requested_size"] for b in blocks if b["state"] == "active_allocated"}
    assert held == {storage.address: storage.nbytes for storage in live}
    assert all(block["size"] >= block["requested_size"] for block in blocks)
    for name in ("allocated", "active", "requested"):
        assert stats[f"{name}_bytes"]["all"]["current"] == sum(s[f"{name}_size"] for s in segments)
    reserved = sum(segment["total_size"] for segment in segments)
    assert stats["reserved_bytes"]["all"]["current"] == reserved == 80 * MIB - rig.gpu.free_bytes
    stuck = [s for s in segments if s["active_size"] and not s["is_expandable"]]
    unused = sum(segment["total_size"] - segment["active_size"] for segment in stuck)
    assert stats["inactive_split_bytes"]["all"]["current"] == unused


def test_threads_share_one_allocator():
    rig = Rig(room=80)

    def work():
        held = [None] * 8
        for step in range(3000):
            held[step % 8] = rig.take(512 * (1 + step % 13))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert rig.figure("allocation", "allocated") == rig.figure("allocation", "freed") == 12000
    assert_consistent(rig, [])


def test_resetting_statistics():
    rig = Rig()
    kept = rig.take(512)
    rig.take(1024)
    assert rig.figure("allocated_bytes", "peak") == 1536
    rig.take(2048)
    rig.allocator.reset_peak_stats()
    figure = {"current": kept.nbytes, "peak": 512, "allocated": 3584, "freed": 3072}
    assert rig.allocator.stats()["allocated_bytes"]["all"] == figure
    rig.allocator.reset_accumulated_stats()
    stats = rig.allocator.stats()
    assert stats["allocated_bytes"]["small_pool"] == {**figure, "allocated": 0, "freed": 0}
    assert stats["num_device_alloc"] == 0


def test_running_out_of_memory():
    rig = Rig(room=100)
    rig.take(60 * MIB)
    held = rig.take(70 * MIB + 1)  # Fits only once the cached 60 MiB have gone back.
    assert (rig.reserved_mib(), rig.findings()) == (72, {"host-sync": 1})
    with pytest.raises(AllocationFailure) as caught:
        rig.take(29 * MIB)
    message = str(caught.value)
    assert message.startswith("CUDA out of memory. Tried to allocate 30.00 MiB. GPU 0 has a total")
    assert "of which 28.00 MiB is free" in message
    assert "70.00 MiB is allocated by PyTorch, and 2.00 MiB is reserved by PyTorch but" in message
    assert isinstance(caught.value, DeviceMemoryError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == message
    stats = rig.allocator.stats()
    assert (stats["num_alloc_retries"], stats["num_ooms"]) == (2, 1)
    assert stats["requested_bytes"]["all"]["current"] == held.nbytes
    assert rig.findings()["out-of-memory"] == 1


@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
@pytest.mark.parametrize(("nbytes", "text"), [(1 << 40, "1024.00 GiB"), (1 << 62, "than 1EB")])
def test_requests_far_beyond_the_device(settings, nbytes, text):
    with pytest.raises(AllocationFailure, match=text):
        Rig(settings).take(nbytes)


def test_memory_fraction():
    rig = Rig()
    assert rig.allocator.memory_fraction == 1.0
    rig.allocator.set_memory_fraction(0.5)
    with pytest.raises(AllocationFailure, match="GiB allowed; "):
        rig.take(rig.gpu.memory_bytes // 2 + 1)
    rig.allocator.set_memory_fraction(1)
    assert rig.take(rig.gpu.memory_bytes // 2 + 1).address
    with pytest.raises(ValueError, match="invalid fraction"):
        rig.allocator.set_memory_fraction(1.5)


def through_a_wait(rig, side, index):
    other = rig.stream(index)
    rig.runtime.wait(other, rig.event_on(side))
    return other


@pytest.mark.parametrize(
    ("target", "covers"),
    [
        (lambda rig, side, earlier: side, True),
        (lambda rig, side, earlier: rig.gpu, True),
        (lambda rig, side, earlier: rig.event_on(side), True),
        (lambda rig, side, earlier: through_a_wait(rig, side, 0), True),
        (lambda rig, side, earlier: rig.event_on(through_a_wait(rig, side, 0)), True),
        (lambda rig, side, earlier: through_a_wait(rig, side, 1).device, True),
        (lambda rig, side, earlier: earlier, False),
        (lambda rig, side, earlier: rig.gpu.default_stream, False),
        (lambda rig, side, earlier: rig.machine.devices[1], False),
    ],
)
def test_a_recorded_block_returns_once_a_synchronisation_covers_it(target, covers):
    rig = Rig()
    side, storage = rig.stream(), rig.take(30 * MIB)
    rig.allocator.record_stream(storage, side)
    address, earlier = storage.address, rig.event_on(side)
    del storage
    assert (rig.figure("allocated_bytes"), rig.figure("active_bytes")) == (0, 30 * MIB)
    rig.runtime.synchronize(target(rig, side, earlier), None)
    assert (rig.take(30 * MIB).address == address) == covers
    assert rig.findings()["estimate"] == (not covers)


def test_every_recorded_stream_must_be_covered_but_the_blocks_own():
    rig = Rig()
    first, second = rig.stream(), rig.stream()
    address = rig.free_after_use_on(first, second, rig.gpu.default_stream)
    rig.runtime.query(first)
    other = rig.take(30 * MIB)
    rig.runtime.query(second)
    assert rig.take(30 * MIB).address == address != other.address


def test_only_a_block_that_would_have_served_makes_an_estimate():
    rig = Rig()
    side = rig.stream()
    rig.free_after_use_on(side)
    held = [rig.take(40 * MIB), rig.take(512)]
    assert not rig.findings()
    held += [rig.take(30 * MIB), rig.take(30 * MIB)]
    assert [f["count"] for f in rig.machine.report().to_dict()["findings"]] == [1]


def test_the_retry_and_empty_cache_wait_for_recorded_streams():
    rig = Rig(room=40)
    rig.allocator.empty_cache()
    assert not rig.findings()
    rig.free_after_use_on(rig.stream())
    rig.free_after_use_on(rig.stream())
    rig.allocator.empty_cache()
    assert (rig.reserved_mib(), rig.findings()) == (0, {"host-sync": 2})


def test_the_retry_reuses_a_recorded_block_in_a_segment_that_must_stay():
    rig = Rig(room=20)
    held = rig.take(2 * MIB)
    rig.free_after_use_on(rig.stream(), nbytes=18 * MIB)
    assert rig.take(18 * MIB).address == held.address + 2 * MIB


def test_private_pools_keep_their_memory_until_every_graph_has_gone():
    rig, key = Rig(), (1, 0)
    addresses = []
    for _ in range(2):
        with rig.allocator.private_pool(key):
            addresses.append(rig.take(30 * MIB).address)
    assert addresses[0] == addresses[1] != rig.take(30 * MIB).address
    assert [segment["segment_pool_id"] for segment in rig.allocator.snapshot()] == [key, (0, 0)]
    with pytest.raises(AllocationFailure, match=r"with 30\.00 MiB allocated in private pools"):
        rig.take(1 << 40)
    for reserved in (30, 0):
        rig.allocator.release_pool(key)
        rig.allocator.empty_cache()
        private = rig.allocator.stats()["reserved_bytes_by_private_pools"][key]["large_pool"]
        assert rig.reserved_mib() == private["current"] / MIB == reserved
    with pytest.raises(ValueError, match="no graph holds"):
        rig.allocator.release_pool(key)


def test_a_capture_cannot_release_the_cache():
    rig = Rig(room=40)
    rig.take(30 * MIB)
    with pytest.raises(AllocationFailure), rig.allocator.private_pool(1):
        rig.take(30 * MIB)
    assert rig.take(40 * MIB).address


def test_expandable_segments_grow_and_shrink_by_pages():
    rig = Rig("expandable_segments:True")
    first, middle, last, small = (rig.take(n) for n in (11 * MIB, 50 * MIB, 11 * MIB, 1))
    assert last.address == first.address + 61 * MIB
    assert (rig.reserved_mib(), rig.figure("segment")) == (82, 0)
    del middle, small
    rig.allocator.empty_cache()  # Of 11 to 61 MiB, the whole pages are 20 to 60.
    assert [s["address"] - first.address for s in rig.allocator.snapshot()] == [0, 60 * MIB]
    assert rig.reserved_mib() == 40
    assert rig.take(25 * MIB).address == first.address + 11 * MIB
    assert rig.reserved_mib() == 60


@pytest.mark.parametrize(("settings", "reserved"), [("", 330), ("expandable_segments:True", 60)])
def test_expandable_segments_suit_a_growing_tensor(settings, reserved):
    rig = Rig(settings)
    for megabytes in (50, 52, 54, 56, 58, 60):
        rig.take(megabytes * MIB)
    assert rig.reserved_mib() == reserved


@pytest.mark.parametrize(
    ("settings", "megabytes", "allocated", "reserved"),
    [
        ("", 30, 30, 100),
        ("max_split_size_mb:40", 30, 30, 130),
        ("max_split_size_mb:40", 82, 100, 100),
        ("max_split_size_mb:40", 80, 80, 180),
        ("max_split_size_mb:40,max_non_split_rounding_mb:64", 40, 100, 100),
    ],
)
def test_oversize_blocks_are_not_split(settings, megabytes, allocated, reserved):
    rig = Rig(settings)
    rig.take(100 * MIB)
    storage = rig.take(megabytes * MIB)
    assert (storage.entry[6] / MIB, rig.reserved_mib()) == (allocated, reserved)
    stats = rig.allocator.stats()
    assert stats["max_split_size"] == (40 * MIB if settings else -1)
    assert stats["oversize_allocations"]["current"] == (allocated >= 40)


def test_oversize_blocks_go_back_before_the_rest_of_the_cache():
    rig = Rig("max_split_size_mb:40", room=200)
    held = [rig.take(megabytes * MIB) for megabytes in (30, 70, 100)]
    held.clear()
    rig.take(44 * MIB)
    assert sorted(s["total_size"] / MIB for s in rig.allocator.snapshot()) == [30, 44, 100]
    assert rig.allocator.stats()["num_alloc_retries"] == 0


@pytest.mark.parametrize(
    ("divisions", "nbytes", "size"),
    [
        ("4", 1200, 1536),  # Quarters of 1024 would be less than the smallest block.
        ("4", 4800, 5120),
        ("4", 4096, 4096),
        ("1", 4800 + 512, 5632),
        ("[4:2,16:8,>:4]", 130 * 1024, 192 * 1024),
        ("[4:2,16:8,>:4]", 5 * MIB, 6 * MIB),
        ("[4:2,16:8,>:4]", 9 * MIB + 1, 9 * MIB + 512),
        ("[4:2,16:8,>:4]", 17 * MIB, 18 * MIB),
        ("[4:2,16:8,>:4]", 33 * MIB, 40 * MIB),
    ],
)
def test_rounding_by_divisions_of_powers_of_two(divisions, nbytes, size):
    assert Rig(f"roundup_power2_divisions:{divisions}").take(nbytes).entry[6] == size


@pytest.mark.parametrize(("allowed", "left"), [(None, [30, 40, 50]), (120, [40, 50])])
def test_garbage_collection_frees_the_older_segments_if_there_is_a_limit(allowed, left):
    rig = Rig("garbage_collection_threshold:0.5")
    if allowed:
        rig.allocator.set_memory_fraction(allowed * MIB / rig.gpu.memory_bytes)
    for megabytes in (30, 40, 50):
        rig.take(megabytes * MIB)
    assert [segment["total_size"] / MIB for segment in rig.allocator.snapshot()] == left


def test_settings_come_from_the_first_variable_that_is_set(monkeypatch):
    monkeypatch.delenv("PYTORCH_CUDA_ALLOC_CONF", raising=False)
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", " expandable_segments: True, backend:native")
    assert CachingAllocator(Rig().gpu).config == AllocatorConfig(expandable_segments=True)
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64")
    assert AllocatorConfig.from_environment() == AllocatorConfig(max_split_size=64 * MIB)


def test_later_settings_reset_only_some_options():
    previous = AllocatorConfig.parse("expandable_segments:True,max_split_size_mb:64")
    later = AllocatorConfig.parse("pinned_num_register_threads:8", previous)
    assert later == AllocatorConfig(expandable_segments=True)


@pytest.mark.parametrize(
    "option",
    ["backend:cudaMallocAsync", "large_segment_size_mb:64", "throw_on_cudamalloc_oom:True"],
)
def test_options_that_are_not_modelled_are_refused_by_name(option):
    with gpufake.Machine(), pytest.raises(UnsupportedError, match=option):
        AllocatorConfig.parse(option)


@pytest.mark.parametrize("text", ["expandable:True", "backend:other"])
def test_unknown_settings_are_refused(text):
    with pytest.raises(ValueError, match=r"Unrecognized key 'expandable'|Unknown allocator"):
        AllocatorConfig.parse(text)


SETTINGS = [
    "expandable_segments:True,",
    "expandable_segments:true",
    "expandable_segments=True",
    "garbage_collection_threshold:.6",
    "garbage_collection_threshold:1",
    "garbage_collection_threshold:x",
    "large_segment_size_mb:4",
    "max_non_split_rounding_mb:3",
    "max_split_size_mb:",
    "max_split_size_mb:128MB",
    "max_split_size_mb:19",
    "max_split_size_mb:x",
    "pinned_max_cached_size_mb:x",
    "pinned_max_round_threshold_mb:x",
    "roundup_power2_divisions:3",
    "roundup_power2_divisions:[3:2]",
    "roundup_power2_divisions:[4:0,>:2]",
    "roundup_power2_divisions:[4:2",
    "roundup_power2_divisions:[4:3]",
]
ASK_PYTORCH = """
import json, sys, torch
for text in sys.argv[1:]:
    try:
        torch._C._accelerator_setAllocatorSettings(text)
        print("null")
    except Exception as error:
        print(json.dumps([type(error).__name__, str(error).split("to PyTorch. ")[-1].strip()]))
"""


def test_settings_are_accepted_and_refused_as_by_pytorchs_own_parser():
    command = [sys.executable, "-c", ASK_PYTORCH, *SETTINGS]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if "No module named 'torch'" in result.stderr:
        pytest.skip("needs PyTorch")
    for text, line in zip(SETTINGS, result.stdout.splitlines(), strict=True):
        if (refusal := json.loads(line)) is None:
            AllocatorConfig.parse(text)
        else:
            with pytest.raises((ValueError, RuntimeError)) as caught:
                AllocatorConfig.parse(text)
            assert caught.typename == refusal[0], text
            assert str(caught.value).startswith(refusal[1]), text
