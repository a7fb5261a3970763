import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp


def test_a_download_may_exceed_the_hosts_memory():
    with gpufake.Machine("b200"):
        array = cp.empty((140_000, 125_000), "float32", order="F")
        host = array.get(order="F")
        assert (host.shape, host.strides, host[-1, -1]) == (array.shape, array.strides, 0)
        assert "..." in str(array)
        assert array.get(out=host) is host


@pytest.mark.parametrize(("start", "stop"), [(0, 65536), (1, 65535), (5000, 30000), (7, 100)])
def test_an_unknown_download_into_pinned_memory_zeroes_its_target_only(start, stop):
    with gpufake.Machine():
        host = np.frombuffer(cp.cuda.alloc_pinned_memory(65536), np.uint8)
        host[:] = 1
        cp.empty(stop - start, np.uint8).get(out=host[start:stop])
    assert np.flatnonzero(host == 0).tolist() == list(range(start, stop))
