"""Fakes are compared with their sources by PyTorch's own accessors, and overlap by brute force."""

import gc
import itertools
import random
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch._C import _functorch
from torch.testing._internal.two_tensor import TwoTensor

import gpufake
from gpufake.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DEVICES = ["cpu", "cuda:1", "meta"]


def through_json(tree, **options):
    description = gpufake.describe(tree)
    fakes = gpufake.fakeify(gpufake.Description.from_json(description.to_json()), **options)
    assert gpufake.describe(fakes).to_json() == description.to_json()
    return fakes


def facts(x):
    layout = x.shape, x.stride(), x.storage_offset(), x.untyped_storage().nbytes()
    flags = x.requires_grad, x.is_leaf, x.is_conj(), x.is_neg(), x.is_inference(), x._base is None
    return type(x), x.dtype, x.device, layout, flags


def overlap(a, b):
    def touched(x):
        indices = itertools.product(*map(range, x.shape))
        starts = {x.storage_offset() + int(np.dot(index, x.stride())) for index in indices}
        return {start * x.itemsize + byte for start in starts for byte in range(x.itemsize)}

    return a.untyped_storage() is b.untyped_storage() and bool(touched(a) & touched(b))


def random_views(rng, device):
    steps = [
        lambda x: x[rng.randrange(3) :: rng.randint(1, 2)],
        lambda x: x[..., : rng.randrange(4)],
        lambda x: x[-1],
        lambda x: x.transpose(0, -1),
        lambda x: x.expand(2, *x.shape),
        lambda x: x.view(rng.choice([torch.uint8, torch.bfloat16, torch.complex64])),
        lambda x: x.conj().imag,
        lambda x: x.detach(),
        lambda x: x[:].requires_grad_(),
        lambda x: x.clone(),
        torch.no_grad()(lambda x: x[1:]),
        torch.conj,
        torch.view_as_real,
        torch.view_as_complex,
    ]
    tensors = [
        torch.zeros(3, 2, 2, dtype=dtype, device=device, requires_grad=rng.random() < 0.5)
        for dtype in (torch.float32, torch.complex64)
    ]
    while len(tensors) < 10:
        try:
            tensors.append(rng.choice(steps)(rng.choice(tensors)))
        except (RuntimeError, IndexError):
            continue
    return rng.sample(tensors, 8)


@pytest.mark.parametrize("device", DEVICES)
def test_random_graphs_of_views_survive(device):
    for seed in range(50):
        sources = random_views(random.Random(seed), device)
        fakes = through_json(sources)
        assert list(map(facts, fakes)) == list(map(facts, sources)), seed
        for i, j in itertools.combinations(range(len(sources)), 2):
            assert overlap(fakes[i], fakes[j]) == overlap(sources[i], sources[j]), seed


def test_a_view_shares_its_bases_version_and_gradient():
    base = torch.zeros(4, 4, device="cuda", requires_grad=True)
    view, fake = through_json([base[1:], base])
    view.sum().backward()
    assert view._base is fake
    assert fake.grad.shape == (4, 4)
    before = fake._version
    with torch.no_grad():
        view.add_(1)
    assert fake._version == before + 1


@pytest.mark.parametrize("device", DEVICES)
def test_autograd_state_survives_any_ambient_mode(device):
    weight = nn.Parameter(torch.zeros(3, device=device))
    weight.grad = torch.zeros(3, device=device)
    product = weight * 2
    product.retain_grad()
    with torch.inference_mode():
        frozen = torch.zeros(2, device=device)
    sources = [weight, product, product[1:], frozen]
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            fakes = through_json(sources)
        assert list(map(facts, fakes)) == list(map(facts, sources))
        assert facts(fakes[0].grad) == facts(weight.grad)
    with pytest.raises(UnsupportedError, match="non-leaf"):
        fakes[1].sum().backward()


