"""What the workers run. torch is imported only once it is settled whether the shim comes first."""

from __future__ import annotations

import importlib.util
import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpufake.errors import UnsupportedError
from gpufake.machine.events import Event, Note
from gpufake.session import Machine
from gpufake.torch._import_hook import install_import_hook
from gpufake.validate.cases import Case
from gpufake.validate.observing import Observation
from gpufake.validate.oracles.base import OracleUnavailableError, Provenance
from gpufake.validate.replaying import limit_memory


class Run(NamedTuple):
    case: Case
    device: str
    counts_bytes: bool = False


class ListOperators(NamedTuple):
    """Asks for the names in OpInfo's table."""


class ListSamples(NamedTuple):
    family: str
    operator: str
    seed: int


def import_torch() -> Any:
    if importlib.util.find_spec("torch") is None:
        raise OracleUnavailableError("this oracle needs PyTorch 2.11 or later: pip install torch")
    try:
        import torch
    except UnsupportedError as error:
        raise OracleUnavailableError(str(error)) from None
    torch.set_num_threads(1)  # There is a worker for each core.
    return torch


class Backend:
    def observe(self, task: Any) -> Observation:
        try:
            if isinstance(task, Run):
                return self._run(task)
            with warnings.catch_warnings(action="ignore"):
                return {"listed": self._list(task)}
        except OracleUnavailableError as error:
            return {"unavailable": str(error)}

    def _list(self, task: Any) -> list[Any]:
        from gpufake.validate.pytorch import opinfo

        if isinstance(task, ListOperators):
            return list(opinfo.operators())
        return [sample.case() for sample in opinfo.list_samples(*task)]

    def _run(self, task: Run) -> Observation:
        from gpufake.validate.pytorch.observing import observe

        return observe(*task)


class _AssertWatcher:
    has_seen = False

    def consume(self, events: Iterator[Event]) -> None:
        self.has_seen |= any(type(each) is Note and each.kind == "device-assert" for each in events)


class ShimBackend(Backend):
    """Its "cpu" tensors are real, and its "cuda" tensors are gpufake's."""

    def __init__(self) -> None:
        self._log = Machine("h100").__enter__()._runtime.log
        self._asserts = _AssertWatcher()
        self._log.consumers.append(self._asserts)
        install_import_hook()
        self.provenance = Provenance("torch-cpu", f"PyTorch {import_torch().__version__}")

    def _run(self, task: Run) -> Observation:
        self._asserts.has_seen = False
        observation = super()._run(task)
        self._log.flush()
        return observation | {"asserts": True} if self._asserts.has_seen else observation


class ReplayBackend(ShimBackend):
    def __init__(self) -> None:
        super().__init__()
        limit_memory()


class GpuBackend(Backend):
    def __init__(self) -> None:
        torch = self._torch = import_torch()
        library = f"PyTorch {torch.__version__}"
        try:
            if not torch.cuda.is_available():
                raise RuntimeError(f"{library} sees none")
            torch.zeros(1, device="cuda")  # A device can be listed and yet refuse a context.
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise OracleUnavailableError(f"--against torch-cuda found no GPU: {cause}") from None
        driver = f"for CUDA {torch.version.cuda} or later"
        self.provenance = Provenance("torch-cuda", library, torch.cuda.get_device_name(), driver)

    def _run(self, task: Run) -> Observation:
        observation = super()._run(task)
        try:
            self._torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)  # A failed assertion spoils the context for good, so it counts as a crash.
        return observation
