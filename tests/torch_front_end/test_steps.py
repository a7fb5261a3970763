"""The steady step, against differences between runs and PyTorch's own counts."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import gpufake
from gpufake.analysis.steps import analysis
from gpufake.report.steps import main_parts

BATCH, LENGTH, WIDTH, WORDS = 8, 512, 512, 4096


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2048), nn.GELU(), nn.Linear(2048, WIDTH))

    def forward(self, x):
        heads = self.mix(x).unflatten(2, (8, -1)).transpose(1, 2)
        y = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return x + self.mlp(y.transpose(1, 2).flatten(2))


class Language(nn.Module):
    def __init__(self, recomputes=False):
        super().__init__()
        self.recomputes, self.words = recomputes, nn.Embedding(WORDS, WIDTH)
        self.layers, self.head = nn.ModuleList(Block() for _ in range(3)), nn.Linear(WIDTH, WORDS)

    def forward(self, input_ids):
        x = self.words(input_ids)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if self.recomputes else layer(x)
        return self.head(x)


def vision():
    return nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3, stride=2))


def tokens(length=LENGTH):
    return torch.zeros(BATCH, length, dtype=torch.int64)


def report_of(program, *args, **options):
    with gpufake.Machine() as machine, torch.device("cuda"):
        program(*args, **options)
    return machine.report()


def train(steps, make=Language, batch=tokens, accumulation=1, evaluates=lambda step: False):
    model = make()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(steps):
        for _ in range(accumulation):
            nn.MSELoss()(scores := model(batch()), scores.detach()).backward()
        optimizer.step()
        optimizer.zero_grad()
        if evaluates(step):
            with torch.no_grad():
                model.eval()(batch()).sum()
            model.train()


def adversarial(steps):
    maker, judge = nn.Sequential(nn.Linear(64, 4096)), nn.Linear(4096, 1)
    optimizers = [torch.optim.Adam(each.parameters()) for each in (maker, judge)]
    for _ in range(steps):
        judge(torch.ones(BATCH, 4096)).sum().backward()
        judge(maker(torch.ones(BATCH, 64)).detach()).sum().backward()
        optimizers[1].step()
        judge(maker(torch.ones(BATCH, 64))).sum().backward()
        optimizers[0].step()


@torch.no_grad()
def infer(steps):
    model = Language().eval()
    for _ in range(steps):
        model(tokens())


def graphed(steps):
    model, x = vision(), torch.ones(BATCH, 3, 32, 32)
    optimizer, graph = torch.optim.SGD(model.parameters()), torch.cuda.CUDAGraph()

    def step():
        model(x).sum().backward()
        optimizer.step()

    for _ in range(3):
        step()
    with torch.cuda.graph(graph):
        step()
    for _ in range(steps):
        graph.replay()


@pytest.mark.parametrize(
    ("program", "options", "samples"),
    [
        (train, {}, BATCH),
        (train, {"accumulation": 3}, 3 * BATCH),
        (adversarial, {}, BATCH),
        (infer, {}, BATCH),
        (graphed, {}, None),
    ],
)
def test_a_step_takes_what_one_more_adds(program, options, samples):
    short, long = (report_of(program, steps, **options) for steps in (4, 6))
    step = short.to_dict()["step"]
    added = (long.predicted_seconds - short.predicted_seconds) / 2
    assert step["seconds"] == pytest.approx(added, rel=0.01)
    assert (step["samples"], step["count"], step["growth_bytes"]) == (samples, 4, 0)
    assert step["tokens"] == (samples * LENGTH if program in (train, infer) else None)


@pytest.mark.parametrize("evaluates", [lambda step: True, lambda step: step == 1])
def test_evaluation_is_apart(evaluates):
    step = report_of(train, 4, evaluates=evaluates).step
    assert step.seconds == pytest.approx(report_of(train, 2).step.seconds, rel=0.01)
    assert step.apart.evaluation == pytest.approx(report_of(infer, 3).step.seconds, rel=0.1)


def test_one_step_is_not_steady():
    assert report_of(train, 1, accumulation=4).step is None


def test_a_long_evaluation_does_not_displace_the_training_step(monkeypatch):
    monkeypatch.setattr(analysis, "_KEPT_CALLS", 64)
    monkeypatch.setattr(analysis, "MAX_CALLS", 600)
    step = report_of(lambda: (train(3), infer(60))).step
    assert (step.kind, step.seconds) == (
        "training",
        pytest.approx(report_of(train, 3).step.seconds),
    )


@pytest.mark.parametrize("has_cache", [True, False])
def test_decoding_has_a_first_token_and_later_ones(has_cache):
    @torch.no_grad()
    def decode():
        model, cache = Language().eval(), []
        for n in range(8):
            cache.append(model(tokens(2048 + n if not (has_cache and n) else 1)))

    report = report_of(decode)
    step = report.step
    assert (step.kind, step.batch.tokens) == ("decoding", BATCH)
    assert (step.apart.first_token > 5 * step.seconds) == has_cache
    assert not [each for each in report.findings if each.kind == "memory-growth"]


@pytest.mark.parametrize(
    ("make", "batch"), [(Language, tokens), (vision, lambda: torch.ones(BATCH, 3, 64, 64))]
)
def test_flops_are_those_of_pytorch_s_counter(make, batch):
    with torch.device("cuda"), FlopCounterMode(display=False) as counter:
        make()(batch()).sum().backward()
    assert report_of(train, 2, make, batch).step.flops == pytest.approx(
        counter.get_total_flops(), rel=0.02
    )


def test_modules_have_pytorch_s_names_and_add_up():
    report = report_of(train, 2)
    step, modules = report.step, {each["name"]: each for each in report.to_dict()["modules"]}
    assert modules.keys() == dict(Language().named_modules()).keys()
    parts = main_parts(step.modules)
    assert {"layers.0-2.mlp", "layers.0-2.mix", "head"} < {each.name for each in parts}
    rest = step.outside_seconds + step.phases["optimizer"].seconds
    assert sum(each.seconds for each in parts) + rest == pytest.approx(step.seconds)
    assert step.outside_seconds < 0.1 * step.seconds
    assert step.peak_allocated == report.devices[0].peak_allocated


@pytest.mark.parametrize("recomputes", [False, True])
def test_saved_bytes_are_the_tensors_that_autograd_keeps(recomputes):
    step = report_of(train, 2, lambda: Language(recomputes)).step
    mlp = next(each for each in step.modules if each.name == "layers.1.mlp")
    # GELU keeps the first product's result, and the second product keeps GELU's.
    assert mlp.saved_bytes == (0 if recomputes else 2 * BATCH * LENGTH * 2048 * 4)


def dense():
    return nn.Sequential(nn.Linear(2048, 2048), nn.ReLU())


def rows(count=4096):
    return torch.ones(count, 2048)


@torch.no_grad()
def guided(steps):
    model, x = dense().eval(), rows()
    for _ in range(steps):
        plain = model(x)
        x = plain + 7 * (model(x) - plain)


def pipelined(steps):
    optimizer = torch.optim.SGD((model := dense()).parameters())
    for _ in range(steps):
        for loss in [model(each).sum() for each in rows().chunk(4)]:
            loss.backward()
        optimizer.step()


def sequences_first(steps):
    optimizer = torch.optim.SGD((model := nn.LSTM(64, 64)).parameters())
    for _ in range(steps):
        model(torch.ones(100, BATCH, 64))[0].sum().backward()
        optimizer.step()


def after_a_few_small_calls(steps):
    model, x = nn.Linear(8, 8), torch.ones(4096, 4096)
    for _ in range(3):
        model(torch.ones(2, 8))
    for _ in range(steps):
        x = x @ x


@torch.no_grad()
def side_by_side(steps):
    for device in range(2):
        with torch.device("cuda", device):
            model, x = dense().eval(), rows(2**15)
        for _ in range(steps):
            model(x)


@pytest.mark.parametrize(
    ("program", "samples"),
    [(guided, 4096), (pipelined, 4096), (sequences_first, BATCH), (after_a_few_small_calls, None)],
)
def test_steps_of_other_shapes(program, samples):
    test_a_step_takes_what_one_more_adds(program, {}, samples)


def test_another_gpu_s_work_does_not_shorten_a_step():
    def report(steps):
        with gpufake.Machine(gpus=2) as machine, torch.device("cuda"):
            side_by_side(steps)
        return machine.report()

    added = (report(40).predicted_seconds - report(20).predicted_seconds) / 20
    assert report(20).step.seconds == pytest.approx(added, rel=0.05)


def test_a_loop_that_prepares_a_model_is_no_step():
    def program():
        model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(6)))
        for layer in model:
            layer.weight.data.mul_(0.5)
        model(rows())

    assert report_of(program).step is None


def test_the_loss_of_an_evaluation_is_apart_too():
    def program(batches):
        model, loss = dense(), nn.MSELoss()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(4):
            loss(model.train()(rows()), rows()).backward()
            optimizer.step()
            with torch.no_grad():
                for _ in range(batches):
                    loss(model.eval()(x := rows(9000)), x)

    step, plain = report_of(program, 5).step, report_of(program, 0).step
    assert (step.seconds, step.batch) == (pytest.approx(plain.seconds, rel=0.05), plain.batch)


@pytest.mark.parametrize(
    "lengths",
    [[2, 3, 4, 5, *[6] * 12], [1] * 6, [40, *[1] * 60]],
    ids=["a cropped context", "no prompt", "a prompt that has left the ledger"],
)
def test_decoding_counts_one_token_for_each_pass(lengths, monkeypatch):
    monkeypatch.setattr(analysis, "_KEPT_CALLS", 256)

    @torch.no_grad()
    def decode():
        model = Language().eval()
        for length in lengths:
            model(tokens(length))

    step = report_of(decode).step
    assert (step.kind, step.batch.tokens) == ("decoding", BATCH)


def test_a_list_that_each_epoch_empties_is_no_growth():
    def program(epochs):
        optimizer = torch.optim.SGD((model := dense()).parameters())
        for _ in range(epochs):
            outputs = []
            for _ in range(12):
                outputs.append(model(rows()))
                outputs[-1].sum().backward()
                optimizer.step()

    assert [report_of(program, n).step.growth_bytes for n in (1, 2)] == [4096 * 2048 * 4, 0]


def test_a_running_sum_keeps_its_graphs():
    def program():
        model, x, total = dense(), rows(), 0
        for _ in range(4):
            loss = model(x).sum()
            total = total + loss

    (finding,) = (each for each in report_of(program).findings if each.kind == "memory-growth")
    assert "grows by 32.00 MiB" in finding.message
    assert finding.remarks[-1] == "keeps it in total"
