"""`gpufake diff`."""

from __future__ import annotations

import argparse
import contextlib
import math
import sys

from gpufake.cli.usage import EXIT_FAILED, Parser, UsageError, emit
from gpufake.json_files import JsonFileError
from gpufake.report.comparison.figures import compare
from gpufake.report.comparison.stored import StoredReport, read_report
from gpufake.report.comparison.tables import render


def main(arguments: list[str]) -> int:
    parser = Parser(
        "gpufake diff",
        "Say how peak memory and step time changed between two reports of `gpufake run --report`,\n"
        "by line and by module.",
    )
    add = parser.add_argument
    add("old", metavar="OLD.json")
    add("new", metavar="NEW.json")
    add(
        "--max-growth",
        type=_percentage,
        metavar="PERCENT",
        help="exit with 1 if either grew by more, or could not be compared",
    )
    add("--markdown", action="store_true", help="print Markdown, for a pull request")
    options = parser.parse_args(arguments)
    figures = compare(_read(options.old), _read(options.new))
    verdict, failures = None, []
    if (limit := options.max_growth) is not None:
        failures = [each for figure in figures for each in figure.failures(limit)]
        passed = (
            f"ok: neither {' nor '.join(each.name for each in figures)} grew by over {limit:g}%"
        )
        verdict = f"failed: {'; '.join(failures)}" if failures else passed
    emit(render(figures, verdict, as_markdown=options.markdown), sys.stdout)
    return EXIT_FAILED if failures else 0


def _percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (percent := float(text.removesuffix("%"))) < math.inf:
            return percent
    raise argparse.ArgumentTypeError(f"give a percentage of 0 or more, such as 2.5, not {text!r}")


def _read(path: str) -> StoredReport:
    try:
        return read_report(path)
    except JsonFileError as error:
        raise UsageError(f"{path}: {error}") from None
