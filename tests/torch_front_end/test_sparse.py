"""Sparse tensors. Values are the CPU's, and figures those of PyTorch 2.14's CUDA host code."""

import pytest
import torch
from torch import nn

import gpufake
from tests.torch_front_end.observing import extra_bytes, finding_kinds, waits

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
ROWS, COLUMNS, ENTRIES, WIDTH = 100_000, 70_000, 1_000_000, 64


def unknown(*shape, **options):
    return torch.rand(shape, device="cuda", **options)


def coo(is_coalesced=True, **options):
    parts = unknown(2, ENTRIES).long(), unknown(ENTRIES, **options)
    return torch.sparse_coo_tensor(*parts, (ROWS, COLUMNS), is_coalesced=is_coalesced)


def csr(**options):
    parts = unknown(ROWS + 1).long(), unknown(ENTRIES).long(), unknown(ENTRIES, **options)
    return torch.sparse_csr_tensor(*parts, (ROWS, COLUMNS))


@pytest.mark.parametrize(
    ("operands", "call", "megabytes", "host_waits"),
    [
        (lambda: [coo(False)], torch.Tensor.coalesce, 44.0, 5),
        (lambda: [coo(), unknown(COLUMNS, WIDTH)], torch.sparse.mm, 81.2, 0),
        (lambda: [coo(False), unknown(COLUMNS, WIDTH)], torch.matmul, 101.2, 5),
        (lambda: [unknown(WIDTH, ROWS), coo()], torch.matmul, 99.8, 5),
        (lambda: [csr(), unknown(COLUMNS, WIDTH)], torch.matmul, 51.2, 0),
        (lambda: [csr(), unknown(COLUMNS, 2 * WIDTH)[:, ::2]], torch.matmul, 69.1, 0),
        (lambda: [csr().t(), unknown(ROWS, WIDTH)], torch.matmul, 65.0, 1),
        (
            lambda: [csr(), unknown(ROWS, WIDTH), unknown(WIDTH, COLUMNS)],
            torch.sparse.sampled_addmm,
            12.8,
            0,
        ),
        (lambda: [coo(), coo()], torch.sub, 44.0, 0),
        (lambda: [coo(), coo()], torch.mul, 52.0, 0),
        (lambda: [coo(), unknown(ROWS, 1)], torch.mul, 24.0, 0),
        (lambda: [coo(), 1], torch.sparse.softmax, 45.2, 7),
    ],
)
def test_memory_and_waits(machine, operands, call, megabytes, host_waits):
    given = operands()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    torch.cuda.reset_peak_memory_stats()
    assert waits(machine, lambda: call(*given)) == host_waits
    peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
    assert peak / 1e6 == pytest.approx(megabytes, rel=0.03)


def test_only_compressed_products_take_half_precision():
    matrix = unknown(COLUMNS, 2, dtype=torch.float16)
    assert (csr(dtype=torch.float16) @ matrix).dtype is torch.float16
    with pytest.raises(
        NotImplementedError, match="\"addmm_sparse_cuda\" not implemented for 'Half'"
    ):
        coo(dtype=torch.float16) @ matrix


@pytest.mark.parametrize("make", [coo, csr])
def test_shapes_must_fit(make):
    with pytest.raises(RuntimeError):
        make() @ unknown(ROWS, 2)


def adjacency(weights):
    """Unsorted, and with one edge given twice."""
    edges = torch.tensor([[3, 0, 1, 0, 2, 3, 1], [1, 2, 0, 2, 2, 3, 3]], device=weights.device)
    return torch.sparse_coo_tensor(edges, weights, (4, 4))


def normalised(a, x):
    a = (a + torch.eye(4, device=x.device).to_sparse()).coalesce()
    scale = torch.sparse.sum(a, 1).to_dense().rsqrt()
    return torch.sparse.mm(a * scale.detach()[:, None], x * scale[:, None])


def by_rows(a):
    return a.coalesce().to_sparse_csr()


