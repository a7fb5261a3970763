"""Memory that is held back for other streams and for graphs."""

import pytest
from support.allocator_rig import MIB, Rig

from gpufake.machine.torch_allocator import AllocationFailure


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
    with pytest.raises(RuntimeError, match="nothing holds"):
        rig.allocator.release_pool(key)


def test_a_capture_cannot_release_the_cache():
    rig = Rig(room=40)
    rig.take(30 * MIB)
    with pytest.raises(AllocationFailure), rig.allocator.private_pool(1):
        rig.take(30 * MIB)
    assert rig.take(40 * MIB).address
