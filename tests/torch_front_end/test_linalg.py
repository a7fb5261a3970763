"""Linear algebra and FFTs. Figures are those of PyTorch 2.14's CUDA host code."""

import pytest
import torch
from support.torch_layers import empty, requested_bytes
from torch import linalg

import gpufake
from gpufake.meta import layout
from tests.torch_front_end.observing import finding_kinds, waits

COMPLEX = torch.complex64


def peak_bytes(call, *operands, **options):
    return requested_bytes(lambda: call(*operands, **options))[0]


@pytest.fixture
def without_workspaces(machine):
    machine._runtime.models_workspaces = False
    empty(8, 8) @ empty(8, 8)


@pytest.mark.parametrize(
    ("call", "operands", "options", "expected"),
    [
        (linalg.inv, lambda: [empty(300, 300)], lambda: {"out": empty(300, 300)}, 1_088_404),
        (linalg.cholesky, lambda: [empty(300, 300)], lambda: {"out": empty(300, 300)}, 360_004),
        (linalg.cholesky, lambda: [empty(300, 300)], lambda: {"out": empty(300, 300).T}, 6),
        (linalg.svd, lambda: [empty(300, 300, dtype=COMPLEX)], dict, 2_161_204),
        (linalg.matrix_exp, lambda: [empty(2, 100, 100)], dict, 880_000),
        (torch.fft.rfft, lambda: [empty(300, 300)[:, 1:]], dict, 718_800),
        (
            torch.fft.rfft,
            lambda: [empty(300, 300)],
            lambda: {"out": empty(0, dtype=COMPLEX)},
            724_800,
        ),
    ],
)
def test_temporaries(without_workspaces, call, operands, options, expected):
    assert peak_bytes(call, *operands(), **options()) == pytest.approx(expected, rel=0.005, abs=16)


def test_an_output_s_layout_is_known_after_the_table_of_layouts_was_cleared(without_workspaces):
    matrix, out = empty(301, 301), empty(301, 301).T.zero_()
    layout._interned.clear()
    assert peak_bytes(linalg.cholesky, matrix, out=out) < 100


@pytest.mark.parametrize(
    ("call", "shape"),
    [(linalg.eigh, (512, 512)), (linalg.svd, (512, 512)), (torch.fft.fft, (1 << 18,))],
)
def test_the_libraries_own_workspaces_are_estimated(machine, call, shape):
    operand = empty(*shape, dtype=COMPLEX)
    estimated = peak_bytes(call, operand)
    machine._runtime.models_workspaces = False
    assert estimated >= peak_bytes(call, operand) + operand.nbytes
    assert "estimate" in finding_kinds(machine)


def test_preferring_cusolver_spares_the_waits_of_magma(machine):
    matrices = empty(30, 200, 200)
    assert waits(machine, lambda: linalg.lu_factor_ex(matrices)) == 3
    torch.backends.cuda.preferred_linalg_library("cusolver")
    try:
        assert waits(machine, lambda: linalg.lu_factor_ex(matrices)) == 0
    finally:
        torch.backends.cuda.preferred_linalg_library("default")


def test_conjugated_results_have_true_values():
    a, b = torch.randn(2, 5, 5, dtype=COMPLEX, generator=torch.Generator().manual_seed(0))
    u, s, vh = linalg.svd(a.cuda(), driver="gesvd")
    x = linalg.solve(a.cuda(), b.cuda(), left=False)
    y = linalg.lu_solve(*linalg.lu_factor(a.cuda()), b.cuda(), left=False)
    assert vh.is_conj() and x.is_conj() and y.is_conj()
    for got, wanted in (((u * s) @ vh, a), (x @ a.cuda(), b), (y @ a.cuda(), b)):
        torch.testing.assert_close(got.cpu(), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("call", [linalg.inv_ex, linalg.cholesky_ex, linalg.lu_factor_ex])
def test_only_a_matrix_known_to_be_singular_raises(call):
    call(empty(3, 3), check_errors=True)
    with pytest.raises(RuntimeError, match=r"zero|positive-definite"):
        call(torch.zeros(3, 3, device="cuda"), check_errors=True)


def test_only_weights_known_to_be_negative_are_refused(machine):
    observations, weights = empty(3, 100), empty(100)
    options = {"fweights": weights.int(), "aweights": weights}
    assert waits(machine, lambda: torch.cov(observations, **options)) == 4
    assert not torch.equal(weights, empty(100))
    with pytest.raises(RuntimeError, match="aweights cannot be negative"):
        torch.cov(observations, aweights=-torch.ones(100, device="cuda"))


@pytest.mark.parametrize("call", [linalg.eig, linalg.eigh, linalg.svd])
def test_a_loss_is_taken_not_to_depend_on_unknown_phases(call):
    matrix = empty(4, 4, dtype=COMPLEX, requires_grad=True)
    sum(each.abs().sum() for each in call(matrix)).backward()
    assert matrix.grad.shape == (4, 4)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_half_precision_transforms_need_powers_of_two():
    assert torch.fft.rfft(empty(100, 64, dtype=torch.half)).dtype is torch.complex32
    with pytest.raises(RuntimeError, match="powers of two"):
        torch.fft.rfft(empty(64, 100, dtype=torch.half))


@pytest.mark.skipif(not hasattr(linalg, "polar"), reason="this PyTorch lacks them")
def test_composites_have_true_values():
    with gpufake.Machine(values="real"):
        tall = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))
        square = tall.mT @ tall
        torch.testing.assert_close(linalg.polar(tall.cuda()).U.cpu(), linalg.polar(tall).U)
        torch.testing.assert_close(
            linalg.matrix_sqrth(square.cuda()).cpu(), linalg.matrix_sqrth(square)
        )
