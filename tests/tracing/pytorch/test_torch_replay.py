"""Replayed calls give what the plain function gives on the CPU."""

import gc

import pytest
import torch
from support.traced_torch import assert_like_cpu, data, mlp
from torch import nn

import gpufake
from gpufake.torch._versions import RELEASE
from gpufake.tracing.state import libraries


def test_a_module_passed_to_trace():
    def program(device, wrap):
        model = mlp(device)
        traced = wrap(model)
        for seed in range(3):
            yield (
                traced(data(5, 4, device=device, seed=seed)),
                [each + 0 for each in model.buffers()],
            )

    assert assert_like_cpu(program, replays=2).stats.traces == 1


def test_a_result_is_differentiated_outside_twice_over():
    def program(device, wrap):
        traced = wrap(lambda x: (x.sin() * x[:, :1]).sum())
        for seed in range(3):
            x = data(3, 4, device=device, seed=seed).requires_grad_()
            (slope,) = torch.autograd.grad(traced(x * 2), x, create_graph=True)
            slope.square().sum().backward()
            yield x, slope

    assert_like_cpu(program, replays=2)


@pytest.mark.parametrize(
    "make",
    [
        lambda each: torch.optim.SGD(each, lr=0.1, momentum=0.9, foreach=False),
        lambda each: torch.optim.AdamW(each, lr=0.01, foreach=False),
    ],
)
@pytest.mark.parametrize("set_to_none", [True, False])
def test_training_steps(make, set_to_none):
    def program(device, wrap):
        model = mlp(device)
        optimizer = make(model.parameters())

        @wrap
        def step(x, y):
            optimizer.zero_grad(set_to_none=set_to_none)
            loss = nn.functional.mse_loss(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=False)
            optimizer.step()
            return loss.detach()

        for seed in range(6):
            if seed == 4:
                optimizer.param_groups[0]["lr"] /= 2
            loss = step(data(5, 4, device=device, seed=seed), data(5, 2, device=device))
            yield loss, [(each.detach().clone(), each.grad.clone()) for each in model.parameters()]

    traced = assert_like_cpu(program, replays=4)
    assert "aten.threshold_backward" in str(traced.graphs[-1])


def test_writes_in_place_views_and_state():
    def program(device, wrap):
        state = {"total": torch.zeros(4, device=device), "history": []}

        @wrap
        def update(x):
            x[0] = 1
            state["total"] = state["total"] + x.mul_(2).sum(0)
            return x, x[1:].T, x.shape, x.device.type == device, x.max(0)

        for seed in range(3):
            x = data(3, 4, device=device, seed=seed).clone()
            same, view, shape, on_device, best = update(x)
            view.add_(1)
            yield x, same is x, view._base is x, shape, on_device, best.values + 0, state["total"]

    assert_like_cpu(program, replays=2)


def test_modes_entered_within_the_function():
    def program(device, wrap):
        weight = data(4, 4, device=device).requires_grad_()

        @wrap
        def forward(x):
            with torch.no_grad():
                frozen = x @ weight
            with torch.inference_mode():
                inferred = x + 1
            with torch.autocast(device, torch.bfloat16):
                low = x @ weight
            return frozen, inferred, low, x @ weight

        for _ in range(3):
            frozen, inferred, low, high = forward(torch.eye(4, device=device))
            yield frozen, inferred.is_inference(), low, high, torch.is_grad_enabled()
            weight.data += 1  # A cast that was kept would be stale.

    assert_like_cpu(program, replays=2)


class _Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        inside = (x.abs() < limit).float()
        ctx.save_for_backward(inside)
        ctx.mark_non_differentiable(inside)
        return x.clamp(-limit, limit), inside

    @staticmethod
    def backward(ctx, grad, _):
        return grad * ctx.saved_tensors[0] * 3, None


_clipped = _Clipped.apply


@pytest.mark.parametrize("is_in_library", [False, True])
def test_a_custom_function_whose_apply_was_bound_earlier(is_in_library, monkeypatch):
    """From PyTorch 2.14 such a call cannot be recorded, and must not lose its backward pass."""
    if is_in_library:  # Its code is taken on trust, so only the trace itself can tell.
        monkeypatch.setattr(libraries, "doubt_about", lambda code: None)

    def program(device, wrap):
        forward = wrap(lambda x: _clipped(x * 2, 1.0)[0])
        for seed in range(3):
            x = data(6, device=device, seed=seed).requires_grad_()
            forward(x).sum().backward()
            yield x

    assert_like_cpu(program, replays=2 if RELEASE < (2, 14) else 0)


