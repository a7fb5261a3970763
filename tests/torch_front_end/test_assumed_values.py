"""What the default mode knows, draws and assumes, against `--values real` and the CPU."""

import random

import pytest
import torch
from support.value_paths import PROGRAMS
from torch.nn import functional

import gpufake
from gpufake.machine.assumptions import TURNS
from gpufake.torch._tensors import as_fake, certain

#: Their peak is higher by default, since a mask of unknown floats is taken to keep everything.
WORST_CASE = {"detection_by_threshold"}


def findings(machine, kind):
    return [each for each in machine.report().findings if each.kind == kind]


def peak(program, values):
    # With no workspace for cuBLAS, which would dwarf these programs' own memory.
    with pytest.MonkeyPatch.context() as patch, gpufake.Machine("t4", values=values):
        patch.setenv("CUBLAS_WORKSPACE_CONFIG", ":1:1")
        torch.manual_seed(0)
        program()
        return torch.cuda.max_memory_allocated()


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_peak_is_that_of_a_run_with_real_values(name):
    ratio = peak(PROGRAMS[name], "placeholder") / peak(PROGRAMS[name], "real")
    assert ratio > 1.05 if name in WORST_CASE else 0.95 <= ratio <= 1.05


def random_program(seed):
    """Its tensors, which are of every size class, after writes through views and in place."""
    draw, shape = random.Random(seed), random.Random(seed).choice([(6, 5), (150, 130)])
    count = shape[0] * shape[1]
    starts = [
        lambda: torch.full(shape, draw.choice([0, 1, 3]), device="cuda"),
        lambda: torch.full(shape, draw.choice([0.0, 1.5]), device="cuda"),
        lambda: torch.arange(count, device="cuda").view(shape) % 7,
        lambda: (torch.arange(count).view(shape) % 5).cuda(),
        lambda: torch.rand(shape, device="cuda"),
    ]
    steps = [
        lambda a, b: a + b,
        lambda a, b: (a > b).long(),
        lambda a, b: a.mul_(2),
        lambda a, b: a.copy_(b.flip(0)),
        lambda a, b: a[1:, ::2].fill_(2).sum() + b,
        lambda a, b: a[0].copy_(b[-1].clone()).expand(shape).clone(),
        lambda a, b: a.sum(0).expand(shape).contiguous(),
        lambda a, b: a.amax(1, keepdim=True) - b,
        lambda a, b: a.long().cumsum(1),
        lambda a, b: torch.where(a == 1, b, 4),
        lambda a, b: a.t().contiguous().view(shape),
        lambda a, b: a.argsort(dim=1, stable=True),
        lambda a, b: torch.cat([a[:2], b[2:]]),
        lambda a, b: a.view(torch.uint8)[:, : shape[1]].long(),
    ]
    tensors = [draw.choice(starts)() for _ in range(3)]
    for _ in range(12):
        tensors.append(draw.choice(steps)(draw.choice(tensors), draw.choice(tensors)))
        if draw.random() < 0.1:
            certain(draw.choice(tensors))  # Looking early must change nothing.
    return [None if (found := certain(each)) is None else found.clone() for each in tensors]


def test_whatever_is_known_by_default_equals_the_real_values():
    large = 0
    for seed in range(60):
        with gpufake.Machine("h100"):
            known = random_program(seed)
        with gpufake.Machine("h100", values="real"):
            real = random_program(seed)
        for ours, truth in zip(known, real, strict=True):
            if ours is not None:
                torch.testing.assert_close(ours, truth, msg=f"seed {seed}")
                large += ours.nbytes > 64 << 10
    assert large > 100


def test_a_constant_of_any_size_stays_known_and_takes_no_memory(machine):
    x = torch.full((1 << 16, 1 << 16), 0.5, device="cuda")
    y = (x.t()[1:] * 4 + 1).to(torch.int8)
    assert (x.sum().item(), y.max().item(), (y == 3).all().item()) == (2.0**31, 3, True)
    assert y.sum(1)[7].item() == 3 << 16
    assert as_fake(y)._storage.data is None
    assert not findings(machine, "placeholder")


def test_integers_are_computed_only_when_read_and_as_they_were():
    x = torch.arange(1 << 20, device="cuda")
    y = x * 2
    x += 1
    assert as_fake(y)._storage.data is None
    assert (y[-1].item(), x[-1].item()) == ((1 << 21) - 2, 1 << 20)


def test_what_waits_to_be_computed_keeps_no_device_memory():
    x = torch.arange(1 << 20, device="cuda")
    total = (x + 1).sum()
    del x
    assert torch.cuda.memory_allocated() == 512
    assert total.item() == (1 << 19) * ((1 << 20) + 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: functional.embedding(i, x),
        lambda x, i: functional.embedding_bag(i.view(-1, 4), x),
        lambda x, i: functional.cross_entropy(x.new_empty(len(i), 100), i),
        lambda x, i: x[i],
        lambda x, i: x[:, 0].gather(0, i),
        lambda x, i: x[:, 0].scatter_add(0, i, i.float()),
        lambda x, i: x.index_put_((i,), x[0].clone()),
    ],
)
@pytest.mark.parametrize(("last", "fails"), [(99, False), (100, True)])
def test_indices_are_checked_though_the_table_is_unknown(machine, call, last, fails):
    indices = torch.zeros(40_000, dtype=torch.long)
    indices[-1] = last
    call(torch.randn(100, 8, device="cuda"), indices.cuda())
    assert len(findings(machine, "device-assert")) == fails


def test_an_ignored_label_and_an_index_from_the_end_are_in_range(machine):
    x, indices = torch.randn(200, 200, device="cuda"), torch.full((200,), -100, device="cuda")
    functional.cross_entropy(x, indices)
    x[indices]
    assert not findings(machine, "device-assert")


