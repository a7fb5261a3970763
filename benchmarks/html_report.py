"""What --html costs on a long program: the page's size, and the run's time and memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET_MEGABYTES = 5
TARGET_CPU_RATIO = 1.3
ROUNDS = 3
PROGRAM = """
import sys
import cupy as cp

streams = [cp.cuda.Stream(non_blocking=True) for _ in range(4)]
arrays = [cp.empty(1 << 20, cp.float32) for _ in streams]
for step in range(int(sys.argv[1]) // 10):
    lane = step % 4
    with streams[lane]:
        for _ in range(5):
            arrays[lane] = arrays[lane] * 2 + 1
        streams[lane - 1].wait_event(streams[lane].record())
with streams[0]:
    arrays[0] += 1
with streams[1]:
    arrays[0] += 1
"""


def measure(folder: str, *arguments: str) -> tuple[float, float]:
    """Seconds of CPU, and MiB of RAM."""
    command = [sys.executable, "-m", "gpufake", "run", "--quiet", *arguments]
    process = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    errors = process.stderr.read()
    usage = os.wait4(process.pid, 0)[2]
    if not errors.startswith("error: race"):
        sys.exit(f"The run did not reach the race at its end:\n{errors}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", type=int, default=[1_000_000])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "long.py").write_text(PROGRAM)
        for count in parser.parse_args().operations:
            command = "long.py", str(count)
            rounds = [
                (measure(folder, *command), measure(folder, "--html", "page.html", *command))
                for _ in range(ROUNDS)
            ]
            plain, paged = map(min, zip(*rounds, strict=True))
            size = Path(folder, "page.html").stat().st_size / 1e6
            ratio = paged[0] / plain[0]
            print(
                f"{count:,} operations: {plain[0]:.1f} s of CPU and {plain[1]:.0f} MiB of RAM; "
                f"with --html {paged[0]:.1f} s ({ratio:.2f}x) and {paged[1]:.0f} MiB, "
                f"a page of {size:.2f} MB"
            )
            if ratio > TARGET_CPU_RATIO:
                sys.exit(f"The page misses its target of {TARGET_CPU_RATIO} times the CPU time.")
            if size >= TARGET_MEGABYTES:
                sys.exit(f"The page misses its target of {TARGET_MEGABYTES} MB.")


if __name__ == "__main__":
    main()