@pytest.mark.parametrize("inside", [True, False])
def test_custom_functions(inside):
    def program(device, wrap):
        @wrap
        def forward(x):
            y, mask = _Clipped.apply(x * 2, 1.0)
            if inside:
                y.sum().backward()
            return y, mask

        for seed in range(3):
            x = data(6, device=device, seed=seed).requires_grad_()
            y, mask = forward(x)
            if not inside:
                y.sum().backward()
            yield x, y, mask

    assert_like_cpu(program, replays=2)


@pytest.mark.parametrize(("also_outside", "replays"), [(False, 2), (True, 0)])
def test_engine_callbacks_and_hooks_run_once_a_call(also_outside, replays):
    def program(device, wrap):
        log = []

        class Noting(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2

            @staticmethod
            def backward(ctx, grad):
                torch.autograd.Variable._execution_engine.queue_callback(lambda: log.append("end"))
                return grad * 2

        x = data(3, device=device).requires_grad_()
        x.register_hook(lambda grad: grad + 1)

        @wrap
        def step():
            x.grad = None
            if also_outside:
                log.append("start")
            Noting.apply(x).sum().backward()

        for _ in range(4):
            step()
            yield x, list(log)

    assert_like_cpu(program, replays)


def test_a_saved_tensor_that_is_overwritten_is_still_noticed():
    traced = gpufake.trace(lambda x: x.exp())
    for _ in range(2):
        y = traced(data(3).requires_grad_())
        y.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
    assert traced.stats.replays == 1


def test_draws_are_made_afresh():
    def draws(wrap):
        torch.manual_seed(1)
        dropout = wrap(nn.Dropout(0.5))
        return dropout, [dropout(torch.ones(64, device="cuda")).tolist() for _ in range(3)]

    traced, actual = draws(gpufake.trace)
    assert actual == draws(lambda function: function)[1] and actual[1] != actual[2]
    assert traced.stats.replays == 2


@pytest.mark.parametrize("training", [True, False])
def test_memory_and_launches_are_those_of_the_plain_function(training):
    def figures(wrap):
        with gpufake.Machine() as machine:
            layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True, device="cuda")
            model = nn.TransformerEncoder(layer, 2).train(training)
            optimizer = torch.optim.Adam(model.parameters())
            x = torch.empty(16, 128, 256, device="cuda")

            @wrap
            def step():
                if not training:
                    with torch.no_grad():
                        return model(x)
                with torch.autocast("cuda", torch.bfloat16):
                    loss = model(x).square().mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                return loss

            found = []
            for _ in range(3):
                torch.cuda.reset_peak_memory_stats()
                step()
                stats = torch.cuda.memory_stats()
                found.append([stats[f"allocated_bytes.all.{key}"] for key in ("peak", "current")])
            return step, (found, machine.report().operations)

    traced, actual = figures(gpufake.trace)
    assert actual == figures(lambda function: function)[1]
    assert traced.stats.replays == (1 if training else 2), traced.explain()


def test_a_trace_keeps_no_tensor_alive():
    traced = gpufake.trace(lambda x: x + 1)
    gc.disable()
    try:
        for _ in range(2):
            traced(torch.ones(1000, device="cuda"))
            assert torch.cuda.memory_allocated() == 0
    finally:
        gc.enable()


def test_verify_takes_each_step_once_and_prints_once(capsys):
    def weights(device, wrap):
        model = mlp(device)
        optimizer = torch.optim.Adam(model.parameters())

        @wrap
        def step(x):
            print("step of", len(x))
            model(x).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        for seed in range(4):
            step(data(5, 4, device=device, seed=seed))
        assert capsys.readouterr().out == "step of 5\n" * 4
        return step, model[3].weight.detach().cpu()

    expected = weights("cpu", lambda function: function)[1]
    for verify in (True, False):
        traced, actual = weights("cuda", gpufake.trace(verify=verify, fullgraph=True))
        torch.testing.assert_close(actual, expected)
        assert traced.stats.replays == 2


def test_a_traced_function_may_be_called_by_a_backward_pass_that_is_being_traced():
    def program(device, wrap):
        tripled = gpufake.trace(lambda grad: grad * 3)

        class Steep(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x + 0

            @staticmethod
            def backward(ctx, grad):
                return tripled(grad)

        step = wrap(lambda x: torch.autograd.grad(Steep.apply(x).sum(), x))
        for _ in range(3):
            yield step(data(3, device=device).requires_grad_())

    assert_like_cpu(program, replays=2)


def test_a_stream_context_that_is_kept():
    side, x = torch.cuda.Stream(), data(3)
    context = torch.cuda.stream(side)

    @gpufake.trace
    def doubled():
        side.wait_stream(torch.cuda.current_stream())
        with context:
            y = x * 2
        side.synchronize()
        return y

    for _ in range(4):
        torch.testing.assert_close(doubled().cpu(), data(3, device="cpu") * 2)
        assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert doubled.stats.replays == 2, doubled.explain()
