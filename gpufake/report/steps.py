"""The steady step and its modules, as JSON and as sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

from gpufake.analysis.steps import model
from gpufake.analysis.steps.model import ModuleFigures, Step
from gpufake.report.formatting import format_seconds
from gpufake.report.times import with_range

_NOUNS: Final = {
    model.TRAINING: "A training step",
    model.INFERENCE: "A batch",
    model.DECODING: "Each later token",
    model.LOOP: "A turn of the loop",
}
#: Like layers' flops are within this factor. The first may need no gradient of its input.
_ALIKE: Final = 2
#: Like layers with more than this share of the time are shown by their parts.
_BULK: Final = 0.3
_ROUNDING: Final = 1e-9


def step_document(step: Step) -> dict[str, Any]:
    return {
        "kind": step.kind,
        "location": step.site.to_dict(),
        "count": step.count,
        "seconds": step.seconds,
        "range_seconds": list(step.range),
        "shortest_seconds": step.shortest_seconds,
        "longest_seconds": step.longest_seconds,
        "samples": step.batch and step.batch.samples,
        "tokens": step.batch and step.batch.tokens,
        "samples_per_second": step.samples_per_second,
        "tokens_per_second": step.tokens_per_second,
        "flops": step.flops,
        "peak_share": step.peak_share,
        "bandwidth_share": step.bandwidth_share,
        "bound": step.bound,
        "by_bound": dict(step.by_bound),
        "phases": {name: each._asdict() for name, each in step.phases.items()},
        "outside_modules_seconds": step.outside_seconds,
        "by_line": [{**site.to_dict(), "seconds": n} for site, n in step.by_line.items()],
        "by_operation": [{"name": name, "seconds": n} for name, n in step.by_operation.items()],
        "peak_allocated": step.peak_allocated,
        "growth_bytes": step.growth_bytes,
        **{f"{name}_seconds": seconds for name, seconds in step.apart._asdict().items()},
    }


def speed(step: Step) -> str:
    """As in "A training step takes 412 ms -9/+14%: 9,940 tokens/s, 38% of peak flops"."""
    noun = _NOUNS[step.kind] + f" at {step.site}" * (step.kind == model.LOOP)
    rates = []
    if step.batch is not None:
        tokens, samples = step.tokens_per_second, step.samples_per_second
        rate = tokens or samples or 0
        amount = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
        rates.append(f"{amount} {'tokens' if tokens else 'samples'}/s")
    if step.bound == model.BANDWIDTH or step.bandwidth_share > 2 * step.peak_share:
        rates.append(f"{step.bandwidth_share:.0%} of the GPU's peak bandwidth")
    if step.peak_share >= 0.005:
        rates.append(f"{step.peak_share:.0%} of the GPU's peak flops")
    return f"{noun} takes {with_range(step.seconds, step.range)}: {', '.join(rates)}".rstrip(": ")


def bounds(step: Step) -> str:
    if step.bound == model.HOST:
        idle = step.by_bound.get(model.HOST, 0.0) / step.seconds
        return f"Bound by the host, which leaves the GPU idle for {idle:.0%} of it"
    shares = [(name, seconds / step.seconds) for name, seconds in step.by_bound.items()]
    first, *others = [f"{name} ({share:.0%})" for name, share in shares[:3] if share >= 0.05]
    return f"Bound by {first}" + f", then {' and '.join(others)}" * bool(others)


def apart(step: Step) -> str:
    """Empty if nothing is."""
    titles = ("set-up", "the first step", "a batch of evaluation", "the first token")
    parts = [f"{t} {format_seconds(n)}" for t, n in zip(titles, step.apart, strict=True) if n]
    return "Apart from that: " * bool(parts) + ", ".join(parts)


def basis(step: Step) -> str:
    """Which step it is, and what its rate counts."""
    text = "It is the only steady step of the run"
    if step.compared > 1:
        text = f"It is the median of {step.compared:,} steps"
        if step.longest_seconds > 1.1 * step.shortest_seconds:
            extremes = map(format_seconds, (step.shortest_seconds, step.longest_seconds))
            text += ", from {} to {}".format(*extremes)
    if step.batch is not None:
        inputs = "an input" if step.batch.inputs == 1 else f"{step.batch.inputs} inputs"
        text += f", with {inputs} of shape {step.batch.shape}"
    return text


class Folded(NamedTuple):
    """Like modules, as one. The figures are their sums, and `name` is as in "layers.0-31.mlp"."""

    figures: ModuleFigures
    members: int
    children: tuple[Folded, ...]

    def itself(self) -> Iterator[ModuleFigures]:
        """What it does outside its children, such as a loss, if that is anything."""
        columns = zip(*(each.figures.amounts for each in (self, *self.children)), strict=True)
        own = [whole - sum(parts) for whole, *parts in columns]
        if any(own := [each * (each > _ROUNDING) for each in own]):
            yield self.figures.with_amounts(f"{self.figures.name} itself", own)


def folded(modules: Sequence[ModuleFigures]) -> tuple[Folded, ...]:
    """A tree for each model, whose root has the model's class for a name."""
    children: defaultdict[tuple[str, str], list[ModuleFigures]] = defaultdict(list)
    for each in filter(lambda each: each.name, modules):
        children[each.model, each.name.rpartition(".")[0]].append(each)

    def parts(module: ModuleFigures) -> list[ModuleFigures]:
        return children[module.model, module.name]

    def is_like(first: ModuleFigures, second: ModuleFigures) -> bool:
        shapes = ([_last(each) for each in parts(module)] for module in (first, second))
        low, high = sorted((first.flops, second.flops))
        is_same_kind = first.type == second.type and len(set(map(tuple, shapes))) == 1
        return is_same_kind and high <= _ALIKE * low

    def fold(members: Sequence[ModuleFigures], name: str) -> Folded:
        by_name: defaultdict[str, list[ModuleFigures]] = defaultdict(list)
        for part in (part for each in members for part in parts(each)):
            by_name[_last(part)].append(part)
        groups: list[list[str]] = []
        for last, (part, *_) in by_name.items():
            numbered = (each for each in groups if each[0].isdecimal() and last.isdecimal())
            like = next((each for each in numbered if is_like(by_name[each[-1]][0], part)), None)
            groups.append([last]) if like is None else like.append(last)
        below = (
            fold([m for last in group for m in by_name[last]], f"{name}.{_span(group)}".lstrip("."))
            for group in groups
        )
        sums = map(sum, zip(*(each.amounts for each in members), strict=True))
        first = members[0]
        return Folded(first.with_amounts(name or first.model, sums), len(members), tuple(below))

    return tuple(fold([each], "") for each in modules if not each.name)


