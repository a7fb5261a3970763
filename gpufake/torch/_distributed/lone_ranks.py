"""Pipelines and checkpoints where some ranks do not run. A mirror is not enough for these."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.torch._distributed.worlds import c10d, group_of, world
from gpufake.torch._importing import when_imported
from gpufake.torch._supplying import wrap

_NEXT_STAGE = "the next stage of the pipeline does not run, so its work and its waits are left out"


def patch_lone_ranks() -> None:
    when_imported("torch.distributed.pipelining.schedules", _patch_pipelines)
    when_imported("torch.distributed.checkpoint.state_dict_saver", _patch_saving)


def _patch_pipelines(schedules: ModuleType) -> None:
    wrap(schedules.PipelineScheduleSingle, "step", _step_if_in_place)
    if hasattr(stage := schedules.PipelineStage, "_recv_meta"):
        wrap(stage, "_recv_meta", _receive_layouts)


def _step_if_in_place(step: Callable[..., Any], schedule: Any, *args: Any, **kwargs: Any) -> Any:
    """A script that builds one stage on every rank describes that stage, and no whole pipeline."""
    stage = schedule._stage
    expected = stage.stage_index_to_group_rank[stage.stage_index]
    if expected != stage.group_rank and world().runs(_global_rank(stage, expected)):
        message = (
            f"this rank builds stage {stage.stage_index}, which the schedule looks for on another, "
            "so a real job would hang; the figures are of the ranks that hold their own stages"
        )
        world().withdraw(message)
    return step(schedule, *args, **kwargs)


def _global_rank(stage: Any, member: int) -> int:
    return group_of(stage.group or c10d._get_default_group(), False).members[member]


def _receive_layouts(receive: Callable[..., Any], stage: Any, other: int) -> Any:
    """A later stage that does not run gives gradients that are laid out as this stage's outputs."""
    if other < stage.stage_index or world().runs(
        _global_rank(stage, stage.stage_index_to_group_rank[other])
    ):
        return receive(stage, other)
    current().runtime.note("skipped", "note", _NEXT_STAGE)
    gradients = tuple(
        dataclasses.replace(each, requires_grad=False) if each.requires_grad else None
        for each in stage._stage_meta.outputs
    )
    return sys.modules["torch.distributed.pipelining.stage"]._StageBackwardMeta(
        backward_metas=gradients
    )


def _patch_saving(saver: ModuleType) -> None:
    wrap(saver, "_save_state_dict", _save_if_all_run)


def _save_if_all_run(save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(save).bind(*args, **kwargs).arguments
    if c10d.is_initialized() and not given.get("no_dist"):
        group = given.get("process_group") or c10d._get_default_group()
        if not world().runs_all(group_of(group, False).members):
            reason = "its plan needs every rank's shards; add --ranks all, or turn saving off"
            raise UnsupportedError("torch.distributed.checkpoint.save with mirrored ranks", reason)
    return save(*args, **kwargs)
