"""Adds a step's figures up through the tree of modules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from gpufake.analysis.steps.costs import Costs
from gpufake.analysis.steps.memory import StepMemory
from gpufake.analysis.steps.model import ModuleFigures
from gpufake.analysis.steps.window import Array
from gpufake.machine.scopes import MODULE_SHIFT, PHASE_MASK, ModuleName, Phase


def module_figures(
    scopes: Array, costs: Costs, memory: StepMemory, names: Mapping[int, ModuleName]
) -> tuple[ModuleFigures, ...]:
    """`scopes` are those of the step's calls. An optimizer that calls a module is not in it."""
    scopes = scopes.astype(int)
    saved, at_peak = memory.saved(), memory.at_peak()
    columns = (
        (scopes, costs.each * (scopes & PHASE_MASK == Phase.FORWARD)),
        (scopes, costs.each * (scopes & PHASE_MASK == Phase.BACKWARD)),
        (scopes, costs.flops),
        (saved["scope"].astype(int), saved["nbytes"]),
        (at_peak["scope"].astype(int), at_peak["nbytes"]),
    )
    totals: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * len(columns))
    for column, (own, amounts) in enumerate(columns):
        ids, firsts, at = np.unique(own >> MODULE_SHIFT, return_index=True, return_inverse=True)
        sums = np.bincount(at, amounts)
        for place in np.argsort(firsts).tolist():
            for name in _lineage(names[ids[place]]) if ids[place] else ():
                totals[name][column] += float(sums[place])
    types = {(each.model, each.path): each.type for each in list(names.values())}
    found = [
        ModuleFigures(*name, forward, backward, round(flops), round(kept), round(held), types[name])
        for name, (forward, backward, flops, kept, held) in totals.items()
    ]
    # A loss or an activation that is called by itself is no model.
    models = {each.model for each in found if each.name}
    models = models or {each.model for each in sorted(found, key=lambda each: each.seconds)[-1:]}
    return tuple(each for each in found if each.model in models)


def _lineage(name: ModuleName) -> Iterator[tuple[str, str]]:
    parts = name.path.split(".") if name.path else []
    return ((name.model, ".".join(parts[:n])) for n in range(len(parts) + 1))
