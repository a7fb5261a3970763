"""A validation of PyTorch cases, which also says what share matched and which operators did not."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import partial
from typing import Any

from gpufake.validate.cases import Case
from gpufake.validate.judging import Verdict
from gpufake.validate.observing import Observation
from gpufake.validate.oracles.base import Oracle
from gpufake.validate.pytorch.catalogue import HOST, NO_TRUTH, OPINFO_FAMILIES, family_of, sample_of
from gpufake.validate.pytorch.cpu_differences import CPU_DIFFERENCES
from gpufake.validate.pytorch.judging import judge
from gpufake.validate.pytorch.oracle import OURS
from gpufake.validate.pytorch.rendering import render_generated
from gpufake.validate.running import Mismatch, Validation

_KNOWN_REASONS = {each.reason for each in CPU_DIFFERENCES}


class TorchValidation(Validation):
    def __post_init__(self) -> None:
        self._judge = partial(self._judge_and_remember, self.provenance.oracle)
        self._arguments: dict[Case, str] = {}
        #: By operation, how many cases fell short for each cause.
        self.unmatched: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def _judge_and_remember(self, oracle: str, case: Case, truth: Observation) -> Verdict:
        verdict = judge(oracle, case, truth)
        arguments = truth.get("arguments") or truth[OURS].get("arguments")
        if verdict.difference is not None and arguments:
            self._arguments[case] = arguments
        return verdict

    def family_of(self, case: Case) -> str:
        return family_of(case.operation)

    def render(self, case: Case) -> str:
        if (sample := sample_of(case)) is None:
            return render_generated(case)
        return (
            f"# OpInfo's {sample.dtype} sample {sample.number}, with seed {sample.seed}\n"
            f"{sample.operator}({self._arguments.get(case, '...')})"
        )

    def count(self, case: Case, verdict: Verdict) -> None:
        super().count(case, verdict)
        cause = verdict.difference.aspect if verdict.difference else verdict.skipped
        # Where the null runtime has no truth to give, gpufake has not fallen short of it.
        if cause and not cause.startswith(NO_TRUTH):
            self.unmatched[case.operation][cause] += 1

    def _shrink(self, mismatch: Mismatch, oracle: Oracle) -> None:
        # A sample is only a reference, and each try at a crash would cost a new worker.
        # A difference in bytes would shrink only as far as the edge of the tolerance.
        aspect = mismatch.difference.aspect
        is_tolerant = self.provenance.oracle == HOST and "bytes" in aspect
        if sample_of(mismatch.case) is None and aspect != "crash" and not is_tolerant:
            super()._shrink(mismatch, oracle)

    def remarks(self) -> list[str]:
        """A sample that was skipped, for whatever reason, counts as not matching."""
        if self.provenance.oracle == HOST:
            return self._share_of_calls()
        lines = []
        for family in filter(self.families.__contains__, OPINFO_FAMILIES):
            tally = self.families[family]
            matched, total = tally.cases - tally.mismatches, tally.cases + tally.skipped
            rest = ", ".join(
                f"{name.partition('.')[2]} ({causes.total()})"
                for name, causes in sorted(self.unmatched.items())
                if family_of(name) == family
            )
            share = f"{family}: {matched:,} of {total:,} samples match ({matched / total:.2%})."
            known = sum(
                causes[reason]
                for name, causes in self.unmatched.items()
                if family_of(name) == family
                for reason in _KNOWN_REASONS
            )
            if 0 < known < total:
                share += (
                    f" Leaving out the {known:,} on which CUDA is known to differ from the CPU, "
                    f"{matched / (total - known):.2%} do."
                )
            lines.append(f"{share} The rest: {rest}" if rest else share)
        return lines

    def _share_of_calls(self) -> list[str]:
        total = self.total()
        agreed = total.cases - total.mismatches
        if not (calls := agreed + sum(causes.total() for causes in self.unmatched.values())):
            return []
        share = f"{agreed:,} of {calls:,} calls agree ({agreed / calls:.2%})."
        names: Counter[str] = Counter()
        for operation, causes in self.unmatched.items():
            names[operation.partition(".")[2].removeprefix("torch.")] += causes.total()
        rest = ", ".join(f"{name} ({count})" for name, count in sorted(names.items()))
        return [f"{share} The rest: {rest}" if rest else share]

    def to_dict(self) -> dict[str, Any]:
        unmatched = {name: dict(causes) for name, causes in sorted(self.unmatched.items())}
        return super().to_dict() | {"unmatched": unmatched}
