"""A cuda storage does what a CPU storage does, or says that it cannot."""

import copy
import io
import pickle

import pytest
import torch

from gpufake.errors import UnsupportedError

USES = {
    "index": lambda s: (s[1], s[-1]),
    "iterate": list,
    "assign": lambda s: (s.__setitem__(2, 9), s.__setitem__(slice(4, 6), 300), s.tolist()),
    "fill_": lambda s: s.fill_(5).tolist(),
    "byteswap": lambda s: (s.byteswap(torch.int32), s.tolist()),
    "copy_": lambda s: s.copy_(torch.UntypedStorage([1] * 8)).tolist(),
    "clone": lambda s: s.clone().tolist(),
    "deepcopy": lambda s: copy.deepcopy(s).tolist(),
    "cpu": lambda s: s.cpu().tolist(),
    "new": lambda s: s.new().nbytes(),
    "grow": lambda s: (s.resize_(1024).nbytes(), s[7]),
    "shrink": lambda s: s.resize_(4).tolist(),
    "share_memory_": lambda s: s.share_memory_().tolist(),
    "cast": lambda s: s.float().tolist(),
    "is_pinned": lambda s: s.is_pinned(),
    "print": lambda s: repr(s).partition("[")[0],
    "typed": lambda s: torch.TypedStorage(wrap_storage=s, dtype=torch.int16).fill_(3).tolist(),
    "pickle": lambda s: pickle.loads(
        pickle.dumps(torch.TypedStorage(wrap_storage=s, dtype=torch.int16))
    ).tolist(),
}


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_like_a_cpu_storage(use):
    expected = use(torch.UntypedStorage(list(range(8))))
    assert use(torch.UntypedStorage(list(range(8)), device="cuda")) == expected


def test_an_index_out_of_range():
    with pytest.raises(IndexError):
        torch.UntypedStorage(8, device="cuda")[8]


def test_resizing_frees_and_takes_memory(machine):
    tensor = torch.empty(1024, device="cuda")
    tensor.untyped_storage().resize_(0)
    assert torch.cuda.memory_allocated() == 0
    tensor.untyped_storage().resize_(4096)
    assert torch.cuda.memory_allocated() == 4096
    assert tensor.fill_(1).sum().item() == 1024


@pytest.mark.parametrize("name", ["_share_cuda_", "_share_fd_cpu_", "_share_filename_cpu_"])
def test_sharing_with_another_process_is_unsupported(name):
    with pytest.raises(UnsupportedError, match=name):
        getattr(torch.UntypedStorage(8, device="cuda"), name)()


def test_exchange_protocols():
    tensor = torch.arange(6.0).cuda().view(2, 3)
    assert tensor.__cuda_array_interface__["data"] == (tensor.data_ptr(), False)
    assert torch.from_dlpack(tensor).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert torch.from_dlpack(tensor[1]).tolist() == [3, 4, 5]


@pytest.mark.parametrize("size", [3, 1 << 20])
def test_printing_unknown_values(size):
    assert "device='cuda:0'" in repr(torch.randn(size, device="cuda"))


def freed(device):
    x = torch.ones(2, 8, 8, device=device)
    x.untyped_storage().resize_(0)
    return x


def test_record_stream_ignores_a_freed_storage():
    x = freed("cuda")
    x.record_stream(torch.cuda.Stream())
    # No stream holds back the block that it gets next.
    address = x.untyped_storage().resize_(512).data_ptr()
    del x
    assert torch.empty(128, device="cuda").data_ptr() == address


aten = torch.ops.aten
USES_OF_A_FREED_TENSOR = {
    "copy_ to itself": lambda x, _: x.copy_(x),
    "zeros_like": lambda x, _: torch.zeros_like(x),
    "resize_": lambda x, _: x.resize_(4).zero_(),
    "pooling": lambda x, y: aten.avg_pool2d_backward(y, x, [1, 1], [1, 1], [0, 0], 0, 1, None),
    "padding": lambda x, y: aten.reflection_pad1d_backward(y, x, [0, 0]),
}


@pytest.mark.parametrize("use", USES_OF_A_FREED_TENSOR)
def test_what_needs_no_data_takes_a_freed_storage(use):
    ours, theirs = (
        USES_OF_A_FREED_TENSOR[use](freed(device), torch.ones(2, 8, 8, device=device))
        for device in ("cuda", "cpu")
    )
    assert ours.shape == theirs.shape
    assert ours.untyped_storage().tolist() == theirs.untyped_storage().tolist()


def test_reading_a_freed_storage_is_the_programs_error():
    with pytest.raises(RuntimeError, match="not allocated"):
        freed("cuda") + 1


def test_a_mode_sees_none_of_gpufakes_own_calls_in_a_checkpoint():
    seen, file = [], io.BytesIO()

    class Listing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.is_cuda:
                seen.append(function.__name__)
            return result

    tensors = [torch.empty(1 << 20, device="cuda"), torch.arange(4, device="cuda")]
    with Listing():
        torch.save(tensors, file)
        torch.load(io.BytesIO(file.getvalue()))
    assert seen == ["empty"] * 2  # PyTorch makes one to rebuild each tensor.


def test_a_cupy_kernel_reaches_a_tensor_by_its_address():
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    import gpufake.cupy as cp

    tensor = torch.zeros(3, device="cuda")
    kernel = cp.RawKernel('extern "C" __global__ void k(float* x) { x[1] = 5; }', "k")
    kernel((1,), (1,), (tensor[1:].data_ptr(),))
    assert tensor.tolist() == [0, 0, 5]
