import pytest
import torch
from support.torch_layers import assert_layer_like_cpu, empty, requested_bytes
from torch.nn import functional as F

import gpufake
from gpufake.torch import _execution

MIB = 1 << 20


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.mm, [(3, 4), (4, 5)]),
        (torch.mm, [(3, 0), (0, 5)]),
        (torch.addmm, [(5,), (3, 4), (4, 5)]),
        (torch.addmm, [(), (3, 4), (4, 5)]),
        (torch.bmm, [(2, 3, 4), (2, 4, 5)]),
        (torch.baddbmm, [(3, 1), (2, 3, 4), (2, 4, 5)]),
        (torch.mv, [(3, 4), (4,)]),
        (torch.addmv, [(1,), (3, 4), (4,)]),
        (torch.dot, [(4,), (4,)]),
        (torch.matmul, [(2, 1, 3, 4), (5, 4, 2)]),
        (F.linear, [(2, 3, 4), (5, 4), (5,)]),
    ],
)
def test_products_are_like_the_cpus(function, shapes):
    assert_layer_like_cpu(function, *map(torch.randn, shapes))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "call",
    [
        lambda t: t(3, 4) @ t(5, 2),
        lambda t: t(3, 4) @ t(4, 2).half(),
        lambda t: t(2, 3, 4) @ t(2, 4, 2).double(),
        lambda t: t(4) @ t(4).double(),
        lambda t: t(3, 4) @ t(5),
        lambda t: torch.addmm(t(3), t(3, 4), t(4, 2)),
        lambda t: torch.addmm(t(2).half(), t(3, 4), t(4, 2)),
        lambda t: torch.bmm(t(2, 3, 4), t(3, 4, 2)),
    ],
)
def test_what_both_devices_refuse(call, device):
    with pytest.raises(RuntimeError):
        call(lambda *shape: torch.zeros(shape, device=device))


@pytest.mark.parametrize("shapes", [[(2, 2), (2, 2)], [(1, 2, 2)] * 2, [(2, 2), (2,)], [(2,)] * 2])
def test_cublas_multiplies_no_integers(shapes):
    with pytest.raises(NotImplementedError, match="not implemented for 'Long'"):
        torch.matmul(*(empty(*shape, dtype=torch.int64) for shape in shapes))


def test_narrow_types():
    a = empty(32, 16, dtype=torch.int8)
    assert torch._int_mm(a, a.t()).dtype == torch.int32
    with pytest.raises(RuntimeError, match="greater than 16"):
        torch._int_mm(a[:8], a.t())
    a, scale = a.view(torch.float8_e4m3fn), empty()
    product = torch._scaled_mm(a, a.t(), scale, scale, out_dtype=torch.bfloat16)
    assert (product.shape, product.dtype) == ((32, 32), torch.bfloat16)
    with pytest.raises(RuntimeError, match="row-major and column-major"):
        torch._scaled_mm(a, a[:16], scale, scale)


def test_only_layouts_that_cublas_cannot_read_are_copied():
    wide, b = empty(64, 128), empty(64, 64)
    b @ b
    for a, copied in ((b.t(), 0), (wide[:, :64], 0), (wide[:, ::2], 1), (b[0].expand(64, 64), 1)):
        assert requested_bytes(lambda a=a: a @ b) == ((1 + copied) * b.nbytes, b.nbytes)


@pytest.mark.parametrize(
    ("gpu", "environment", "workspace"),
    [
        ("h100", {}, 32 * MIB),
        ("t4", {}, 8 * MIB + 128 * 1024),
        ("h100", {"CUBLAS_WORKSPACE_CONFIG": ":16:8"}, 128 * 1024),
        ("h100", {"TORCH_CUBLASLT_UNIFIED_WORKSPACE": "0"}, 33 * MIB),
    ],
)
def test_the_first_product_takes_the_workspaces(gpu, environment, workspace, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with gpufake.Machine(gpu):
        x = empty(8, 8)
        assert requested_bytes(lambda: F.linear(x, x, x[0]))[1] == workspace + x.nbytes
        assert requested_bytes(lambda: F.linear(x, x, x[0]))[1] == x.nbytes


def test_tf32_is_the_default_for_convolutions_and_a_choice_for_products(monkeypatch):
    arithmetic, launch = [], _execution.launch

    def noting(plan, *rest):
        arithmetic.append(plan.dtype.name)
        return launch(plan, *rest)

    monkeypatch.setattr(_execution, "launch", noting)
    x = empty(4, 4, 4)
    F.conv1d(x, x)
    x @ x
    torch.set_float32_matmul_precision("high")
    try:
        x @ x
    finally:
        torch.set_float32_matmul_precision("highest")
    assert arithmetic == ["tf32", "float32", "tf32"]


@pytest.mark.filterwarnings("ignore:An output with one or more elements")
@pytest.mark.parametrize("beta", [0, 1, 0.5])
def test_an_empty_matrix_leaves_addmvs_term_unbroadcast(beta):
    cpu, cuda = (
        torch.addmv(*(torch.ones(shape, device=device) for shape in [(), (3, 0), (0,)]), beta=beta)
        for device in ("cpu", "cuda")
    )
    assert cuda.shape == cpu.shape


def test_cublaslt_asks_for_less_than_the_workspace_that_it_shares():
    assert torch._C._cuda_getCublasLtWorkspaceSize() == MIB


def test_products_with_packed_weights():
    """The shapes and bytes are those of PyTorch 2.14.1's host code."""
    x = empty(1024, 4096, dtype=torch.bfloat16)
    packed = torch._convert_weight_to_int4pack(empty(4100, 2048, dtype=torch.uint8), 8)
    assert (packed.shape, packed.dtype) == ((513, 32, 32, 4), torch.int32)
    scales = x.new_empty(32, 4096, 2)
    assert torch._weight_int4pack_mm(x, packed[:512], 128, scales).shape == (1024, 4096)
    with pytest.raises(RuntimeError, match="bfloat16"):
        torch._weight_int4pack_mm(x.half(), packed[:512], 128, scales.half())
    weight, scales = empty(2048, 4096, dtype=torch.int8), x.new_empty(2048)
    taken = requested_bytes(lambda: torch._weight_int8pack_mm(x, weight, scales))
    assert taken == (29_368_320, 4 * MIB)