def test_draws_keep_the_contract_and_agree_with_each_other():
    scores = torch.randn(4096, 8, device="cuda")
    best, order = scores.topk(2).indices, scores.argsort(descending=True)
    assert order.sort().values.eq(torch.arange(8, device="cuda")).all()
    assert torch.equal(order[:, :2], best)
    assert torch.equal(best[:, 0], scores.argmax(1))
    assert torch.equal(order[:, -1], scores.argmin(1))
    counts = best.flatten().bincount().tolist()
    assert counts == functional.one_hot(best, 8).sum((0, 1)).tolist() == [1024] * 8


def test_a_drawn_index_fails_no_check(machine):
    torch.randn(4, device="cuda")[torch.randn(64, 8, device="cuda").argmax(1)]
    torch.arange(4, device="cuda")[torch.randn(64, 8, device="cuda").argmax(1)]
    assert not findings(machine, "device-assert")


def test_a_loop_with_no_bound_ends_and_the_report_says_so(machine):
    for read in (lambda x: x, float):
        x, turns = torch.randn(4, device="cuda"), []
        while read(x.norm()) > 1e-6:
            turns.append(None)
        assert TURNS - 1 <= len(turns) <= TURNS + 1
    (together,) = findings(machine, "placeholder")
    assert any("length was assumed" in each for each in together.remarks)


def test_a_bounded_loop_runs_to_its_bound():
    x, turns = torch.randn((), device="cuda"), 0
    while x.item() > 1e-6 and turns < TURNS + 200:
        turns += 1
    assert turns == TURNS + 200


def test_only_a_value_that_steers_is_a_warning(machine):
    loss, total = torch.randn((), device="cuda"), 0.0
    print(loss.item())
    total += loss.item()
    assert {each.severity for each in findings(machine, "placeholder")} == {"note"}
    scaled = 2 * loss.item()
    if scaled > 5:
        pytest.fail("an ordinary number is below 1")
    (warning,) = (each for each in findings(machine, "placeholder") if each.severity == "warning")
    assert warning.locations[0].source().startswith("scaled =")


def test_running_out_of_memory_is_not_blamed_on_a_printed_loss():
    with pytest.raises(torch.OutOfMemoryError), gpufake.Machine("t4") as machine:
        if (loss := torch.randn((), device="cuda")).isfinite():
            print(loss.item())
        torch.empty(1 << 40, device="cuda")
    assert machine.report().failure.placeholder_read is None


@pytest.mark.parametrize(
    ("use", "is_reported"),
    [
        (lambda x: x.add_(1).sum(), True),
        (lambda x: x[:4].fill_(1).sum() + x.sum(), True),
        (lambda x: x.view(2, 4) @ torch.ones(4, 2, device="cuda"), True),
        (lambda x: x.clone() + 1, True),
        (lambda x: torch.cat([x, x]).clone(), False),
        (lambda x: x[:4].fill_(1).sum(), False),
        (lambda x: (x + 1).fill_(2), False),
        (lambda x: torch.cat([torch.ones(2, device="cuda"), x + 1])[:2], False),
        (lambda x: x.scatter(0, torch.arange(8, device="cuda"), 1.0).sum(), False),
        (lambda x: x.addmv(torch.ones(8, 2, device="cuda"), x[:2].clone().zero_(), beta=0), False),
    ],
)
def test_a_result_from_memory_never_written_is_uninitialised(use, is_reported):
    with gpufake.Machine("h100", values="real") as machine:
        x = torch.empty(8, device="cuda")
        use(x).cpu()
    found = findings(machine, "uninitialised")
    assert len(found) == is_reported
    assert all("allocated at test_assumed_values.py" in each.message for each in found)


def residual():
    return torch.randn(4, device="cuda").norm().item()


def turns_through_a_helper(turns):
    while residual() > 1e-6:
        turns.append(None)


def turns_around_a_bounded_loop(turns):
    while True:
        for _ in range(2):
            error: float = torch.randn((), device="cuda").item()
        if error < 1e-6:
            break
        turns.append(None)


def turns_until_a_score(turns):
    while torch.randn(4, device="cuda").mean() < 0.95:
        turns.append(None)


def turns_until_no_change(turns):
    while abs(torch.randn((), device="cuda").item() - residual()) > 1e-6 < residual():
        turns.append(None)


@pytest.mark.parametrize(
    "loop",
    [
        turns_through_a_helper,
        turns_around_a_bounded_loop,
        turns_until_a_score,
        turns_until_no_change,
    ],
)
def test_other_loops_with_no_bound_neither_end_at_once_nor_hang(loop):
    class Turns(list):
        def append(self, item):
            assert len(self) < 3 * TURNS
            super().append(item)

    loop(turns := Turns())
    assert len(turns) >= TURNS // 2 - 1


def test_a_callers_bound_counts():
    def has_converged():
        return residual() < 1e-6

    turns = 0
    while turns < TURNS + 50 and not has_converged():
        turns = turns + 1
    assert turns == TURNS + 50


def test_a_replayed_graph_finds_its_values_finite():
    x, graph = torch.randn(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        is_finite = x.isfinite().all()
    graph.replay()
    assert is_finite


def test_a_late_computation_uses_the_default_type_of_its_launch():
    def matches(device):
        torch.set_default_dtype(torch.float64)
        try:
            return torch.arange(100_000, device=device) + 2**24 == 2.0**24 + 1
        finally:
            torch.set_default_dtype(torch.float32)

    assert matches("cuda").sum().item() == matches("cpu").sum().item()


def test_the_parts_of_a_complex_constant_are_known():
    x = torch.full((1 << 20,), 2 + 3j, device="cuda")
    assert (x.real.max().item(), x.imag.min().item()) == (2, 3)
