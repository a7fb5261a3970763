"""Watches a PyTorch program. It adds no hook to a module, which would change what is compiled."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import torch

from gpufake.torch import _steps
from gpufake.torch._importing import when_imported
from gpufake.torch._survey import frames, models, notes
from gpufake.torch._survey.notes import Habit

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_CHECKPOINT_FILE = os.path.join("torch", "utils", "checkpoint.py")
_CHECKPOINTING_FLAGS = ("activation_checkpointing", "gradient_checkpointing")
_LIGHTNING = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")


class Observer:
    def __init__(self, write: Callable[[notes.AnyNote], None]) -> None:
        self._write = write
        self._described: WeakValueDictionary[int, torch.nn.Module] = WeakValueDictionary()
        #: The forward passes that await a backward one, as an ordered set.
        self._forwards: dict[notes.Stack, None] = {}
        _before(torch.autograd, "_engine_run_backward", self._on_backward)
        _before(torch.optim.Optimizer, "__init__", self._on_optimizer)
        _steps.listeners.insert(0, self._on_step)
        when_imported("transformers.training_args", self._watch_transformers)
        for name in _LIGHTNING:
            when_imported(name, self._watch_lightning)
        if find_spec("bitsandbytes") is not None:
            write(notes.Seen(Habit.BITSANDBYTES_INSTALLED))

    def on_forward_launch(self, is_product: bool) -> None:
        outermost, is_compiled = None, False
        for frame in frames.outwards(sys._getframe(1)):
            code = frame.f_code
            if code is _MODULE_CALL:
                outermost = frame
            elif code.co_name == "compile_wrapper":
                is_compiled = True
            elif code.co_filename.endswith(_CHECKPOINT_FILE):
                self._write(notes.Seen(Habit.CHECKPOINTING))
        has_gradients = torch.is_grad_enabled()
        if is_compiled or is_product:
            self._write(notes.Seen(Habit.COMPILING if is_compiled else Habit.EAGER_PRODUCT))
        if torch.is_autocast_enabled("cuda"):
            habit = Habit.AUTOCAST_IN_TRAINING if has_gradients else Habit.AUTOCAST_IN_INFERENCE
            self._write(notes.Seen(habit))
        if outermost is not None or is_product:
            self._note_forward(outermost, has_gradients)

    def _note_forward(self, call: FrameType | None, has_gradients: bool) -> None:
        callers = frames.own_frames(call or sys._getframe(1))
        stack = tuple(map(frames.place_of, callers))
        self._write(notes.Forward(stack, has_gradients))
        if has_gradients:
            self._forwards[stack] = None
        module = call and frames.variables(call)["self"]
        if module is not None and id(module) not in self._described:
            self._described[id(module)] = module
            # A model that cannot be read gets no edits. The error must not become the program's.
            with contextlib.suppress(Exception):
                if (model := models.describe(module, callers)) is not None:
                    self._write(model)

    def _on_backward(self, *_: object, **options: Any) -> None:
        self._write(notes.Seen(Habit.DIFFERENTIATING))
        # `autograd.grad`, as in a gradient penalty, is part of the forward pass.
        if options.get("accumulate_grad") and torch._C._current_graph_task_id() < 0:
            self._write(notes.Backward(frames.stack_of(sys._getframe()), tuple(self._forwards)))
            self._forwards.clear()

    def _on_step(self) -> None:
        self._write(notes.Step(frames.stack_of(sys._getframe())))
        self._forwards.clear()

    def _on_optimizer(self, optimizer: object, params: object, defaults: dict[str, Any]) -> None:
        kind = type(optimizer)
        self._write(
            notes.Optimizer(
                frames.construction_of(optimizer),
                kind.__name__,
                kind.__module__.partition(".")[0],
                can_fuse="fused" in defaults,
                is_fused=bool(defaults.get("fused")),
                has_momentum=bool(defaults.get("momentum")),
            )
        )

    def _watch_transformers(self, module: ModuleType) -> None:
        def note(settings: object) -> None:
            callers = {each.f_code.co_name for each in frames.outwards(sys._getframe())}
            is_parsed = "parse_args_into_dataclasses" in callers
            flag = next(name for name in _CHECKPOINTING_FLAGS if hasattr(settings, name))
            place = frames.construction_of(settings)
            self._write(notes.Trainer("transformers", place, is_parsed, flag))

        _before(module.TrainingArguments, "__post_init__", note)

    def _watch_lightning(self, module: ModuleType) -> None:
        def note(trainer: object, *_: object, **__: object) -> None:
            self._write(notes.Trainer("lightning", frames.construction_of(trainer)))

        _before(module.Trainer, "__init__", note)


def _before(owner: object, name: str, listener: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def telling(*args: Any, **kwargs: Any) -> Any:
        listener(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, telling)
