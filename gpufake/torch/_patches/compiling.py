"""Readies each part of `torch.compile` for the modelled device, as the program imports it."""

from __future__ import annotations

from gpufake.torch._compiler import caches, dynamo, kernels, lines, machines, trials
from gpufake.torch._importing import when_imported


def apply() -> None:
    kernels.patch_allocation()
    machines.follow()
    for module, patch in (
        ("torch._dynamo", dynamo.patch),
        ("torch._inductor.async_compile", kernels.patch_other_languages),
        ("torch._inductor.codecache", caches.patch_keys),
        ("torch._inductor.codecache", lines.patch),
        ("torch._inductor.config", caches.patch_config),
        ("torch._inductor.exc", kernels.patch_errors),
        ("torch._inductor.graph", kernels.patch_wrappers),
        ("torch._inductor.output_code", kernels.patch_calls),
        ("torch._inductor.runtime.benchmarking", trials.patch_benchmarking),
        ("torch._inductor.runtime.cache_dir_utils", caches.patch_folder),
        ("torch._inductor.runtime.triton_heuristics", kernels.patch_autotuner),
        ("torch._inductor.utils", trials.patch_rates),
        *((module, trials.patch_trials) for module in trials.TRIALS),
    ):
        when_imported(module, patch)
