"""The steps of a PyTorch program, on gpufake and on the null runtime.

The null runtime computes nothing. So that both runs take one path, gpufake takes each step first,
and what it told the program is then put where the real run will read it.
"""

from __future__ import annotations

import ctypes
from abc import abstractmethod
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.overrides import TorchFunctionMode

from gpufake.sites import call_site
from gpufake.validate.observing import Observation
from gpufake.validate.pytorch.catalogue import NO_TRUTH
from gpufake.validate.pytorch.host.sides import FakeSide, NullSide
from gpufake.validate.pytorch.observing import describe
from gpufake.validate.scripts.messages import Answers, Kind, Step
from gpufake.validate.scripts.recording import MAX_ITEMS, Recorder, items_of, place_of

#: They are most of a program's calls, and their answers follow from what has been compared.
_QUERIES = frozenset({
    "__get__", "__hash__", "__len__", "size", "dim", "numel", "nelement", "stride", "element_size",
    "storage_offset", "data_ptr", "untyped_storage", "is_contiguous", "is_floating_point",
    "is_complex", "get_device",
})  # fmt: skip
#: The null runtime moves no more than this in one copy.
_MAX_PLANTED_BYTES = 64 << 10
_PEAKS = ("allocated_bytes", "reserved_bytes", "requested_bytes")


class _Watching(TorchFunctionMode):
    def __init__(self, recorder: TorchRecorder) -> None:
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if (name := getattr(function, "__name__", "")) in _QUERIES:
            return function(*args, **kwargs or {})
        return self._recorder.watch(name, function, args, kwargs or {})


class _Peaks:
    """Each step resets PyTorch's peaks, which the program must not notice."""

    def __init__(self) -> None:
        self._read, self._reset = torch._C._cuda_memoryStats, torch._C._cuda_resetPeakMemoryStats
        self._since_programs_reset = dict.fromkeys(_PEAKS, 0)
        self.allocated = 0
        vars(torch._C).update(
            _cuda_memoryStats=self._read_for_program,
            _cuda_resetPeakMemoryStats=self._reset_for_program,
        )

    def requested(self) -> int:
        return int(self._read(0)["requested_bytes"]["all"]["current"])

    def take(self) -> int:
        """The most that was requested since the last call."""
        figures = self._read(0)
        for name, peak in self._since_programs_reset.items():
            self._since_programs_reset[name] = max(peak, figures[name]["all"]["peak"])
        self.allocated = max(self.allocated, figures["allocated_bytes"]["all"]["peak"])
        self._reset(0)
        return int(figures["requested_bytes"]["all"]["peak"])

    def _read_for_program(self, device: int) -> dict[str, Any]:
        figures = self._read(device)
        for name, peak in self._since_programs_reset.items():
            figures[name]["all"]["peak"] = max(peak, figures[name]["all"]["peak"])
        return figures

    def _reset_for_program(self, device: int) -> None:
        self.take()
        self._since_programs_reset = dict.fromkeys(_PEAKS, 0)


class TorchRecorder(Recorder):
    """A step is an outermost call that PyTorch would offer to `__torch_function__`."""

    def __init__(self, side: FakeSide | NullSide, connection: Connection) -> None:
        super().__init__(connection)
        torch.cuda.init()  # type: ignore[no-untyped-call]
        self._count_waits, self._waits = side.waits, 0
        self._peaks = _Peaks()
        self._back_end: Observation = {}
        _Watching(self).__enter__()  # type: ignore[no-untyped-call]

    def used_bytes(self) -> int:
        return self._peaks.requested()

    def watch(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            tensors = _on_device([*args, *kwargs.values()])
            result = self._call(name, lambda: function(*args, **kwargs), tensors)
            if name == "scaled_dot_product_attention" and tensors:
                choice = SDPBackend(torch._fused_sdp_choice(*args, **kwargs))
                self._back_end = {"attention back end": choice.name}
            return result

        return super().watch(name, call, args, kwargs)

    @abstractmethod
    def _call(self, name: str, run: Callable[[], Any], tensors: list[Tensor]) -> Any:
        """`tensors` are the call's arguments that are on the device."""

    def observe(self, result: Any, arguments: list[Any]) -> Observation | None:
        inputs, made = _on_device(arguments), _on_device([result])
        if not (inputs or made):
            return None
        before, self._waits = self._waits, self._count_waits()
        shown = result if isinstance(result, Tensor) else made[:MAX_ITEMS]
        back_end, self._back_end = self._back_end, {}
        with torch._C.DisableTorchFunction():
            described = describe(shown, inputs)
        totals = {"peak bytes": self._peaks.take(), "waits": self._waits - before}
        return {"result": described, **totals, **back_end}

    def send(self, step: Step) -> None:
        if step.kind is Kind.END:
            self._peaks.take()
        step.peak_allocated = self._peaks.allocated
        super().send(step)


class FakeRecorder(TorchRecorder):
    def __init__(self, side: FakeSide, connection: Connection) -> None:
        super().__init__(side, connection)
        from gpufake.torch._handlers import _sizes

        self._side = side
        self._sizes: list[int] = []
        self._learnt: Answers | None = None
        _sizes.listeners.append(self._sizes.append)

    def _call(self, name: str, run: Callable[[], Any], tensors: list[Tensor]) -> Any:
        self._sizes.clear()
        downloads, result = self._side.downloads(), run()
        if self._side.downloads() > downloads:
            contents = tuple(map(_contents, tensors))
            self._learnt = Answers(name, tuple(self._sizes), contents, result is True)
        return result

    def send(self, step: Step) -> None:
        step.answers, self._learnt = self._learnt, None
        super().send(step)


class NullRecorder(TorchRecorder):
    def __init__(self, side: NullSide, connection: Connection) -> None:
        super().__init__(side, connection)
        self._side = side

    def _call(self, name: str, run: Callable[[], Any], tensors: list[Tensor]) -> Any:
        state = self._side.state
        if (answers := self.answers) is not None and answers.operation == name:
            for tensor, content in zip(tensors, answers.contents, strict=False):
                if content and len(content) == tensor.untyped_storage().nbytes():
                    ctypes.memmove(tensor.untyped_storage().data_ptr(), content, len(content))
            self._side.counts = list(answers.sizes)
            state.truth = 1 if answers.is_true else -1
        try:
            return run()
        finally:
            state.truth, self._side.counts = -1, []
            if state.lacking:
                reason = f"{NO_TRUTH} lacks {state.lacking.decode()}"
                self.send(Step(Kind.LACKING, reason, place_of(call_site())))


def _on_device(values: Sequence[Any]) -> list[Tensor]:
    with torch._C.DisableTorchFunction():
        return [tensor for tensor in items_of(Tensor, values) if tensor.is_cuda]


def _contents(tensor: Tensor) -> bytes:
    """Its storage as the program would read it, which is zeros if gpufake does not know it."""
    from gpufake.torch._tensors import known

    if tensor.layout != torch.strided or tensor.untyped_storage().nbytes() > _MAX_PLANTED_BYTES:
        return b""
    whole = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    values = known(whole)
    return bytes(len(whole)) if values is None else values.numpy().tobytes()
