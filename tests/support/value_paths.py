"""Programs whose path depends on values. Their floats are random, so by default none is known."""

import torch
from torch import nn
from torch.nn import functional

TOKENS, WIDTH, EXPERTS, TOP = 2048, 64, 8, 2
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def randn(*shape):
    return torch.randn(*shape, device="cuda")


def _mixture(route):
    x = randn(TOKENS, WIDTH).requires_grad_()
    experts = [nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(EXPERTS)]
    route(x, randn(TOKENS, EXPERTS).softmax(-1), experts).square().mean().backward()


@program
def experts_by_masks():
    def route(x, scores, experts):
        weights, chosen = scores.topk(TOP)
        mask, y = functional.one_hot(chosen, EXPERTS).permute(2, 1, 0), torch.zeros_like(x)
        for expert, own in zip(experts, mask, strict=True):
            rank, rows = torch.where(own)
            y.index_add_(0, rows, expert(x[rows]) * weights[rows, rank, None])
        return y

    _mixture(route)


@program
def experts_by_sorting():
    def route(x, scores, experts):
        chosen = scores.topk(TOP).indices.flatten()
        parts = x[chosen.argsort() // TOP].split(chosen.bincount(minlength=EXPERTS).tolist())
        return torch.cat([expert(part) for expert, part in zip(experts, parts, strict=True)])

    _mixture(route)


@program
def experts_with_a_capacity():
    def route(x, scores, experts):
        chosen = functional.one_hot(scores.argmax(-1), EXPERTS)
        kept = (chosen * (chosen.cumsum(0) <= 1.25 * TOKENS / EXPERTS)).bool()
        return torch.cat([expert(x[kept[:, e]]) for e, expert in enumerate(experts)])

    _mixture(route)


@program
def experts_one_at_a_time():
    x, chosen = randn(4 * TOKENS, WIDTH), randn(4 * TOKENS, EXPERTS).max(-1).indices
    y = torch.empty_like(x)
    for expert in chosen.unique().tolist():
        y[chosen == expert] = x[chosen == expert].relu()


@program
def jacobi():
    u, kept = randn(160, 160), []
    for _ in range(30):
        v = (u.roll(1, 0) + u.roll(1, 1) + 2 * u) / 4
        if (v - u).abs().max().item() < 1e-9:
            break
        kept.append(u := v)


@program
def conjugate_gradients():
    diagonal, r = 1e-3 + randn(30_000).square(), randn(30_000)
    p, size, turns, kept = r, r.norm(), 0, []
    while r.norm() > 1e-8 * size and turns < 20:
        step = (r @ r) / (p @ (diagonal * p))
        r, before = r - step * diagonal * p, r @ r
        kept.append(p := r + (r @ r) / before * p)
        turns += 1


@program
def power_iteration():
    matrix, x, before, kept = randn(300, 300), randn(300, 100), 0.0, []
    for _ in range(20):
        kept.append(x := functional.normalize(matrix @ x, dim=0))
        if abs((now := x[0, 0].item()) - before) < 1e-9:
            break
        before = now


@program
def k_means():
    points, labels, kept = randn(5000, 8), None, []
    centres = points[:8].clone()
    for _ in range(6):
        found = torch.cdist(points, centres).argmin(1)
        if labels is not None and torch.equal(found, labels):
            break
        kept.append(labels := found)
        centres = torch.stack([points[labels == k].mean(0) for k in range(8)])


@program
def until_close():
    x, kept = randn(30_000), []
    for _ in range(10):
        if torch.allclose(x, y := x / 2):
            break
        kept.append(x := y)


def _decode(choose):
    tokens, cache = torch.zeros(4, 1, dtype=torch.long, device="cuda"), []
    for _ in range(12):
        cache.append(logits := randn(4, 30_000))
        tokens = torch.cat([tokens, choose(logits)], 1)
        if (tokens[:, 1:] == 2).any(1).all():
            break


@program
def greedy_decoding():
    _decode(lambda logits: logits.argmax(-1, keepdim=True))


@program
def top_k_sampling():
    def choose(logits):
        values, indices = logits.topk(50)
        return indices.gather(1, values.softmax(-1).multinomial(1))

    _decode(choose)


@program
def nucleus_sampling():
    def choose(logits):
        chances, order = logits.softmax(-1).sort(descending=True)
        return order.gather(1, chances.masked_fill(chances.cumsum(-1) > 0.9, 0).multinomial(1))

    _decode(choose)


@program
def beam_search():
    scores, cache = torch.zeros(4, device="cuda"), randn(4, 1, 4096)
    for _ in range(8):
        scores, best = (scores[:, None] + randn(4, 20_000)).flatten().topk(4)
        going = best % 20_000 != 2
        cache = torch.cat([cache[best // 20_000][going], randn(4, 1, 4096)[going]], 1)
        scores = scores[going]


@program
def detection_by_rank():
    boxes, scores = randn(50_000, 4), randn(50_000, 10)
    best, classes = scores.max(1)
    kept = best.topk(20_000).indices
    [boxes[kept][classes[kept] == each] for each in range(10)]


@program
def detection_by_threshold():
    boxes, scores = randn(50_000, 16), randn(50_000)
    boxes[scores > 0].square()


def _train(guard, scaler=None):
    model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        loss = model(randn(64, 256)).square().mean()
        if not guard(loss, model):
            continue
        if scaler is None:
            loss.backward()
            optimizer.step()
        else:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()


@program
def guard_against_infinity():
    _train(lambda loss, model: torch.isfinite(loss))


@program
def guard_against_zero():
    _train(lambda loss, model: loss.item() != 0 and not loss.isnan())


@program
def guard_against_spikes():
    _train(lambda loss, model: 0 < loss < 100)


@program
def guard_over_parameters():
    _train(lambda loss, model: all(each.isfinite().all() for each in model.parameters()))


@program
def gradient_scaling():
    _train(lambda loss, model: True, torch.amp.GradScaler("cuda", init_scale=4))


@program
def unpadding():
    lengths = torch.arange(64, device="cuda") * 4 + 100
    mask = torch.arange(512, device="cuda") < lengths[:, None]
    randn(64, 512, 32)[mask.long().bool()].square()
