"""Checks that editing a program as `gpufake advise` says gives the figures that it promised.

    python ci/advice_check.py [--skip CHANGE,...] [PROGRAM ...]

For each program in ci/advised/ and each change that was run, it writes the reported lines into a
copy of the file, and gives that copy to a plain `gpufake run`. Exits with status 1 if a step time
or a peak is more than 2% off, or a change failed.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from gpufake.jobs import OUTPUT, Command, Pool, open_pool

FOLDER = Path(__file__).resolve().parent / "advised"
TOLERANCE = 0.02
#: The words that come before each program's name.
PROGRAMS = {
    "mlp": [],
    "cnn": [],
    "transformer": [],
    "trainer": [],
    "inference": [],
    "scaler": [],
    "accumulation": ["--gpu=t4"],
    "gan": [],
    "ddp": ["torchrun", "--nproc-per-node=2"],
    "too_large": ["--gpu=l4"],
    "power_iteration": [],
}


def advice_for(script: Path, *words: str) -> dict:
    command = [sys.executable, "-m", "gpufake", "advise", "--report=advice.json"]
    done = subprocess.run([*command, *words, script.name], capture_output=True, text=True)
    if not os.path.exists("advice.json"):
        sys.exit(done.stderr)
    return json.loads(Path("advice.json").read_text())


def errors_of(pool: Pool, change: dict, script: Path, words: list[str]) -> tuple[float, float]:
    """By how much the edited script's step time and peak differ from the advised ones."""
    original = script.read_text()
    lines = original.split("\n")
    for edit in reversed(change["edits"]):
        start = edit["line"] - 1
        assert lines[start : start + len(edit["old"])] == edit["old"], edit
        lines[start : start + len(edit["old"])] = edit["new"]
    script.write_text("\n".join(lines))
    try:
        words = [*words, script.name, *change["arguments"]]
        with mock.patch.dict(os.environ, change["environment"]):
            finished = pool.submit(script.name, Command(["run", "--report", OUTPUT, *words]))
            report = json.loads(finished.result().output)
    finally:
        script.write_text(original)
    if report["error"]:
        print(report["error"]["message"])
    peak = max(device["peak_allocated"] for device in report["devices"])
    return report["step"]["seconds"] / change["step_seconds"] - 1, peak / change[
        "peak_allocated"
    ] - 1


def check(name: str, skipped: str) -> bool:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), open_pool() as pool:
        script = Path(shutil.copy(FOLDER / f"{name}.py", folder))
        words = PROGRAMS[name]
        advice = advice_for(script, f"--skip={skipped}", *words)
        failed = [each for each in advice["failed"] if each["status"] != "out-of-memory"]
        for change in failed:
            print(f"{name:16}{change['name']}: {change['status']}: {change['detail']}")
        is_right = bool(advice["changes"]) and not failed
        for change in advice["changes"]:
            time, peak = errors_of(pool, change, script, words)
            is_right &= max(abs(time), abs(peak)) <= TOLERANCE
            figures = f"step {time:+.2%}  peak {peak:+.2%}  {change['verdict']:10}"
            print(f"{name:16}{figures}{change['name']}", flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", action="append", default=["gpu"])
    parser.add_argument("programs", nargs="*", default=PROGRAMS)
    options = parser.parse_args()
    wrong = [name for name in options.programs if not check(name, ",".join(options.skip))]
    print(f"wrong: {', '.join(wrong)}" if wrong else "all within 2%")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
