"""The stream-ordered allocator, through `cupy.cuda.runtime`."""

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy.cuda import runtime


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine(gpus=2) as machine:
        yield machine


@pytest.fixture
def pool():
    kinds = runtime.cudaMemAllocationTypePinned, runtime.cudaMemHandleTypeNone
    return runtime.memPoolCreate(runtime.MemPoolProps(*kinds, runtime.cudaMemLocationTypeDevice, 0))


def used(pool):
    return runtime.memPoolGetAttribute(pool, runtime.cudaMemPoolAttrUsedMemCurrent)


def test_a_pool_counts_only_its_own_memory_and_can_be_trimmed(pool):
    stream, free = cp.cuda.Stream(), runtime.memGetInfo()[0]
    address = runtime.mallocFromPoolAsync(1 << 22, pool, stream.ptr)
    assert (used(pool), used(runtime.deviceGetDefaultMemPool(0))) == (1 << 22, 0)
    runtime.freeAsync(address, stream.ptr)
    assert used(pool) == 0
    assert runtime.memGetInfo()[0] == free - (1 << 22)
    runtime.memPoolTrimTo(pool, 0)
    assert runtime.memGetInfo()[0] == free


def test_a_chosen_pool_serves_until_it_is_destroyed(pool):
    handles = [pool, "default"]
    with cp.cuda.using_allocator(cp.cuda.MemoryAsyncPool(handles).malloc):
        _array = cp.empty(1024, "uint8")
    runtime.mallocAsync(512, 0)
    assert used(pool) == 1536
    runtime.memPoolDestroy(pool)
    assert runtime.deviceGetMemPool(0) == runtime.deviceGetDefaultMemPool(0)


def test_misuse_is_an_invalid_value(pool):
    for call in (
        lambda: runtime.deviceSetMemPool(1, pool),
        lambda: runtime.memPoolDestroy(runtime.deviceGetDefaultMemPool(0)),
        lambda: runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrUsedMemCurrent, 0),
        lambda: runtime.freeAsync(1234, 0),
    ):
        with pytest.raises(runtime.CUDARuntimeError, match="InvalidValue"):
            call()


def test_freeing_on_another_stream_is_unsupported():
    stream = cp.cuda.Stream()
    with pytest.raises(gpufake.UnsupportedError, match="this stream did not allocate"):
        runtime.freeAsync(runtime.mallocAsync(512, 0), stream.ptr)


def test_a_pointer_moves_in_place():
    pointer = alias = cp.cuda.alloc(64)
    cp.ndarray(8, "int64", pointer + 0)[...] = cp.arange(8)
    pointer += 24
    pointer -= 8
    np.testing.assert_array_equal(cp.ndarray(2, "int64", alias).get(), [2, 3])
