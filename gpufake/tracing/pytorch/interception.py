"""Leads a program's outermost calls to the recorder, for the length of one trace."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.function import Function, _SingleLevelFunction
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from gpufake.torch import _execution
from gpufake.torch._services import ANSWERS, Service
from gpufake.tracing.pytorch.settings import OwnMode

if TYPE_CHECKING:
    from gpufake.tracing.pytorch.recorder import Recorder

_C: Any = torch._C
_ABSENT = object()
_UNWATCHED = (Service.RAISE, Service.DEVICE_COUNT, Service.CHECK_DEVICE, Service.IS_CAPTURING)
#: From PyTorch 2.14, `Function.apply` is compiled, and does not call its base's.
_APPLYING = (_SingleLevelFunction, *[Function] * (type(vars(Function)["apply"]) is not classmethod))
#: What any library's code may call, and whose effect or answer a replay would lack.
_UNREPLAYABLE = {
    (torch.cuda.random, "_lazy_call"): "it seeds or sets a generator",
    (torch.cuda.random, "_lazy_init"): "it reads a generator's state",
    (_C, "_cuda_memoryStats"): "it reads the allocator's figures",
    (_C, "_cuda_emptyCache"): "it empties the allocator's cache",
    (_C, "_cuda_resetPeakMemoryStats"): "it resets the allocator's figures",
    (_C, "_cuda_hostMemoryStats"): "it reads the allocator's figures",
    (_C, "_cuda_memorySnapshot"): "it reads the allocator's figures",
    (_C, "_cuda_cudaCachingAllocator_enable"): "it switches the allocator's cache",
    (torch.cuda.memory, "_cuda_beginAllocateCurrentThreadToPool"): "it uses a memory pool",
    (torch.utils, "swap_tensors"): "it swaps tensors",
}


class _Mode(OwnMode):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A custom function's `forward` runs with this off, and so does inference mode.
        is_in_forward = not (_C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        if is_in_forward and not self._recorder.is_in_call:
            self._recorder.doubt("it calls a custom function by an `apply` that was bound earlier")
        return self._recorder.call(func, args, kwargs or {})


class Interception:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._mode = _Mode(recorder)
        self._thread = threading.get_ident()
        self._stack = ExitStack()
        #: For each optimizer's step under way, what ends its node.
        self._steps: list[ExitStack] = []

    def __enter__(self) -> None:
        recorder = self._recorder
        with ExitStack() as self._stack:
            for owner in _APPLYING:
                self._set(owner, "apply", classmethod(partial(self._apply)))
            clear = torch.clear_autocast_cache
            self._set(torch, "clear_autocast_cache", partial(self._clear_casts, clear))
            asks = torch.overrides.has_torch_function
            self._set(torch.overrides, "has_torch_function", partial(self._unobserved, asks))
            for (owner, name), reason in _UNREPLAYABLE.items():
                self._set(owner, name, partial(self._doubted, getattr(owner, name), reason))
            for service, answer in ANSWERS.items():
                if service not in _UNWATCHED:
                    self._put(ANSWERS, service, partial(recorder.serve, service, answer))
            self._put(_global_optimizer_pre_hooks, "gpufake", self._before_step)
            _global_optimizer_pre_hooks.move_to_end("gpufake", last=False)  # type: ignore[attr-defined]
            self._put(_global_optimizer_post_hooks, "gpufake", self._after_step)
            _execution.observers.append(recorder.kernels.observe)
            self._stack.callback(_execution.observers.clear)
            _C._push_on_torch_function_stack(self._mode)
            self._stack.callback(self._remove_mode)
            self._stack = self._stack.pop_all()

    def __exit__(self, *_: object) -> None:
        while self._steps:  # An optimizer raised.
            self._recorder.doubt("an optimizer's step raised an error")
            self._steps.pop().close()
        self._stack.close()

    def _set(self, owner: Any, name: str, value: Any) -> None:
        if (old := vars(owner).get(name, _ABSENT)) is _ABSENT:
            self._stack.callback(delattr, owner, name)
        else:
            self._stack.callback(setattr, owner, name, old)
        setattr(owner, name, value)

    def _put(self, table: Any, key: Any, value: Any) -> None:
        if key in table:
            self._stack.callback(table.__setitem__, key, table[key])
        else:
            self._stack.callback(table.pop, key)
        table[key] = value

    def _remove_mode(self) -> int | None:
        """Says how many modes lay over it, if it was there."""
        modes = [_C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())]
        for mode in reversed(modes):
            if mode is not self._mode:
                _C._push_on_torch_function_stack(mode)
        return modes.index(self._mode) if self._mode in modes else None

    @contextmanager
    def _without_mode(self) -> Iterator[None]:
        depth = self._remove_mode()
        try:
            yield
        finally:
            if depth is not None:
                above = [_C._pop_torch_function_stack() for _ in range(depth)]
                for mode in (self._mode, *reversed(above)):
                    _C._push_on_torch_function_stack(mode)

    def _is_outermost(self) -> bool:
        return threading.get_ident() == self._thread and not self._recorder.is_in_call

    def _unobserved(self, function: Callable[..., Any], *args: Any) -> Any:
        """PyTorch's layers leave their fast paths if they find a mode."""
        with self._without_mode():
            return function(*args)

    def _doubted(self, function: Callable[..., Any], reason: str, *args: Any, **kwargs: Any) -> Any:
        if self._is_outermost():
            self._recorder.doubt(reason)
        return function(*args, **kwargs)

    def _clear_casts(self, clear: Callable[[], None]) -> None:
        if self._is_outermost():
            with self._without_mode():
                self._recorder.call(clear, (), {})
        else:
            clear()

    def _apply(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        apply = super(_SingleLevelFunction, cls).apply  # type: ignore[misc]
        if not self._is_outermost():
            return apply(*args, **kwargs)
        with self._without_mode():
            return self._recorder.apply(cls, apply, args, kwargs)

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        """PyTorch's own optimizers count their steps on the CPU, so each is one call."""
        ending = ExitStack()
        if self._is_outermost() and type(optimizer).__module__.startswith("torch.optim."):
            ending.enter_context(self._without_mode())
            ending.enter_context(self._recorder.step(optimizer, args, kwargs))
        if threading.get_ident() == self._thread:
            self._steps.append(ending)

    def _after_step(self, *_: Any) -> None:
        if threading.get_ident() == self._thread:
            self._steps.pop().close()
