"""Runs the cases of a program in one process, since importing its libraries is most of the cost."""

import sys
import time
import traceback


def run(*cases):
    """Run those named on the command line, or all. One that fails does not hide the rest."""
    by_name = {case.__name__: case for case in cases}
    failures = []
    for name in sys.argv[1:] or by_name:
        start = time.process_time()
        try:
            by_name[name]()
        except Exception as error:
            traceback.print_exc()
            failures.append(f"error: {name}: {error!r}")
        print(f"{name} took {time.process_time() - start:.1f} s of CPU time", flush=True)
    if failures:
        sys.exit("\n".join(failures))
