"""What each option does to blocks and segments."""

import pytest
from support.allocator_rig import MIB, Rig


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
    assert (storage.allocation.nbytes / MIB, rig.reserved_mib()) == (allocated, reserved)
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
    assert Rig(f"roundup_power2_divisions:{divisions}").take(nbytes).allocation.nbytes == size


@pytest.mark.parametrize(("allowed", "left"), [(None, [30, 40, 50]), (120, [40, 50])])
def test_garbage_collection_frees_the_older_segments_if_there_is_a_limit(allowed, left):
    rig = Rig("garbage_collection_threshold:0.5")
    if allowed:
        rig.allocator.set_memory_fraction(allowed * MIB / rig.gpu.memory_bytes)
    for megabytes in (30, 40, 50):
        rig.take(megabytes * MIB)
    assert [segment["total_size"] / MIB for segment in rig.allocator.snapshot()] == left
