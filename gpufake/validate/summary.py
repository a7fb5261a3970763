"""A validation, as text."""

from __future__ import annotations

import textwrap

from gpufake.report.formatting import plain_line
from gpufake.validate.running import Mismatch, Tally, Validation

MAX_SHOWN = 40
_ROW = "{:18} {:>9} {:>9} {:>11}"


def summarize(validation: Validation) -> str:
    provenance = validation.provenance
    source = f"a corpus recorded from {provenance}" if validation.corpus else str(provenance)
    blocks = [_mismatch(each, validation) for each in validation.mismatches[:MAX_SHOWN]]
    if (hidden := len(validation.mismatches) - MAX_SHOWN) > 0:
        blocks.append(f"{hidden:,} more are in the JSON report (--report).")
    blocks += [
        f"skipped: {cause} on\n{_indented(validation.render(case))}"
        for case, cause in validation.crashes[:3]
    ]
    rows = [*sorted(validation.families.items()), ("total", total := validation.total())]
    header = _ROW.format("family", "compared", "skipped", "mismatches")
    blocks.append("\n".join([header, *(_row(name, tally) for name, tally in rows)]))
    if reasons := validation.skip_reasons.most_common(MAX_SHOWN):
        blocks.append("\n".join(f"skipped {count:,}: {reason}" for reason, count in reasons))
    blocks += validation.remarks()
    verdict = f"{total.mismatches:,} mismatched" if total.mismatches else "no mismatch"
    cut_short = ", then it was interrupted" if validation.is_interrupted else ""
    blocks.append(
        f"{total.cases:,} cases compared with {source} in {validation.seconds:.1f} s: "
        f"{verdict}{cut_short}."
    )
    return "\n".join(map(plain_line, "\n\n".join(blocks).split("\n")))


def _row(name: str, tally: Tally) -> str:
    return _ROW.format(name, f"{tally.cases:,}", f"{tally.skipped:,}", f"{tally.mismatches:,}")


def _mismatch(mismatch: Mismatch, validation: Validation) -> str:
    oracle, lines = validation.provenance.oracle, validation.render(mismatch.case)
    repeats = f" ({mismatch.count:,} cases)" if mismatch.count > 1 else ""
    return (
        f"mismatch in {mismatch.case.operation}{repeats}\n"
        f"  {mismatch.difference.describe(oracle)}\n{_indented(lines)}"
    )


def _indented(lines: str) -> str:
    return textwrap.indent(lines, "      ")
