"""Runs the searches of a grid on a pool, in rounds, so that timing cannot change what is run."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass

from gpufake.fit.grid import Grid, fill
from gpufake.fit.requests import Requests
from gpufake.fit.runs import CRASH, LOST, SEED_STEPS, Run, run_from_report
from gpufake.fit.search import Search
from gpufake.fit.seeding import SeededSurvey
from gpufake.jobs import ATTACHMENT, OUTPUT, Command, Finished, JobLostError, Pool
from gpufake.machine.profiles import GpuProfile

_REFUSAL = "gpufake: error: "
_OUTPUT_LINES = 8
_OUTPUT_CHARACTERS = 2000


class RunRefusedError(Exception):
    """`gpufake run` refused its command line, as it would for any other value."""


@dataclass(frozen=True)
class Cell:
    """One GPU, with one combination of the values that are not searched."""

    #: As `--gpu` takes it.
    gpu_option: str
    fixed: Mapping[str, str]
    search: SeededSurvey

    def label(self) -> str:
        return " ".join([self.search.gpu.key, *(f"{k}={v}" for k, v in self.fixed.items())])


class Sweep:
    def __init__(
        self,
        grid: Grid,
        gpus: Mapping[str, GpuProfile],
        flags: Sequence[str],
        program: Sequence[str],
        needs: Sequence[str] = (),
    ) -> None:
        """`flags` and `program` are for `gpufake run`, and `needs` are the files that it reads."""
        self.grid, self.flags, self.program, self._needs = grid, flags, program, needs
        cuts_short = not any(each.startswith("--max-steps") for each in flags)
        self._rows = [
            [
                Cell(option, fixed, SeededSurvey(grid.values, gpu, cuts_short=cuts_short))
                for option, gpu in gpus.items()
            ]
            for fixed in grid.combinations
        ]
        self.cells = [cell for row in self._rows for cell in row]

    def run(self, pool: Pool, on_run: Callable[[Cell, Run], None]) -> None:
        """However this ends, the cells keep the runs that had finished."""
        while proposals := self._propose():
            pending = {self._submit(pool, cell, value): (cell, value) for cell, value in proposals}
            for future in as_completed(pending):
                cell, value = pending[future]
                run = _result(future, value, cell.search.is_brief(value))
                cell.search.add(run)
                on_run(cell, run)

    def others(self, cell: Cell) -> list[Search]:
        """The searches of the same program on the other GPUs."""
        return [each.search for each in self.cells if each.fixed == cell.fixed and each is not cell]

    def _propose(self) -> list[tuple[Cell, int]]:
        proposals = []
        for row in self._rows:
            for cell in row:
                if (value := cell.search.propose(self.others(cell))) is not None:
                    proposals.append((cell, value))
                if not row[0].search.is_seeded:
                    break  # The other GPUs start from what the first one's cheap runs show.
        return proposals

    def _submit(self, pool: Pool, cell: Cell, value: int) -> Future[Finished]:
        words = fill(self.program, {**cell.fixed, self.grid.name: value})
        outputs = ["--report", OUTPUT, "--record-requests", ATTACHMENT]
        # As a gate, the run says whether any of the program's work went unseen.
        flags = ["--quiet", "--fail-on=unchecked", f"--gpu={cell.gpu_option}", *self.flags]
        flags += [f"--max-steps={SEED_STEPS}"] * cell.search.is_brief(value)
        arguments = ["run", *flags, *outputs, *words]
        name = f"{self.grid.name}={value} on {cell.label()}"
        return pool.submit(name, Command(arguments, self._needs))


def raise_if_refused(finished: Finished) -> None:
    """For a run that wrote no report."""
    _, refusal, reason = finished.stderr.rpartition(_REFUSAL)
    if refusal:
        raise RunRefusedError(reason.strip())


def _result(future: Future[Finished], value: int, is_brief: bool) -> Run:
    try:
        finished = future.result()
    except JobLostError as error:
        return Run(value, LOST, str(error))
    output = "\n".join(filter(None, map(_last_lines, (finished.stdout, finished.stderr))))
    if finished.output is None:
        raise_if_refused(finished)
        detail = f"the run ended with status {finished.status} and no report"
        return Run(value, CRASH, detail, output=output)
    requests = Requests.parse((finished.attachment or b"").decode())
    return run_from_report(value, json.loads(finished.output), output, requests, is_brief)


def _last_lines(text: str) -> str:
    return "\n".join(text.rstrip().splitlines()[-_OUTPUT_LINES:])[-_OUTPUT_CHARACTERS:]