@pytest.mark.parametrize("device", DEVICES)
def test_a_freed_storage_stays_empty(device):
    flat = torch.zeros(8, device=device)
    sources = [flat, flat[2:].view(2, 3)]
    flat.untyped_storage().resize_(0)
    assert list(map(facts, through_json(sources))) == list(map(facts, sources))


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_sparse_layouts(layout, device):
    blocks = (2, 2) if layout[0] == "b" else None
    dense = torch.eye(4)[..., None].repeat(1, 1, 3)
    kind = getattr(torch, f"sparse_{layout}")
    source = dense.to_sparse(layout=kind, blocksize=blocks, dense_dim=1).to(device)
    fake = through_json(source.requires_grad_())
    assert (fake.layout, fake.device, fake._nnz()) == (kind, source.device, source._nnz())
    assert (fake.dense_dim(), fake.requires_grad) == (1, True)
    assert torch.equal(gpufake.fakeify(source, copy_data=True).detach().cpu().to_dense(), dense)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_jagged_tensors_keep_a_shared_ragged_size(device):
    pieces = [torch.ones(n, 4, device=device) for n in (2, 3)]
    source = torch.nested.nested_tensor(pieces, layout=torch.jagged, requires_grad=True)
    first, second = through_json([source, source * 2])
    assert first.shape == second.shape
    assert (first.is_leaf, second.is_leaf, first.values().shape) == (True, False, (5, 4))


def test_a_subclass_comes_back_from_a_file_only_if_its_type_is_given():
    class Labelled(nn.Parameter):
        pass

    data = torch.zeros(4, 2, device="cuda")
    pair = nn.Parameter(TwoTensor(data[:2], data[:2].detach()))
    sources = [pair, Labelled(data)]
    for fakes in (gpufake.fakeify(sources), through_json(sources, types=[TwoTensor, Labelled])):
        assert list(map(type, fakes)) == [TwoTensor, Labelled]
        assert isinstance(fakes[0], nn.Parameter)
        assert fakes[0].b.data_ptr() == fakes[1].data_ptr() != data.data_ptr()
    with pytest.raises(UnsupportedError, match="TwoTensor"):
        through_json(pair)


def test_a_dtensor_is_rebuilt_with_or_without_its_process_group():
    from torch.distributed.tensor import DTensor, Partial, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=3, world_size=4, store=FakeStore())
    try:
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        source = nn.Parameter(DTensor.from_local(torch.ones(3, 4), mesh, [Shard(0), Partial()]))
        assert gpufake.fakeify(source).device_mesh is mesh
        rebuilt = through_json(source)
        assert (rebuilt.shape, rebuilt.device_mesh.get_group("tp").size()) == ((6, 4), 2)
        text = gpufake.describe(source).to_json()
    finally:
        torch.distributed.destroy_process_group()
    fake = gpufake.fakeify(gpufake.Description.from_json(text))
    assert (fake.shape, fake.to_local().shape) == ((6, 4), (3, 4))
    assert fake.placements == (Shard(0), Partial())
    assert gpufake.describe(fake).to_json() == text


def test_functorch_wrappers_are_rebuilt_inside_out():
    def layers(x):
        if not _functorch.is_functorch_wrapped_tensor(x):
            return [facts(x)]
        own = _functorch.maybe_get_level(x), _functorch.maybe_get_bdim(x), x.shape
        return [(*own, x.requires_grad, x.is_leaf), *layers(_functorch.get_unwrapped(x))]

    saved = []

    def function(x):
        for each in (x, x * 2):
            assert layers(through_json(each)) == layers(each)
        saved.append(gpufake.describe(x))
        return x.sum()

    source = torch.ones(3, 5)
    torch.vmap(torch.func.grad(function), in_dims=1)(source)
    torch.func.grad(lambda x: torch.vmap(function)(x).sum())(source)
    torch.func.functionalize(function)(source)
    assert [gpufake.fakeify(each).shape for each in saved] == [(3,), (5,), (3, 5)]


def test_other_layouts_are_declined_by_name():
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    for source, name in ((quantized, "quantized"), (nested, "strided nested")):
        with pytest.raises(UnsupportedError, match=name):
            gpufake.fakeify(source)


def test_a_tensor_in_a_plain_object_on_a_module_is_converted():
    class Cache:
        def __init__(self):
            self.keys = torch.ones(3, 2, device="cuda")

    model = nn.Linear(2, 2)
    model.cache = Cache()
    fake = gpufake.fakeify(model)
    assert fake.cache.keys is not model.cache.keys
    assert facts(fake.cache.keys) == facts(model.cache.keys)


