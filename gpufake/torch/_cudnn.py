"""Takes cuDNN's workspaces from PyTorch's allocator, for the length of one operator."""

from __future__ import annotations

import torch

from gpufake.machine.events import Workspace
from gpufake.machine.gpu import label
from gpufake.machine.roles import Role
from gpufake.rules.plan import Plan
from gpufake.sites import call_site
from gpufake.torch._state import TorchContext, allocate

_NOTE = (
    "the memory figures include estimates of cuDNN's workspaces, which lean high; "
    "their sizes depend on the plans that it picks on a real GPU"
)


class _Choices:
    """One for each machine."""

    def __init__(self) -> None:
        self.has_noted = False
        #: The device, launch and pass of each convolution that now does without a workspace.
        self.frugal: set[tuple[int, Plan, int]] = set()


def take_workspaces(context: TorchContext, plan: Plan) -> None:
    """Call it while the operator's results are alive."""
    if plan.is_empty or not (context.runtime.models_workspaces and torch._C._get_cudnn_enabled()):
        return
    choices = context.runtime.extension(_Choices)
    if not choices.has_noted:
        choices.has_noted = True
        context.runtime.note("estimate", "note", _NOTE)
    # The operands' copies are in use for as long as the workspace is.
    held = [allocate(context, int(nbytes)) for nbytes in plan.scratch]
    for copy in held:
        label(copy, Role.WORKSPACE)
    if plan.work is not None and plan.work.family == "convolution":
        _for_convolution(context, plan, choices)
        return
    for nbytes in plan.detail.cudnn_workspaces:
        context.gpu.count_workspace(nbytes)
        label(allocate(context, nbytes), Role.WORKSPACE)


def _for_convolution(context: TorchContext, plan: Plan, choices: _Choices) -> None:
    """If there is no room for a workspace, PyTorch picks a plan that needs less, and keeps it."""
    device, log = context.gpu.index, context.runtime.log
    allocator, site = context.state.allocators[device], call_site()
    log.append(Workspace(device, 0, is_for_convolution=True))
    for position, nbytes in enumerate(plan.detail.cudnn_workspaces):
        is_frugal = (device, plan, position) in choices.frugal
        workspace = None if is_frugal else allocator.allocate_if_room(nbytes, context.stream, site)
        if workspace is None:
            choices.frugal.add((device, plan, position))
            log.append(Workspace(device, nbytes, refused_at=site.id))
        else:
            context.gpu.count_workspace(nbytes)
            label(workspace, Role.WORKSPACE)
        del workspace  # The next pass may reuse its block.
