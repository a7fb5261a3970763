"""`gpufake validate --against ORACLE SCRIPT`."""

from __future__ import annotations

import json
import signal
import sys
import time

from gpufake.cli.dry_files import DryFiles
from gpufake.cli.program import path_program
from gpufake.cli.usage import EXIT_FAILED, EXIT_SIGNAL_BASE, EXIT_UNSUPPORTED, UsageError, emit
from gpufake.report.files import write_output
from gpufake.validate.scripts.comparison import Comparison
from gpufake.validate.scripts.lockstep import compare_runs
from gpufake.validate.scripts.reporting import to_dict, to_text

_ORACLES = ("cuda", "cupy-host", "torch-host")
_EXIT_STATUSES = {
    "ok": 0,
    "mismatch": EXIT_FAILED,
    "crash": EXIT_FAILED,
    "unsupported": EXIT_UNSUPPORTED,
    "interrupted": EXIT_SIGNAL_BASE + signal.SIGINT,
}


def compare_script(against: str, argv: list[str], report_path: str | None, gpu: str | None) -> int:
    if against not in _ORACLES:
        raise UsageError(
            f"a script runs against {', '.join(_ORACLES[:-1])} or {_ORACLES[-1]}, not {against!r}"
        )
    program = path_program(argv[0], argv[1:])
    comparison, start = Comparison(against), time.monotonic()
    try:
        compare_runs(program, comparison, gpu, lambda: DryFiles([]))
    except KeyboardInterrupt:
        if comparison.status in (None, "ok"):
            comparison.end("interrupted", "Ctrl-C stopped both runs")
    comparison.seconds = time.monotonic() - start
    emit(to_text(comparison), sys.stderr)
    if report_path:
        report = json.dumps(to_dict(comparison, argv), indent=2)
        try:
            write_output(report_path, report.encode() + b"\n")
        except OSError as error:
            raise UsageError(f"cannot write {report_path}: {error.strerror}") from None
    assert comparison.status is not None
    return _EXIT_STATUSES[comparison.status]
