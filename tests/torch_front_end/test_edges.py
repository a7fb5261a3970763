"""Sparse, quantized and nested tensors, other libraries' operators, and the list of operators."""

import pytest
import torch

from gpufake.cli import main
from gpufake.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LAYOUTS = [
    {"layout": torch.sparse_coo},
    {"layout": torch.sparse_csr},
    {"layout": torch.sparse_csc},
    {"layout": torch.sparse_bsr, "blocksize": (2, 2)},
    {"layout": torch.sparse_bsc, "blocksize": (2, 2)},
]


@pytest.mark.parametrize("options", LAYOUTS)
def test_sparse_tensors_move_and_take_memory(options):
    dense = torch.eye(4)
    moved = dense.to_sparse(**options).cuda()
    assert (moved.is_cuda, moved.layout, moved.shape) == (True, options["layout"], dense.shape)
    assert torch.cuda.memory_allocated() == 512 * (2 if moved.is_sparse else 3)
    assert torch.equal(moved.clone().to("cuda:1").cpu().to_dense(), dense)
    assert "cuda" in repr(moved)
    if "blocksize" in options:
        with pytest.raises(UnsupportedError, match="sparse"):
            moved @ dense.cuda()


@pytest.mark.parametrize("options", LAYOUTS)
def test_dense_tensors_become_sparse_on_the_device(options):
    dense = torch.eye(4)
    assert torch.equal(dense.cuda().to_sparse(**options).cpu().to_dense(), dense)
    assert torch.empty(4, 4, device="cuda").to_sparse(**options).values().numel() == 16


def test_sparse_tensors_are_built_from_parts():
    coo = torch.sparse_coo_tensor([[0, 2]], [1.0, 2.0], (3,), device="cuda")
    csr = torch.sparse_csr_tensor([0, 1], [1], [5.0], (1, 2), device="cuda", check_invariants=True)
    assert (coo._nnz(), coo._values().tolist(), csr.col_indices().tolist()) == (2, [1, 2], [1])


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda x: torch.quantize_per_tensor(x.cuda(), 1.0, 0, torch.qint8), "quantized"),
        (lambda x: torch.quantize_per_tensor(x, 1.0, 0, torch.qint8).cuda(), "quantized"),
        (lambda x: torch.nested.nested_tensor([x, x[1:]], device="cuda") * 2, "strided nested"),
    ],
)
def test_other_layouts_are_declined_by_name(call, kind):
    with pytest.raises(UnsupportedError, match=kind):
        call(torch.ones(3))


def test_jagged_tensors_work():
    parts = [torch.ones(2, 3), torch.ones(1, 3)]
    jagged = torch.nested.nested_tensor(parts, layout=torch.jagged, device="cuda")
    assert (jagged * 2).values().sum().item() == 18


def test_another_librarys_operator_runs_by_its_fake_kernel():
    @torch.library.custom_op("edges::twice", mutates_args=(), device_types="cpu")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, x])

    x = torch.ones(2, device="cuda")
    with pytest.raises(UnsupportedError, match="edges::twice"):
        twice(x)
    twice.register_fake(lambda x: x.new_empty(2 * len(x)))
    assert twice(x).is_cuda
    assert twice(x).tolist() == [1] * 4
    twice.register_kernel("cuda")(lambda x: x + 1)
    assert twice(x).tolist() == [2, 2]


def test_an_operator_with_no_kernel_is_unsupported():
    library = torch.library.Library("edges_bare", "DEF")
    library.define("mystery(Tensor x) -> Tensor")
    with pytest.raises(UnsupportedError, match="edges_bare::mystery"):
        torch.ops.edges_bare.mystery(torch.ones(2, device="cuda"))


def test_metadata_assertions():
    x = torch.empty(2, 3, device="cuda")
    check = torch.ops.aten._assert_tensor_metadata
    check(x, (2, 3), (3, 1), torch.float32, device=x.device, layout=torch.strided)
    for wrong in [{"size": (3, 2)}, {"stride": (1, 2)}, {"dtype": torch.int8}, {"device": "cpu"}]:
        with pytest.raises(RuntimeError, match="mismatch"):
            check(x, **wrong)


def test_ops_says_where_each_answer_comes_from(capsys):
    assert main(["ops", "torch"]) == 0
    sources = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert sources["aten::gather"] == sources["aten::scatter_add_"] == "own rule"
    assert sources["aten::nonzero"] == "own handler"
    assert sources["aten::quantize_per_tensor"] == "unsupported"
    assert "borrowed meta kernel" in sources.values()
    assert "aten::linear" not in sources
