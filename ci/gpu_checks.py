"""Runs every check that needs a GPU, from a checkout in which nothing is installed."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
#: For all steps together. It leaves time to stop the last one and write the files, in 10 minutes.
TOTAL_SECONDS = 560
GRACE_SECONDS = 5
MAX_FILE_BYTES = 16 << 20

SUMMARY, LOG, REPORTS, TESTS = "summary.txt", "log.txt", "reports.json", "tests.xml"
PROFILE = "profile.json"
#: Steps write these to the scratch folder. Their JSON reports are gathered into one more file.
KEPT = (TESTS, PROFILE, "cuda.corpus", "torch-cuda.corpus")
KEPT_IN_REHEARSAL = ("cupy-host.corpus", "torch-cpu.corpus")

#: Small enough to compare operation by operation in a few seconds.
EXAMPLES = {
    "stencil": "--size 64 --steps 5",
    "kmeans": "--points 500 --features 4 --clusters 3 --iterations 2",
    "pipeline": "--batches 3 --signals 4 --samples 16",
    "two_gpus": "--rows 64 --features 8 --steps 2",
}

ON_GPU = """
from gpufake.validate.real_cuda import load_on_gpu
cupy, provenance = load_on_gpu("ci/gpu")
print(cupy.cuda.runtime.getDeviceCount(), "x", provenance)
"""
ON_NULL_DEVICE = """
from gpufake.validate import null_device
print(null_device.install(device_count=2).device_count, "x null device")
"""


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float
    #: For Python, which runs in the scratch folder.
    arguments: list[str]
    gpus: int = 0


def plan(rehearse: bool) -> list[Step]:
    """The checks, in order. To add one, add a line. A report written as NAME.json is kept."""
    oracle = "cupy-host" if rehearse else "cuda"
    corpus = f"{oracle}.corpus"

    def validate(name: str, seconds: float, against: str, *rest: str, gpus: int = 0) -> Step:
        words = f"-m gpufake validate --against {against} --report {name}.json".split()
        return Step(name, seconds, [*words, *rest], gpus)

    mode = "rehearse" if rehearse else "require"
    tests = f"-m gpu --gpu-tests={mode} -q -ra -p no:cacheprovider --junitxml={TESTS}".split()
    amount = "--seconds 60 --cases 1000 --jobs 1" if rehearse else "--seconds 120"
    bench = ["-m", "gpufake", "bench", *["--rehearse"] * rehearse]
    steps = [
        Step("tests", 90, ["-m", "pytest", str(ROOT / "tests/gpu"), *tests]),
        Step("graphs", 40, [str(ROOT / "benchmarks/cuda_graphs.py"), *["--rehearse"] * rehearse]),
        Step("bench", 75, [*bench, "--out", PROFILE]),
        Step("timed", 30, [*bench, str(ROOT / "examples/stencil.py"), "--steps", "5"]),
        # After its cases, the validator may shrink mismatches for a minute.
        validate("rules", 240, oracle, *amount.split(), "--record", corpus),
    ]
    for name, words in EXAMPLES.items():
        script, gpus = str(ROOT / f"examples/{name}.py"), 2 if name == "two_gpus" else 0
        steps.append(validate(name, 45, oracle, script, *words.split(), gpus=gpus))
    torch_oracle = "torch-cpu" if rehearse else "torch-cuda"
    amount = "--ops mm,softmax,nonzero --jobs 1" if rehearse else "--seconds 60"
    for name, seconds in (("kernels", 60), ("estimates", 60), ("compiled", 110)):
        script = str(ROOT / f"ci/{name}_check.py")
        steps.append(Step(name, seconds, [script, *["--rehearse"] * rehearse, f"{name}.json"]))
    return [
        *steps,
        validate("replay", 45, corpus),
        validate("torch", 200, torch_oracle, *amount.split(), "--record", f"{torch_oracle}.corpus"),
    ]


@dataclass(frozen=True)
class Result:
    name: str
    #: It starts with "passed", "skipped" or "FAILED".
    verdict: str
    seconds: float = 0.0
    output: str = ""

    def __str__(self) -> str:
        return f"{self.name:<10} {self.seconds:6.1f} s  {self.verdict}"

    @property
    def has_failed(self) -> bool:
        return self.verdict.startswith("FAILED")

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2]


def run(step: Step, scratch: Path, deadline: float) -> Result:
    start = time.monotonic()
    limit = min(step.seconds, deadline - start)
    if limit <= 0:
        return Result(step.name, "FAILED: no time was left")
    paths = [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")]
    environment = {
        "CUPY_CACHE_DIR": str(scratch / "kernel-cache"),  # The home folder may be read-only.
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    # A file, since a pipe would stay open as long as any stray child held it.
    with tempfile.TemporaryFile() as output:
        output.write(f"$ python {shlex.join(step.arguments)}\n".encode())
        output.flush()
        process = subprocess.Popen(
            [sys.executable, *step.arguments],
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = process.wait(limit)
            verdict = f"FAILED: exit status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            verdict = f"FAILED: stopped after {limit:.0f} s"
        finally:
            stop(process)
        output.seek(max(output.seek(0, os.SEEK_END) - MAX_FILE_BYTES, 0))
        text = output.read(MAX_FILE_BYTES).decode(errors="replace")
    return Result(step.name, verdict, time.monotonic() - start, text)


def stop(process: subprocess.Popen[bytes]) -> None:
    """Interrupts first: pytest and the validator then write what they have."""
    for number in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


def log_of(results: list[Result]) -> bytes:
    """Each step gets an equal share, and keeps the end of its output."""
    share = MAX_FILE_BYTES // len(results) - 1024
    return b"".join(f"==== {r}\n".encode() + r.output.encode()[-share:] + b"\n" for r in results)


def publish(heading: str, results: list[Result], scratch: Path, folder: Path) -> bool:
    """Writes the files, and says whether all is well."""
    reports, losses = {}, []
    for path in sorted(set(scratch.glob("*.json")) - {scratch / PROFILE}):
        try:
            reports[path.stem] = json.loads(path.read_bytes())
        except ValueError:
            losses.append(f"FAILED to keep {path.name}: it is not JSON")
    gathered = scratch / "gathered" / REPORTS
    gathered.parent.mkdir(exist_ok=True)
    gathered.write_text(json.dumps(reports, indent=1) + "\n")
    for path in filter(
        Path.exists, [gathered, *(scratch / name for name in KEPT + KEPT_IN_REHEARSAL)]
    ):
        if path.stat().st_size > MAX_FILE_BYTES:
            losses.append(f"FAILED to keep {path.name}: it has {path.stat().st_size:,} bytes")
        else:
            shutil.copyfile(path, folder / path.name)
    (folder / LOG).write_bytes(log_of(results))
    lines = [heading, *map(str, results), *losses]
    (folder / SUMMARY).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return not losses and not any(result.has_failed for result in results)


def check(steps: list[Step], rehearse: bool, folder: Path, seconds: float = TOTAL_SECONDS) -> bool:
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        probe = Step("device", 60, ["-c", ON_NULL_DEVICE if rehearse else ON_GPU])
        results = [device := run(probe, scratch, deadline)]
        count = device.last_line.partition(" x ")[0]
        gpus = int(count) if count.isdecimal() else 0
        if rehearse:
            heading = "Rehearsal on the null device. No GPU was involved."
        else:
            heading = f"{'Ran on' if gpus else 'No GPU was found'}: {device.last_line}"
        print(heading, device, sep="\n", flush=True)
        is_well = publish(heading, results, scratch, folder)
        for step in steps:
            if step.gpus > gpus:
                results.append(Result(step.name, f"skipped: it needs {step.gpus} GPUs"))
            else:
                results.append(run(step, scratch, deadline))
            print(results[-1], flush=True)
            if results[-1].has_failed:
                print(*results[-1].output.splitlines()[-15:], sep="\n", flush=True)
            # After every step, so that a run which is killed leaves what it had.
            is_well = publish(heading, results, scratch, folder)
    return is_well


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="use the null device, not a GPU")
    parser.add_argument("folder", metavar="OUTDIR", type=Path, help="where the results go")
    options = parser.parse_args()
    try:
        options.folder.mkdir(parents=True, exist_ok=True)
        # An earlier run's files must not pass for this one's.
        for name in (LOG, REPORTS, *KEPT, *KEPT_IN_REHEARSAL):
            (options.folder / name).unlink(missing_ok=True)
        (options.folder / SUMMARY).write_text("No step has finished.\n")
    except OSError as error:
        parser.error(f"cannot write to {options.folder}: {error.strerror}")
    # Steps have sessions of their own, so they are stopped only if this process unwinds.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    is_well = check(plan(options.rehearse), options.rehearse, options.folder)
    print(f"{'Passed' if is_well else 'FAILED'}; see {options.folder / SUMMARY}")
    return 0 if is_well else 1


if __name__ == "__main__":
    sys.exit(main())