def _last(module: ModuleFigures) -> str:
    return module.name.rpartition(".")[2]


def _span(names: Sequence[str]) -> str:
    if len(names) == 1:
        return names[0]
    numbers = sorted(map(int, names))
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"{numbers[0]}-{numbers[-1]}"
    listed = numbers if len(numbers) <= 4 else [*numbers[:2], "...", numbers[-1]]
    return "{" + ",".join(map(str, listed)) + "}"


def main_parts(modules: Sequence[ModuleFigures]) -> list[ModuleFigures]:
    """Folded modules that add up to the whole: the parts of the repeated layers, and the rest."""
    roots = folded(modules)
    total = sum(each.figures.seconds for each in roots)

    def repeats(node: Folded) -> bool:
        return node.members == 1 and any(n.members > 1 or repeats(n) for n in node.children)

    def below(node: Folded, is_open: bool) -> Iterator[ModuleFigures]:
        if not node.children or not (is_open or repeats(node)):
            yield node.figures
            return
        for each in node.children:
            is_bulk = each.members > 1 and each.figures.seconds > _BULK * total
            yield from below(each, len(node.children) == 1 or (is_bulk and node.members == 1))
        yield from node.itself()

    def needs_model(part: ModuleFigures) -> bool:
        is_unclear = len(roots) > 1 or not part.name[0].isalpha()
        return is_unclear and part.name.removesuffix(" itself") != part.model

    return [
        each._replace(name=f"{each.model}.{each.name}") if needs_model(each) else each
        for root in roots
        for each in below(root, True)
    ]
