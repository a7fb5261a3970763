"""gpufake's own side of a comparison."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gpufake.cupy as fake
from gpufake.errors import UnsupportedError
from gpufake.machine.events import Event, Synchronize
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.runtime import Runtime, activated
from gpufake.machine.values import UnknownSize, known_values
from gpufake.meta.tensor import FakeTensor
from gpufake.session import Machine
from gpufake.validate.cases import Case, evaluate, flatten, without_values
from gpufake.validate.observing import Observation, make_input, observe

DEVICE_COUNT = 2
_STORAGE_BYTES = 64 << 20


class _WaitCounter:
    count = 0

    def consume(self, events: Iterator[Event]) -> None:
        self.count += sum(type(each) is Synchronize and each.reason is not None for each in events)


class Faker:
    """Runs cases on one machine, which they leave as they found it."""

    def __init__(self, gpu: str | GpuProfile = "h100") -> None:
        self.runtime: Runtime = Machine(gpu, DEVICE_COUNT)._runtime
        self.runtime.models_workspaces = self.runtime.compiles_kernels = False
        # Cases with values are compared exactly, even those past the usual size limit.
        self.runtime.limits = replace(self.runtime.limits, storage_bytes=_STORAGE_BYTES)
        self._waits = _WaitCounter()
        self.runtime.log.consumers[:] = [self._waits]

    def observe(self, case: Case) -> Observation:
        """An observation, or one that holds only `unsupported`, with the name."""
        with activated(self.runtime):
            observation = observe(case, fake, fake.empty, self._run)
        if observation.get("raises") == UnsupportedError.__name__:
            return {"unsupported": observation["message"]}
        return observation

    def bounds(self, case: Case) -> tuple[Any, Any]:
        """The results with no values known, at the least sizes and the most; None for no bound."""
        blind = without_values(case)
        with self._choosing(lambda size: size.low):
            low = self.observe(blind)
        with self._choosing(_upper_bound):
            high = self.observe(blind)
        return low.get("result"), high.get("result")

    def values(self, case: Case) -> list[Any]:
        """The values of each result, then of each input afterwards; None where they are unknown."""
        with activated(self.runtime), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.runtime.placeholder_read = None
            inputs = {array.number: make_input(array, fake, fake.empty) for array in case.inputs()}
            leaves = flatten([evaluate(case.call, fake, inputs), *inputs.values()])
        if self.runtime.placeholder_read is not None:
            return []
        return [known_values(leaf) if isinstance(leaf, FakeTensor) else leaf for leaf in leaves]

    def _run(self, call: Callable[[], Any], observation: Observation) -> Any:
        self.runtime.log.flush()
        before = self._waits.count
        result = call()
        self.runtime.log.flush()
        observation["waits"] = self._waits.count - before
        return result

    @contextmanager
    def _choosing(self, choose: Callable[[UnknownSize], Any]) -> Iterator[None]:
        usual, self.runtime.choose_size = self.runtime.choose_size, choose
        try:
            yield
        finally:
            self.runtime.choose_size = usual


def _upper_bound(size: UnknownSize) -> Any:
    if size.high is None:
        raise UnsupportedError("a size with no bound")
    return size.high
