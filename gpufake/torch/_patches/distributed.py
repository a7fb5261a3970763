"""torch.distributed, which `import torch` has already loaded."""

from __future__ import annotations

import importlib

import torch


def apply() -> None:
    if not torch.distributed.is_available():
        return
    importlib.import_module("torch.distributed.distributed_c10d")
    from gpufake.torch._distributed import groups, lone_ranks, objects, work

    work.patch_handles()
    groups.patch_groups()
    objects.patch_object_collectives()
    lone_ranks.patch_lone_ranks()
