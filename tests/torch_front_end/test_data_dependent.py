"""Operators whose sizes or results depend on values."""

import pytest
import torch
from torch.nn.functional import one_hot
from torch.nn.utils import rnn

import gpufake
from gpufake.errors import UnsupportedError
from tests.torch_front_end.observing import finding_kinds, waits

LARGE = 100_000


def unknown(*shape, dtype=torch.int64):
    return torch.empty(shape, dtype=dtype, device="cuda")


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.nonzero(),
        lambda x: x[:0].nonzero(),
        lambda x: x[0, 0].nonzero(),
        lambda x: torch.nonzero(x, out=x.new_empty(0)),
        lambda x: torch.where(x > 1),
        lambda x: x.unique(),
        lambda x: x[:0].unique(),
        lambda x: x[0, 0].unique(return_inverse=True, return_counts=True),
        lambda x: (x > 1).unique(return_counts=True),
        lambda x: x.unique(return_inverse=True, return_counts=True),
        lambda x: x.unique(dim=0, return_inverse=True, return_counts=True),
        lambda x: x.unique(dim=-1, return_counts=True),
        lambda x: x.unique_consecutive(return_inverse=True, return_counts=True),
        lambda x: x.unique_consecutive(dim=0, return_inverse=True),
        lambda x: x.flatten().bincount(minlength=9),
        lambda x: x[0].bincount(x[1].half()),
        lambda x: x[0, :0].bincount(minlength=2),
        lambda x: x.repeat_interleave(x[:, 0], dim=0),
        lambda x: x.float().histc(3),
        lambda x: one_hot(x),
        lambda x: rnn.pad_packed_sequence(rnn.pack_padded_sequence(x.float(), [3, 2, 2, 1]))[0],
        lambda x: torch.ops.aten._padded_dense_to_jagged_forward(
            x[..., None].float(), [x.new_tensor([0, 1, 3, 6])]
        ),
        lambda x: torch.ops.aten._jagged_to_padded_dense_forward(
            x.float(), [x.new_tensor([0, 1, 3])], [2]
        ),
    ],
)
def test_known_values_give_the_cpus_results(call, machine):
    x = torch.tensor([[3, 0, 0, 1], [3, 0, 0, 1], [2, 5, 5, 0]])
    torch.testing.assert_close(call(x.cuda()), call(x), check_device=False)
    assert "placeholder" not in finding_kinds(machine)


@pytest.mark.parametrize(
    ("call", "shape", "expected_waits"),
    [
        (lambda: unknown(30, 4).nonzero(), (120, 2), 1),
        (lambda: unknown(30, 1).masked_select(unknown(4) > 0), (120,), 1),
        (lambda: unknown(30, 4).unique(), (120,), 1),
        (lambda: unknown(LARGE, dtype=torch.int8).unique(), (256,), 1),
        (lambda: unknown(30, 4).unique(dim=1), (30, 4), 3),
        (lambda: unknown(30, 4).unique_consecutive(return_counts=True)[1], (120,), 1),
        (lambda: unknown(30).bincount(minlength=7), (7,), 2),
        (lambda: unknown(30, dtype=torch.uint8).bincount(), (256,), 1),
        (lambda: torch.randint(10, (1 << 20,), device="cuda").bincount(), (10,), 2),
        (lambda: one_hot(unknown(30, 4).argmax(1)), (30, 4), 1),
        (
            lambda: torch.ops.aten._padded_dense_to_jagged_forward(unknown(3, 5, 2), [unknown(4)]),
            (15, 2),
            1,
        ),
    ],
)
def test_unknown_values_give_the_bound_and_a_finding(call, shape, expected_waits, machine):
    assert waits(machine, call) == expected_waits
    assert call().shape == shape
    assert "placeholder" in finding_kinds(machine)


def test_nonzero_is_column_major(machine):
    found = unknown(30, 4).nonzero()
    assert (found.dtype, found.stride()) == (torch.int64, (1, 120))
    assert waits(machine, unknown(0, 4).nonzero) == 0


def test_a_size_is_repeatable_until_a_write():
    x = torch.tensor([1, 0, 2], device="cuda")
    assert len(x.nonzero()) == len(x.nonzero()) == 2
    x[1:].zero_()
    assert (len(x.nonzero()), len(x.unique()), x[2].item()) == (1, 2, 0)


@pytest.mark.parametrize("call", [torch.bincount, torch.repeat_interleave, one_hot])
def test_a_size_with_no_bound_is_unsupported(call):
    with pytest.raises(UnsupportedError, match=call.__name__):
        call(unknown(30))


def test_a_stated_size_needs_no_wait(machine):
    assert torch.repeat_interleave(unknown(30), output_size=7).shape == (7,)
    assert waits(machine, lambda: torch.repeat_interleave(unknown(30), output_size=7)) == 0
    assert waits(machine, lambda: unknown(30).float().histc(4, 0, 1)) == 0
    assert waits(machine, lambda: unknown(30).float().histc(4)) == 2


def test_equal(machine):
    x = torch.arange(3, device="cuda")
    assert torch.equal(x, x.clone())
    assert not torch.equal(x, x + 1)
    assert waits(machine, lambda: torch.equal(x, x.clone())) == 1
    assert waits(machine, lambda: torch.equal(x, x[1:])) == 0


def test_small_draws_are_valid_and_leave_the_cpus_generator_alone():
    before = torch.get_rng_state()
    assert sorted(torch.randperm(9, device="cuda").tolist()) == list(range(9))
    weights = torch.tensor([0.0, 1.0, 0.0, 2.0], device="cuda")
    assert sorted(weights.multinomial(2).tolist()) == [1, 3]
    assert torch.equal(before, torch.get_rng_state())


def test_checks_of_unknown_values_pass(machine):
    matrix = unknown(200, 200, dtype=torch.float32)
    torch.linalg.cholesky(matrix)
    torch.distributions.Normal(matrix, matrix).log_prob(matrix)
    torch.distributions.Categorical(probs=matrix).sample()
    torch._assert_async(matrix.sum() > 0)
    assert not finding_kinds(machine) & {"placeholder", "device-assert"}


def test_checks_of_known_values_fail(machine):
    negative = -torch.eye(2, device="cuda")
    with pytest.raises(torch.linalg.LinAlgError):
        torch.linalg.cholesky(negative)
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(negative, negative, validate_args=True)  # Dynamo turns it off.
    assert waits(machine, lambda: torch._assert_async(negative.sum() > 0)) == 0
    assert "device-assert" in finding_kinds(machine)


def test_symbols_never_reach_pytorch():
    with gpufake.Machine("h100", values="symbolic") as machine:
        assert unknown(30).nonzero().shape == (30, 1)
        assert type(unknown().item()) is int
        report = machine.report()
    assert not report.symbols
    assert any("symbolic" in finding.message for finding in report.findings)


@pytest.mark.parametrize(
    "shapes", [((5, 3), (5, 2)), ((3, 5), (3,)), ((2, 5, 3), (2, 5)), ((2, 5, 3), (1, 5, 4))]
)
def test_least_squares_has_the_shapes_of_the_gels_driver(shapes):
    matrix, targets = (torch.rand(shape) for shape in shapes)
    wanted = torch.linalg.lstsq(matrix, targets, driver="gels")
    got = torch.linalg.lstsq(matrix.cuda(), targets.cuda())
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in wanted]
    torch.testing.assert_close(got.solution.cpu(), wanted.solution, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(got.residuals.cpu(), wanted.residuals, atol=1e-3, rtol=1e-3)
