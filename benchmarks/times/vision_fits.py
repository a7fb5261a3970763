"""What the fits to convolutions and to timm's models share: the method, the file and the table."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from benchmarks.times.fit import Free
from gpufake.analysis.cost.parameters import VISION_PATH

CREDIT = (
    "Written by benchmarks/times/fit_convolutions.py and fit_timm.py. Fitted to convolutions from "
    "sitar-lab/NeuSight (MIT) and step times from huggingface/pytorch-image-models (Apache-2.0)."
)
HEADING = (
    "| Rows | Count | Median, % | 90th, % | Real / predicted: 10th | 50th | 90th |\n"
    "|---|--:|--:|--:|--:|--:|--:|"
)
#: Errors beyond this count linearly.
OUTLIER = 0.1
#: How firmly a constant that the timings say little about is held at its start.
PRIOR_WEIGHT = 0.15


def fit(
    free: Mapping[str, Free], ratios: Callable[[dict[str, float]], np.ndarray]
) -> dict[str, float]:
    """Robust least squares on the logarithms of predicted over measured times."""
    starts, limits = np.array(list(free.values())).T

    def constants(logs: np.ndarray) -> dict[str, float]:
        return dict(zip(free, (starts * np.exp(logs - 1)).tolist(), strict=True))

    def residuals(logs: np.ndarray) -> np.ndarray:
        return np.concatenate([np.log(ratios(constants(logs))), PRIOR_WEIGHT * (logs - 1)])

    # The logarithms start at 1, since the solver's first step is as long as its start.
    bounds = (-4, 1 + np.log(limits / starts))
    options = {"loss": "soft_l1", "f_scale": OUTLIER, "ftol": 2e-3, "diff_step": 1e-3}
    best = least_squares(residuals, np.ones(len(free)), bounds=bounds, **options)
    return {name: float(f"{value:.3g}") for name, value in constants(best.x).items()}


def write(constants: Mapping[str, float], fitted: Mapping[str, Any] | None = None) -> None:
    """Replaces the groups that these constants, named GROUP.NAME, belong to."""
    document = json.loads(VISION_PATH.read_text(encoding="utf-8"))
    groups: dict[str, dict[str, float]] = {}
    for key, value in sorted(constants.items()):
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = value
    document["credit"] = CREDIT
    document["pooled"] |= groups
    document["fitted"] |= fitted or {}
    VISION_PATH.write_text(json.dumps(document, indent=1, sort_keys=True) + "\n")


def show(title: str, ratios: np.ndarray) -> None:
    """One row of the table, from predicted over measured times."""
    median, ninetieth = 100 * np.percentile(np.abs(ratios - 1), [50, 90])
    spread = " | ".join(f"{each:.2f}" for each in np.percentile(1 / ratios, [10, 50, 90]))
    print(f"| {title} | {len(ratios)} | {median:.1f} | {ninetieth:.1f} | {spread} |", flush=True)
