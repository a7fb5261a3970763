"""Under `gpufake run`: takes over torchrun's agent, and gives launchers the GPUs they ask for."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine import torchrun
from gpufake.machine.ranks import link
from gpufake.torch import _state
from gpufake.torch._importing import when_imported
from gpufake.torch._supplying import replacing_everywhere, wrap


def apply() -> None:
    if link.active is None:
        return
    link.new_rank_listeners.append(_state.forget_fork)
    with replacing_everywhere(
        spawning := sys.modules["torch.multiprocessing.spawn"], "start_processes"
    ):
        wrap(spawning, "start_processes", _start_processes)
    wrappers: dict[str, tuple[str, Callable[..., Any]]] = {
        "torch.distributed.launcher.api": ("launch_agent", _launch_agent),
        "accelerate.commands.launch": ("_validate_launch_command", _validate_accelerate),
        "lightning.fabric.utilities.device_parser": ("_sanitize_gpu_ids", _check_lightning),
        "lightning_fabric.utilities.device_parser": ("_sanitize_gpu_ids", _check_lightning),
    }
    for name, wrapper in wrappers.items():
        when_imported(name, partial(_wrap_in, *wrapper))


def _wrap_in(name: str, replacement: Callable[..., Any], module: ModuleType) -> None:
    if hasattr(module, name):
        wrap(module, name, replacement)


def _ask_for_gpus(count: int) -> None:
    assert link.active is not None
    link.active.ask_for_gpus(count)
    torch.cuda._cached_device_count = None


def _launch_agent(_: object, config: Any, entrypoint: Any, arguments: list[Any], **__: Any) -> Any:
    """Every node of the job is played here, whichever this command was meant to start."""
    if not isinstance(entrypoint, str):
        raise UnsupportedError("torch.distributed.launcher with a function", "give it a script")
    assert link.active is not None and link.active.run_ranks is not None
    on_node = config.nproc_per_node
    command = [entrypoint, *map(str, arguments)]
    if status := link.active.run_ranks(command, config.max_nodes * on_node, on_node):
        sys.exit(status)
    return {}


def _start_processes(
    start: Callable[..., Any], fn: Any, args: Any = (), nprocs: int = 1, *rest: Any, **options: Any
) -> Any:
    _ask_for_gpus(nprocs)
    os.environ[torchrun.SIBLINGS_VARIABLE] = str(nprocs)
    try:
        return start(fn, args, nprocs, *rest, **options)
    finally:
        os.environ.pop(torchrun.SIBLINGS_VARIABLE, None)


def _validate_accelerate(validate: Callable[[Any], Any], options: Any) -> Any:
    """It starts several processes only if it finds several GPUs."""
    _ask_for_gpus((options.num_processes or 1) // (options.num_machines or 1))
    return validate(options)


def _check_lightning(check: Callable[..., Any], gpus: list[int], *rest: Any, **options: Any) -> Any:
    _ask_for_gpus(max(gpus, default=0) + 1)
    return check(gpus, *rest, **options)
