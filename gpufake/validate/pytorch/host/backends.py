"""What torch-host's workers run."""

from __future__ import annotations

import random
from typing import Any, NamedTuple

from gpufake.session import Machine
from gpufake.torch._import_hook import install_import_hook
from gpufake.validate.cases import Case, flatten
from gpufake.validate.observing import Observation
from gpufake.validate.oracles.base import Provenance
from gpufake.validate.pytorch.backends import Backend, ListSamples, Run, import_torch
from gpufake.validate.pytorch.catalogue import (
    HOST,
    NO_TRUTH,
    WORKLOADS,
    deterministically,
    family_of,
)
from gpufake.validate.pytorch.host.enlarging import growths
from gpufake.validate.pytorch.host.sides import FakeSide, NullSide
from gpufake.validate.replaying import limit_memory

#: Powers of two between which the elements of a case's largest input lie.
_LEAST_POWER, _MOST_POWER = 21, 25
#: A growth is tried at this size first. It is also all that an outer product can take.
_TRIAL_ELEMENTS = 1 << 12
#: Well within the smallest GPU, so that no case turns on the size of its context.
_MAX_PEAK_BYTES = 4 << 30
_LEAST_BYTES = 1 << 20
#: A call that gains more kernels or results than this in the trial loops over what has grown.
_MAX_GAINED = 24
_DETERMINISTIC_SHARE = 0.1
_LACKS_VALUES = {"skipped": f"{NO_TRUTH} has none of the values that this call reads"}


class Enlarge(NamedTuple):
    """Asks for the case at a realistic size, or as it is if it raises."""

    case: Case
    seed: int


class NullBackend(Backend):
    def __init__(self, gpu: str) -> None:
        self._side = NullSide(gpu)
        self.provenance = self._side.provenance
        from gpufake.validate.pytorch.host import measuring

        measuring.take_workspaces()

    def _run(self, task: Run) -> Observation:
        observation = self._measure(task.case)
        if "result" in observation and self._side.state.reads:
            other = self._attempt(task.case, answer=1).get("result", observation["result"])
            if other != observation["result"]:
                return _LACKS_VALUES
        return observation

    def _measure(self, case: Case) -> Observation:
        """PyTorch's checks of values pass on a read of either false or true, so both are tried."""
        for truth in (-1, 1):
            observation = self._attempt(case, truth)
            is_blind = self._side.state.reads or "INTERNAL ASSERT" in observation.get("message", "")
            if "raises" not in observation or not is_blind:
                return observation
        return _LACKS_VALUES

    def _attempt(self, case: Case, truth: int = -1, answer: int = -1) -> Observation:
        from gpufake.validate.pytorch.host import measuring

        import_torch().cuda.empty_cache()  # Or what earlier cases uploaded could be read.
        state = self._side.state
        state.truth, state.answer, state.lacking = truth, answer, None
        state.reads = state.launches = 0
        observation = measuring.measure(case, self._side.waits)
        if state.lacking:
            return {"skipped": f"{NO_TRUTH} lacks {state.lacking.decode()}"}
        return observation

    def _list(self, task: Any) -> list[Any]:
        from gpufake.validate.pytorch.host import samples

        if isinstance(task, Enlarge):
            return self._enlarged(task.case, random.Random(f"{task.seed}/{task.case}"))
        return samples.list_cases(*task) if isinstance(task, ListSamples) else super()._list(task)

    def _enlarged(self, case: Case, draw: random.Random) -> list[Case]:
        if family_of(case.operation) == WORKLOADS or "result" not in (small := self._measure(case)):
            return [case]
        most = self._count(small) + _MAX_GAINED
        elements = round(2 ** draw.uniform(_LEAST_POWER, _MOST_POWER))
        is_deterministic = draw.random() < _DETERMINISTIC_SHARE
        for growth in growths(case, draw):
            trial = growth.apply(case, _TRIAL_ELEMENTS)
            if "result" not in (found := self._measure(trial)) or self._count(found) > most:
                continue
            for each in (growth.apply(case, elements), trial):
                if _is_realistic(each, self._measure(each)):
                    call = deterministically(each.call) if is_deterministic else each.call
                    return [each._replace(call=call)]
        return []

    def _count(self, observation: Observation) -> int:
        return int(self._side.state.launches) + len(flatten(observation["result"]))


def _is_realistic(case: Case, observation: Observation) -> bool:
    peak = max(observation.get(each, 0) for each in ("peak bytes", "peak bytes of backward"))
    largest = max([peak, *(array.size for array in case.inputs())])
    return "result" in observation and largest >= _LEAST_BYTES and peak <= _MAX_PEAK_BYTES


class ShimBackend(Backend):
    def __init__(self, gpu: str) -> None:
        self._side = FakeSide(Machine(gpu).__enter__()._runtime)
        install_import_hook()
        self.provenance = Provenance(HOST, f"PyTorch {import_torch().__version__}", profile=gpu)
        from gpufake.validate.pytorch.host import measuring

        measuring.take_workspaces()

    def _run(self, task: Run) -> Observation:
        from gpufake.validate.pytorch.host import measuring

        import_torch().cuda.empty_cache()  # A full cache would be emptied mid-case, with a wait.
        return measuring.measure(task.case, self._side.waits)


class ReplayBackend(ShimBackend):
    def __init__(self, gpu: str) -> None:
        super().__init__(gpu)
        limit_memory()