def test_a_module_comes_back_as_a_working_copy():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(9, 4), nn.Linear(4, 9, bias=False)
            self.head.weight = self.embedding.weight
            self.rnn, self.calls = nn.GRU(4, 4), 0
            self.head.register_forward_hook(self.count)

        def count(self, *_):
            self.calls += 1

        def forward(self, tokens):
            return self.head(self.rnn(self.embedding(tokens))[0])

    model = Model().cuda()
    fake = gpufake.fakeify(model)
    fake(torch.zeros(5, dtype=torch.long, device="cuda")).sum().backward()
    assert fake.head.weight is fake.embedding.weight
    assert all(each.grad is not None for each in fake.parameters())
    assert all(each.grad is None for each in model.parameters())
    assert (fake.calls, model.calls) == (1, 0)
    assert facts(through_json(model).head.weight) == facts(model.head.weight)


def test_converting_twice_gives_one_fake_and_keeps_no_source_alive():
    source = torch.zeros(4, 4)
    description, fake = gpufake.describe(source), gpufake.fakeify(source)
    assert gpufake.fakeify(source) is fake
    assert gpufake.fakeify(source[1]).untyped_storage() is fake.untyped_storage()
    references = weakref.ref(source), weakref.ref(source.untyped_storage())
    del source
    gc.collect()
    assert [each() for each in references] == [None, None]
    assert gpufake.describe(fake) == description


def test_a_device_storage_counts_once_and_has_no_values():
    source = torch.ones(1024, device="cuda")
    before = torch.cuda.memory_allocated()
    fakes = through_json([source, source[1:], source.view(torch.int8)])
    assert torch.cuda.memory_allocated() - before == 4096
    assert 0 < fakes[0].sum().item() < 1  # A placeholder.


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_copied_data_keeps_its_aliasing(device):
    source = torch.arange(6.0, device=device)
    whole, tail = gpufake.fakeify([source, source[4:]], copy_data=True)
    tail.zero_()
    assert (whole.tolist(), source[5].item()) == ([0, 1, 2, 3, 0, 0], 5)


def test_memory_shared_with_numpy_stays_shared():
    array = np.zeros(8, np.float32)
    fake_array, fake_tensor = through_json([array, torch.from_numpy(array[2:])])
    fake_tensor[0] = 7
    assert fake_array[2] == 7


def test_pinned_memory_and_dynamo_marks_are_kept():
    source = torch.zeros(4, 5).pin_memory()
    unmarked = gpufake.describe(source)
    torch._dynamo.mark_dynamic(source, 1)
    assert gpufake.describe(source) != unmarked
    assert through_json(source).is_pinned()


def test_a_plain_machine_rebuilds_cuda_tensors_and_huge_host_ones():
    text = gpufake.describe(torch.zeros(3, device="cuda")).to_json()
    huge = gpufake.describe(torch.empty(1 << 38, device="meta")).to_json().replace("meta", "cpu")
    program = f"""
import gpufake
with gpufake.Machine():
    for text in {[huge, text, huge]!r}:
        print((gpufake.fakeify(gpufake.Description.from_json(text))[:2] + 1).device)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.split() == ["cpu", "cuda:0", "cpu"], run.stderr


@pytest.mark.parametrize("device", DEVICES)
def test_every_dtype(device):
    dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    plain = [each for each in dtypes if not str(each).startswith("torch.q")]
    sources = [torch.empty(2, dtype=each, device=device) for each in plain]
    assert list(map(facts, through_json(sources))) == list(map(facts, sources))


def test_lazy_host_zeros_never_overlap():
    from gpufake.description.pytorch.host_zeros import MAX_BYTES, zeros

    tensors = [zeros(n, (1, n // 4), torch.float32) for n in (8, 70_000, 70_000, MAX_BYTES, 70_000)]
    for tensor in tensors:
        assert tensor[0, 0] == tensor[0, -1] == 0
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
        tensor[0, 0] = tensor[0, -1] = 1
