"""Prints the errors of collectives and attention on the held-out rows.

    python -m benchmarks.times.design_errors DATA_FOLDER

Attention goes through `scaled_dot_product_attention` with its default back end. For the left-out
figures, every constant of the family is fitted again without that GPU.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.times.designs import ATTENTIONS, COLLECTIVES, Family, Timing, collective_plan, fit
from gpufake import Machine, install
from gpufake.analysis.cost import family_of, predict
from gpufake.analysis.cost.designs import designed_constants
from gpufake.bench.predicting import LaunchTap
from gpufake.machine.profiles import load_profile
from gpufake.rules.plan import Plan

Plans = tuple[Plan, ...]


def collective_plans(timings: Sequence[Timing]) -> list[Plans]:
    return [(collective_plan(*timing.case),) for timing in timings]


def attention_plans(timings: Sequence[Timing]) -> list[Plans]:
    import torch

    machine = Machine(replace(load_profile(timings[0].gpu), memory_bytes=2**50))
    tap, plans = LaunchTap(machine), []
    with machine:
        for batch, tokens, cached, heads, groups, width in (timing.case for timing in timings):
            q, k, v = (
                torch.empty(batch, *middle, width, dtype=torch.bfloat16, device="cuda")
                for middle in [(heads, tokens)] + [(groups, cached + tokens)] * 2
            )
            torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=tokens > 1, enable_gqa=heads != groups
            )
            plans.append(tap.take())
    return plans


def ratios(timings: Sequence[Timing], plans: Sequence[Plans]) -> list[float]:
    """Real over predicted."""
    profile = load_profile(timings[0].gpu)
    return [
        timing.seconds / sum(predict(plan, profile).seconds for plan in launched)
        for timing, launched in zip(timings, plans, strict=True)
    ]


def show(label: str, pairs: Sequence[tuple[float, float]]) -> None:
    cells = []
    for each in np.array(pairs).T:
        errors, (low, high) = 100 * abs(1 / each - 1), np.percentile(each, [10, 90])
        cells.append(f"{np.median(errors):.1f} | {np.percentile(errors, 90):.1f}")
        cells.append(f"{low:.2f} to {high:.2f}")
    print(f"| {label} | {len(pairs)} | {' | '.join(cells)} |")


def compare(
    family: Family,
    data: Path,
    plans_of: Callable[[Sequence[Timing]], list[Plans]],
    kinds: Callable[[Timing, Plans], list[str]],
) -> None:
    timings, group = family.read(data), family.group
    committed = designed_constants(group.name)
    parts: dict[str, list[tuple[float, float]]] = {}
    for gpu in committed["gpus"]:
        held = [each for each in timings if each.gpu == gpu and each.is_held_out]
        plans = plans_of(held)
        fitted = ratios(held, plans)
        group.take(fit(family, [each for each in timings if each.gpu != gpu]))
        left_out = ratios(held, plans)
        group.take(committed)
        for timing, launched, *pair in zip(held, plans, fitted, left_out, strict=True):
            for label in ("all", f"`{gpu}`", *kinds(timing, launched)):
                parts.setdefault(label, []).append((pair[0], pair[1]))
    for label, pairs in sorted(parts.items()):
        show(f"{group.name}: {label}", pairs)


def collective_kinds(timing: Timing, plans: Plans) -> list[str]:
    link = COLLECTIVES.group.design_of(load_profile(timing.gpu))
    return [link, *["1 to 16 MiB"] * (2**20 <= 2 * timing.case[2] <= 2**24)]


def attention_kinds(timing: Timing, plans: Plans) -> list[str]:
    is_timed = [family_of(plan) for plan in plans] == [timing.problem.family]
    return [
        "decoding" if timing.case[1] == 1 else "prefill",
        "the timed kernel's back end" if is_timed else "another back end",
        *["100 µs or more"] * (timing.seconds >= 100e-6),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="the folder that holds attention_times.csv.gz")
    data = parser.parse_args().data
    install()
    print(
        "| Rows | Count | Median, % | 90th, % | Real/predicted | Left out: median | 90th | Ratio |"
    )
    compare(COLLECTIVES, data, collective_plans, collective_kinds)
    compare(ATTENTIONS, data, attention_plans, attention_kinds)


if __name__ == "__main__":
    main()
