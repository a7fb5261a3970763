"""Chooses what to run: the program as it is, each change, other GPUs, and then combinations."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from gpufake.advise.changes import CHANGES, Change, Edit
from gpufake.advise.program import Program
from gpufake.advise.results import (
    FAILED,
    GAIN,
    LEAST_EFFECT,
    OK,
    OUT_OF_MEMORY,
    OVER_BUDGET,
    Figures,
    Result,
    result_of,
)
from gpufake.advise.source import NotApplicableError
from gpufake.advise.trial import Trial
from gpufake.jobs import ATTACHMENT, OUTPUT, Command, Finished, JobLostError, Pool
from gpufake.machine.profiles import GpuProfile, load_profile

OTHER_GPUS = "gpu"
#: Common GPUs, from the cheapest up.
_LADDER = ("l4", "l40s", "a100-80", "h100", "h200", "b200", "b300")
#: The changes that seldom cost time.
_SPEEDERS = ("tf32", "autocast", "compile", "fused-optimizer")
_ROOMY_BYTES = 16 << 40
_Plan = tuple[tuple[Change, ...], Edit]


@dataclass(frozen=True)
class Request:
    #: As `--gpu` takes it.
    gpu: str
    #: For each `gpufake run`, and for that of the unedited program alone.
    flags: Sequence[str]
    baseline_flags: Sequence[str]
    program: Sequence[str]
    #: The files that a worker must have.
    needs: Sequence[str]
    #: The names of the changes to try, and `OTHER_GPUS`.
    wanted: Collection[str]
    #: Empty to have them chosen.
    other_gpus: Sequence[str]


class Search:
    """However `run` ends, this keeps the results that had come."""

    def __init__(self, request: Request) -> None:
        self.request, self.gpu = request, load_profile(request.gpu)
        self.baseline: Result | None = None
        #: What changes are compared with: the baseline, or its run with memory enough.
        self.reference: Result | None = None
        self.results: list[Result] = []
        #: Why each of the others was not tried.
        self.skipped: dict[str, str] = {}
        self._edits: dict[Change, Edit] = {}

    def run(self, pool: Pool, on_start: Callable[[str], None]) -> None:
        self._pool, self._on_start = pool, on_start
        self.baseline = self.reference = self._survey(self.request.baseline_flags)
        if self.baseline.status == OUT_OF_MEMORY:
            # Only a run that gets to its end shows the backward pass and the optimizer.
            self.reference = self._survey((), _ROOMY_BYTES)
        if (figures := self.reference.figures) is None:
            return
        self._plan(Program(self.reference.notes, self.gpu))
        singles: list[_Plan] = [((change,), edit) for change, edit in self._edits.items()]
        self._try([*singles, *(((), Edit(gpu=each)) for each in self._other_gpus(figures))])
        if self.baseline.status == OK:
            self._combine_gains(figures)
        else:
            self._combine_to_fit(figures)

    def ranked(self) -> list[Result]:
        """Those with figures: edits before other GPUs, the fastest first, and then the smallest."""
        if self.reference is None or (figures := self.reference.figures) is None:
            return []

        def rank(result: Result) -> tuple[object, ...]:
            assert result.figures is not None
            time = result.ratios(figures)[0]
            memory = result.figures.peak_allocated / max(figures.peak_allocated, 1)
            order = round(time, 2), round(memory, 2), len(result.changes), result.numerics
            return result.status != OK, result.edit.gpu is not None, *order

        return sorted((each for each in self.results if each.figures), key=rank)

    def best(self) -> Result | None:
        """The fastest edit that gains. If the program does not fit, the fastest that makes it."""
        if self.baseline is None:
            return None
        edits = [each for each in self.ranked() if each.status == OK and each.changes]
        if self.baseline.status != OK:
            return next(iter(edits), None)
        figures = self.baseline.figures
        return next((each for each in edits if figures and _is_worthwhile(each, figures)), None)

    def fitting(self) -> list[Result]:
        """For a program that does not fit: the edits that make it, with no change to spare."""
        if self.baseline is None or self.baseline.status == OK:
            return []
        fits = [each for each in self.ranked() if each.status == OK and each.changes]
        return [one for one in fits if not any({*e.changes} < {*one.changes} for e in fits)]

    def _survey(self, flags: Sequence[str], memory_bytes: int | None = None) -> Result:
        name = "the program" if memory_bytes is None else "the program with memory enough"
        self._on_start(name)
        trial = Trial(surveys=True, memory_bytes=memory_bytes)
        return _outcome(((), Edit()), self._submit(name, Edit(), trial, flags))

    def _plan(self, program: Program) -> None:
        for change in (each for each in CHANGES if each.name in self.request.wanted):
            try:
                self._edits[change] = change.plan(program)
            except NotApplicableError as reason:
                self.skipped[change.name] = str(reason)

    def _other_gpus(self, figures: Figures) -> Sequence[str]:
        """The cheapest that has the memory, and the next one up from the program's own."""
        if self.request.other_gpus or OTHER_GPUS not in self.request.wanted:
            return self.request.other_gpus
        roomy = [
            each
            for each in map(load_profile, _LADDER)
            if each.key != self.gpu.key
            and each.memory_bytes - each.context_bytes >= figures.peak_reserved
        ]
        if not roomy:
            self.skipped[OTHER_GPUS] = "no other common GPU has the memory"
        faster = [each for each in roomy[1:] if _is_faster(each, self.gpu)]
        return [each.key for each in roomy[:1] + faster[:1]]

    def _combine_gains(self, figures: Figures, base: Collection[Change] = ()) -> None:
        singles = [each for each in self.ranked() if len(each.changes) == 1]
        gains = [each.changes[0] for each in singles if _is_worthwhile(each, figures)]
        sets = [[*base, *gains]]
        # Tensor cores want channels last, so it may gain only together with autocast.
        if any(each.name == "autocast" for each in sets[0]):
            layout = [each.changes[0] for each in singles if each.name == "channels-last"]
            sets.append(sets[0] + layout)
        self._try_sets(sets)
        # Compiling is what most often fails beside another change.
        if any(len(each.changes) > 1 and each.figures is None for each in self.results):
            self._try_sets([each for each in one if each.name != "compile"] for one in sets)

    def _combine_to_fit(self, figures: Figures) -> None:
        if not self.fitting():
            self._find_a_fit()
        if fitting := self.fitting():
            speeders = [each for each in self._short_of_memory() if each.name in _SPEEDERS]
            self._combine_gains(figures, [*fitting[0].changes, *speeders])

    def _short_of_memory(self) -> list[Change]:
        """The changes that work, but by themselves do not make the program fit."""
        short = (each for each in self.results if each.status in (OUT_OF_MEMORY, OVER_BUDGET))
        return [each.changes[0] for each in short if len(each.changes) == 1]

    def _find_a_fit(self) -> None:
        """All that save memory at once, and then each is left out in turn, the dearest first."""
        savers = [each for each in self._short_of_memory() if each.saves_memory]
        savers.sort(key=lambda each: -each.numerics)  # Of a group, the one that saves the most.
        eager = [each for each in savers if each.name != "compile"]
        kept = next((each for each in (eager, savers) if self._fits(each)), [])
        for change in sorted(
            kept, key=lambda each: (each.name in _SPEEDERS, each.name != "checkpointing")
        ):
            if self._fits(rest := [each for each in kept if each is not change]):
                kept = rest

    def _fits(self, changes: Sequence[Change]) -> bool:
        self._try_sets([changes])
        return any(e.status == OK and e.changes == _compatible(changes) != () for e in self.results)

    def _try_sets(self, sets: Iterable[Sequence[Change]]) -> None:
        tried = {(), *(each.changes for each in self.results)}
        new = [each for each in dict.fromkeys(map(_compatible, sets)) if each not in tried]
        self._try([(each, sum((self._edits[one] for one in each), Edit())) for each in new])

    def _try(self, plans: Sequence[_Plan]) -> None:
        assert self.reference is not None
        pending = []
        for changes, edit in plans:
            name = Result(changes, edit, OK).name
            trial = Trial(edit.splices, dict(edit.environment))
            pending.append((name, self._submit(name, edit, trial)))
        for plan, (name, future) in zip(plans, pending, strict=True):
            self._on_start(name)
            result = _outcome(plan, future).checked_against(self.reference)
            self.results.append(replace(result, notes=()))

    def _submit(
        self, name: str, edit: Edit, trial: Trial, flags: Sequence[str] = ()
    ) -> Future[Finished]:
        request = self.request
        # As a gate, the run says whether any of the program's work went unseen.
        arguments = [
            *("run", "--quiet", "--fail-on=unchecked", f"--gpu={edit.gpu or request.gpu}"),
            *(*request.flags, *flags, "--report", OUTPUT),
            *("--trial", trial.to_json(), "--trial-notes", ATTACHMENT),
            *(*request.program, *edit.arguments),
        ]
        needs = [*request.needs, *{each.file for each in edit.splices}]
        return self._pool.submit(name, Command(arguments, needs))


def _outcome(plan: _Plan, future: Future[Finished]) -> Result:
    try:
        return result_of(*plan, future.result())
    except JobLostError as error:
        return Result(*plan, FAILED, str(error))


def _is_worthwhile(result: Result, figures: Figures) -> bool:
    return result.verdict(figures) == GAIN or result.ratios(figures)[0] < 1 - LEAST_EFFECT


def _compatible(changes: Sequence[Change]) -> tuple[Change, ...]:
    """The first of each group, in the usual order."""
    kept = {each.group or each.name: each for each in reversed(changes)}
    return tuple(each for each in CHANGES if each in kept.values())


def _is_faster(gpu: GpuProfile, other: GpuProfile) -> bool:
    rates = [each.peak_flops("float16", matmul=True) for each in (gpu, other)]
    return gpu.memory_bandwidth > other.memory_bandwidth and rates[0] >= rates[1]
