"""The retry, the error and the memory fraction."""

import pickle
from functools import partial

import pytest
from support.allocator_rig import MIB, SITE, Rig

from gpufake.errors import DeviceMemoryError
from gpufake.machine.torch_allocator import AllocationFailure, AllocatorConfig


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


def test_with_no_cache_a_library_does_without_what_does_not_fit():
    rig = Rig(room=10)
    rig.allocator.config = AllocatorConfig(is_caching=False)
    take = partial(rig.allocator.allocate_if_room, stream=rig.gpu.default_stream, site=SITE)
    assert (take(11 * MIB), take(9 * MIB).nbytes) == (None, 9 * MIB)
    assert not rig.findings()["out-of-memory"]
