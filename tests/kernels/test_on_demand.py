import os
import subprocess
import sys

import pytest

HELPER = """
from gpufake_kernels.on_demand import jitable

@jitable
def scale(x):
    return {factor} * x
"""

PROGRAM = """
import sys
from gpufake_kernels.on_demand import Routine
from helper import scale

def entry(x):
    return scale(x) + 1

routine = Routine(entry)
print(routine.uncompiled(10), "numba" in sys.modules, routine.compiled(10))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "helper.py").write_text(HELPER.format(factor=2))
    (tmp_path / "program.py").write_text(PROGRAM)

    def run_program(**variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        return subprocess.check_output(
            [sys.executable, "-B", tmp_path / "program.py"],
            env={**environment, "NUMBA_DEBUG_CACHE": "1", **variables},
            text=True,
        )

    return run_program


def test_the_cache_is_reused_mended_and_kept_fresh(run, tmp_path):
    assert "data saved" in run()
    again = run()
    assert "data loaded" in again and again.endswith("21 False 21\n")

    (index,) = tmp_path.glob("__pycache__/*.nbi")
    index.write_bytes(b"")
    assert run().endswith("21 False 21\n")
    assert index.stat().st_size > 0

    (tmp_path / "helper.py").write_text(HELPER.format(factor=3))
    assert run().endswith("31 False 31\n")


def test_nowhere_to_write_a_cache(run, tmp_path):
    # A file in the directory's place stops even root, which permissions would not.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    assert run(HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "21 False 21\n"
