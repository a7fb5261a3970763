"""Fits the kernels of vision models to whole steps, and prints the errors on held-out families.

    python -m benchmarks.times.fit_timm DATA_FOLDER PLANS_FOLDER [--leave-out]

timm_steps.py makes the plans. A step's time is taken to be the sum of its kernels', since the
batches are large. It writes its part of vision.json, and needs SciPy.
"""

from __future__ import annotations

import argparse
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.times.fit import Free
from benchmarks.times.timm_steps import Row, Step, profiles, read_plans, read_rows, recorded_as
from benchmarks.times.vision_fits import HEADING, fit, show, write
from gpufake.analysis.cost import family_of, predict
from gpufake.analysis.cost.parameters import graphics_constants
from gpufake.rules.plan import Engine, Plan

EAGER = {
    # The limit stands for how far a real clock can exceed the data sheet's. It is an assumption.
    "graphics_tensor.boosted": Free(1, 1.08),
    "graphics_tensor.power_limited": Free(0.8, 1),
    "graphics_tensor.prologue": Free(20, 200),
    "depthwise.planar_cycles": Free(0.06, 1),
    "depthwise.last_cycles": Free(0.03, 1),
    "depthwise.element_cycles": Free(0.5, 5),
    "depthwise.weight_gradient": Free(1.5, 10),
    "batch_norm.planar_sums": Free(0.7, 1),
    "batch_norm.last_sums": Free(0.8, 1),
    "pooling.element_cycles": Free(1, 10),
    "pooling.load_cycles": Free(0.1, 1),
}
COMPILED = {"triton.bandwidth": Free(1, 1.1)}
#: The groups of constants that each kind of launch depends on.
DEPENDS = {
    "matmul": ("graphics_tensor",),
    "triton products": ("graphics_tensor",),
    "convolution": ("graphics_tensor",),
    "depthwise": ("depthwise",),
    "batch norm": ("batch_norm",),
    "pooling": ("pooling",),
    "triton": ("triton",),
}
#: Pairs that are closer than this are not ranked.
LEAST_GAP = 1.1


def kind_of(plan: Plan) -> str:
    family = family_of(plan)
    return "depthwise" if family == "convolution" and plan.engine is not Engine.MATMUL else family


class Pricer:
    """Prices a step's launches of one kind again only when their constants have changed."""

    def __init__(self, plans: Mapping[Step, Counter[Plan]]) -> None:
        self._profiles = profiles()
        self._known: dict[object, dict[tuple[str, Step], float]] = defaultdict(dict)
        self._kinds: dict[Step, dict[str, list[tuple[Plan, int]]]] = {}
        for step, launches in plans.items():
            self._kinds[step] = defaultdict(list)
            for plan, count in launches.items():
                self._kinds[step][kind_of(plan)].append((plan, count))

    def ratios(self, rows: Sequence[Row], values: Mapping[str, float]) -> np.ndarray:
        """Predicted over measured. With no values, the committed constants are used."""
        tensor = {k.partition(".")[2]: v for k, v in values.items() if k.startswith("graphics")}
        trials = {}
        for gpu, profile in self._profiles.items():
            own = graphics_constants(tensor, profile) if tensor else {}
            measured = {**values, **{f"matmul_tensor.{name}": own[name] for name in own}}
            trials[gpu] = dataclasses.replace(profile, measured=measured)
        tables = {
            kind: self._known[kind, *(each for each in values.items() if each[0].startswith(names))]
            for kind in {kind for kinds in self._kinds.values() for kind in kinds}
            for names in [DEPENDS.get(kind, ())]
        }
        ratios = []
        for gpu, _, step, seconds in rows:
            recorded, total = recorded_as(step), 0.0
            for kind, launches in self._kinds[recorded].items():
                if (gpu, recorded) not in tables[kind]:
                    times = (predict(plan, trials[gpu]).seconds * n for plan, n in launches)
                    tables[kind][gpu, recorded] = sum(times)
                total += tables[kind][gpu, recorded]
            ratios.append(total * step.batch / recorded.batch / seconds)
        return np.array(ratios)


def fit_rows(pricer: Pricer, rows: Sequence[Row]) -> dict[str, float]:
    eager = [row for row in rows if not row.step.is_compiled]
    compiled = [row for row in rows if row.step.is_compiled]
    values = fit(EAGER, lambda trial: pricer.ratios(eager, trial))
    return values | fit(COMPILED, lambda trial: pricer.ratios(compiled, values | trial))


def ranked_pairs(rows: Sequence[Row], ratios: np.ndarray) -> dict[str, list[bool]]:
    """Whether the faster is picked, by what differs. Batches differ too, so it is per image."""
    picks = defaultdict(list)
    for (a, a_ratio), (b, b_ratio) in combinations(zip(rows, ratios, strict=True), 2):
        if len({(row.step.model, row.step.is_training, row.torch) for row in (a, b)}) > 1:
            continue
        differs = {
            "GPU": a.gpu != b.gpu,
            "layout": a.step.layout != b.step.layout,
            "compilation": a.step.is_compiled != b.step.is_compiled,
        }
        real = (a.seconds / a.step.batch) / (b.seconds / b.step.batch)
        if sum(differs.values()) == 1 and max(real, 1 / real) > LEAST_GAP:
            is_right = (real * a_ratio / b_ratio - 1) * (real - 1) > 0
            picks[max(differs, key=differs.__getitem__)].append(bool(is_right))
    return picks


def show_errors(rows: Sequence[Row], ratios: np.ndarray) -> None:
    held_out = np.array([row.is_held_out for row in rows])
    compiled = np.array([row.step.is_compiled for row in rows])
    training = np.array([row.step.is_training for row in rows])
    parts = {
        "Eager, fitted": ~compiled & ~held_out,
        "Eager, held out": ~compiled & held_out,
        "Training, held out": training & held_out,
        "Compiled, fitted": compiled & ~held_out,
        "Compiled, held out": compiled & held_out,
    }
    for gpu in profiles():
        on_it = np.array([row.gpu == gpu for row in rows])
        parts[f"Eager on the {gpu}, held out"] = on_it & ~compiled & held_out
    for title, chosen in parts.items():
        show(title, ratios[chosen])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="the folder that holds timm_times.csv.gz")
    parser.add_argument("plans", type=Path, help="the folder that timm_steps.py wrote")
    parser.add_argument("--leave-out", action="store_true", help="also fit without each GPU")
    arguments = parser.parse_args()
    rows, pricer = read_rows(arguments.data), Pricer(read_plans(arguments.plans))
    seen = [row for row in rows if not row.is_held_out]
    values = fit_rows(pricer, seen)
    write(values)
    ratios = pricer.ratios(rows, values)
    print(HEADING)
    show_errors(rows, ratios)
    unseen = [row for row in rows if row.is_held_out]
    for gpu in profiles() if arguments.leave_out else ():
        others = fit_rows(pricer, [row for row in seen if row.gpu != gpu])
        eager = [row for row in unseen if row.gpu == gpu and not row.step.is_compiled]
        show(f"Eager on the {gpu}, held out, GPU left out", pricer.ratios(eager, others))
    for title, part in (("all", rows), ("held-out", unseen)):
        for what, picks in ranked_pairs(part, pricer.ratios(part, values)).items():
            print(f"Of {title} pairs that differ in {what}, {sum(picks)} of {len(picks)} are right")


if __name__ == "__main__":
    main()