OPERATIONS = {
    "graph convolution": normalised,
    "addmm": lambda a, x: torch.sparse.addmm(x, a, x, beta=2, alpha=3),
    "transposed": lambda a, x: x.t() @ a.detach().t(),
    "vector": lambda a, x: a.detach() @ x[:, 0] + by_rows(a.detach()) @ x[:, 1],
    "batches": lambda a, x: torch.bmm(torch.stack([a, a.t()]).detach(), torch.stack([x, -x])),
    "dense sum": lambda a, x: (x @ x.t()).add(a, alpha=2),
    "attention": lambda a, x: torch.sparse.mm(torch.sparse.softmax(a, 1), x),
    "log softmax": lambda a, x: torch.sparse.log_softmax(a, 0).to_dense() @ x,
    "intersection": lambda a, x: (a.coalesce() * a.t().coalesce()).to_dense() @ x,
    "two hops": lambda a, x: torch.sparse.mm(a.detach(), a.detach()) @ x,
    "csr": lambda a, x: torch.sparse.mm(by_rows(a), x),
    "csr on the right": lambda a, x: x.t() @ by_rows(a.detach()),
    "csc": lambda a, x: by_rows(a.detach()).to_sparse_csc() @ x,
    "csr sum": lambda a, x: (by_rows(a.detach()) + by_rows(a.detach().t())) @ x,
    "csr two hops": lambda a, x: (by_rows(a.detach()) @ by_rows(a.detach())) @ x,
    "csr and dense": lambda a, x: x @ x.t() + by_rows(a.detach()),
    "degrees": lambda a, x: by_rows(a.detach()).sum(1, keepdim=True).to_dense() * x,
    "sampled": lambda a, x: torch.sparse.sampled_addmm(by_rows(a.detach()), x, x.t()).values(),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_gradients(machine, name):
    def on(device):
        weights = torch.linspace(1, 2, 7).to(device).requires_grad_()
        x = torch.linspace(-3, 3, 12).sin().view(4, 3).to(device).requires_grad_()
        y = OPERATIONS[name](adjacency(weights), x)
        gradients = torch.autograd.grad(y.square().sum(), (weights, x), materialize_grads=True)
        return [each.cpu() for each in (y, *gradients)]

    torch.testing.assert_close(on("cuda"), on("cpu"), rtol=1e-4, atol=1e-4)
    assert "placeholder" not in finding_kinds(machine)


def test_known_indices_give_the_true_length_and_no_values(machine):
    merged = adjacency(unknown(7)).coalesce()
    assert merged.indices().tolist() == adjacency(torch.ones(7)).coalesce().indices().tolist()
    assert "placeholder" not in finding_kinds(machine)
    merged.values().tolist()
    assert "placeholder" in finding_kinds(machine)


def test_unknown_indices_take_the_upper_bound(machine):
    crowded = torch.sparse_coo_tensor(unknown(2, 50).long(), unknown(50), (4, 5))
    assert (crowded.coalesce()._nnz(), coo(False).coalesce()._nnz()) == (20, ENTRIES)
    assert "placeholder" in finding_kinds(machine)


@pytest.mark.parametrize("is_coalesced", [False, True])
def test_an_index_out_of_range_is_found(machine, is_coalesced):
    parts = torch.tensor([[0, 1 << 40], [0, 1]]).cuda(), torch.ones(2).cuda()
    matrix = torch.sparse_coo_tensor(*parts, (2, 2), is_coalesced=is_coalesced)
    matrix @ torch.ones(2, 2, device="cuda")
    assert "device-assert" in finding_kinds(machine)


OPTIMIZERS = {
    "SGD": lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9),
    "SparseAdam": torch.optim.SparseAdam,
    "Adagrad": torch.optim.Adagrad,
}


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_sparse_embeddings_train_as_on_the_cpu(layer, optimizer):
    def on(device):
        start = torch.linspace(-1, 1, 12).view(6, 2)
        table = layer(6, 2, sparse=True, padding_idx=5, _weight=start).to(device)
        stepper = OPTIMIZERS[optimizer](table.parameters())
        for step in range(3):
            stepper.zero_grad()
            for rows in ([[0, 1, 1], [5, 3, step]], [[2, 2, 0]]):
                table(torch.tensor(rows, device=device)).square().sum().backward()
            assert table.weight.grad.is_sparse
            stepper.step()
        return table.weight.detach().cpu()

    with gpufake.Machine("h100", values="real"):
        torch.testing.assert_close(on("cuda"), on("cpu"))


def test_a_large_table_has_a_small_gradient(machine):
    table = nn.Embedding(ROWS, WIDTH, sparse=True, device="cuda")
    optimizer = torch.optim.SparseAdam(table.parameters())
    table(torch.rand(500, 100, device="cuda").long()).sum().backward()
    optimizer.step()
    assert extra_bytes(optimizer.step) == pytest.approx(77_200_000, rel=0.06)
    split = machine.report().to_dict()["devices"][0]["peak_split"]
    assert split["gradients"] == pytest.approx(13_200_000, rel=0.02)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: coo().index_select(0, unknown(3).long()), "index_select"),
        (lambda: csr().to_sparse_bsr((2, 2)), "_to_sparse_bsr"),
        (lambda: torch.hspmm(coo(), unknown(COLUMNS, 2)), "hspmm"),
    ],
)
def test_the_rest_is_unsupported_by_name(call, name):
    with pytest.raises(gpufake.UnsupportedError, match=f"aten::{name} on .*sparse"):
        call()
