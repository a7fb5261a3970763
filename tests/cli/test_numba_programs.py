"""Programs that import numba.cuda, with and without what it needs."""

import importlib.util

import pytest
from support.command_line import run, write_script

needs_numba_cuda = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="needs numba-cuda"
)
WITHOUT_NUMBA_CUDA = """
import sys
sys.meta_path[:] = [each for each in sys.meta_path if type(each).__name__ != "NumbaCudaFinder"]
"""
WITHOUT_NVVM = """
from cuda import pathfinder
load = pathfinder.load_nvidia_dynamic_lib
def load_others(name):
    if name == "nvvm":
        raise pathfinder.DynamicLibNotFoundError(name)
    return load(name)
pathfinder.load_nvidia_dynamic_lib = load_others
"""
PROGRAM = """
import numpy as np
from numba import cuda

@cuda.jit
def double(x):
    x[cuda.grid(1)] *= 2

x = cuda.to_device(np.arange(4.0))
double[1, 4](x)
print(x.copy_to_host())
"""


@needs_numba_cuda
def test_a_child_process_gets_the_machine(tmp_path):
    write_script(tmp_path, PROGRAM, "child.py")
    parent = "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'], check=True)"
    done = run(tmp_path, write_script(tmp_path, parent))
    assert (done.ending, done.out) == (("ok", 0), "[0. 2. 4. 6.]\n")


@pytest.mark.parametrize(
    ("removal", "name"),
    [
        (WITHOUT_NUMBA_CUDA, "the numba-cuda package"),
        pytest.param(WITHOUT_NVVM, "libnvvm", marks=needs_numba_cuda),
    ],
    ids=["numba-cuda", "nvvm"],
)
def test_what_is_missing_is_unsupported(tmp_path, removal, name):
    done = run(tmp_path, write_script(tmp_path, removal + PROGRAM))
    assert done.ending == ("unsupported", 3)
    assert f"unsupported: numba.cuda without {name} (pip install 'gpufake[numba]')" in done.err


def test_a_library_that_only_looks_for_a_gpu_goes_on(tmp_path):
    write_script(tmp_path, "from numba import cuda\nHAS_GPU = cuda.is_available()", "library.py")
    program = WITHOUT_NUMBA_CUDA + "import library\nprint(library.HAS_GPU)"
    done = run(tmp_path, write_script(tmp_path, program))
    assert (done.ending, done.out) == (("ok", 0), "False\n")
    assert "gpufake[numba]" in done.findings("skipped")[0]["message"]


def test_numbas_simulator_is_left_alone(tmp_path):
    done = run(tmp_path, write_script(tmp_path, PROGRAM), env={"NUMBA_ENABLE_CUDASIM": "1"})
    assert (done.ending, done.out) == (("ok", 0), "[0. 2. 4. 6.]\n")


def test_numba_for_the_cpu_loads_nothing_of_cuda(tmp_path):
    program = "import sys, numba\nprint([m for m in sys.modules if m.startswith('numba.cuda')])"
    assert run(tmp_path, write_script(tmp_path, program)).out == "[]\n"


@needs_numba_cuda
def test_cuda_core_is_unsupported_by_name(tmp_path):
    done = run(tmp_path, write_script(tmp_path, "from cuda.core import Device\nDevice()"))
    assert done.ending == ("unsupported", 3) and "called by cuda.core " in done.err
