"""Addresses, sizes and statistics, against a real trace and brute force."""

import csv
import gzip
import itertools
import random
import threading
from collections import Counter

import pytest
from support.allocator_rig import MIB, Rig
from support.shared_data import shared_data

from gpufake.machine.torch_allocator import AllocationFailure, AllocatorConfig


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
    assert not nbytes or storage.allocation.nbytes == allocated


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
