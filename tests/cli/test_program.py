"""The program must see what it sees under `python`, which is therefore the oracle."""

import py_compile
import subprocess
import sys
import zipapp

import pytest
from support.command_line import run, run_source, write_script

SELF_PORTRAIT = """
import atexit, pickle, sys, threading
class Point:
    x: int
def later():
    threading.main_thread().join()
    print("thread", type(pickle.loads(pickle.dumps(Point()))))
print(__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__)
print(sys.argv, sys.path, sorted(globals()), Point.__annotations__, type(__builtins__))
atexit.register(lambda: print("exit handler", sys.modules["__main__"].Point, sys.argv))
threading.Thread(target=later).start()
"""


@pytest.mark.parametrize(
    "words",
    [
        "app/__main__.py --gpu t4 -m x --help -- y",
        "link.py",
        "windows.py",
        "compiled.pyc",
        "app --quiet",
        "app.pyz",
        "-m app --report x",
        "-mwindows",
        "-- link.py",
    ],
)
def test_runs_as_under_python(tmp_path, words):
    script = write_script(tmp_path, SELF_PORTRAIT, "app/__main__.py")
    (tmp_path / "link.py").symlink_to(script)
    (tmp_path / "windows.py").write_text(SELF_PORTRAIT, encoding="utf-8-sig", newline="\r\n")
    py_compile.compile(script, tmp_path / "compiled.pyc")
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pyz")
    expected = subprocess.check_output([sys.executable, *words.split()], cwd=tmp_path, text=True)
    done = run(tmp_path, *words.split())
    assert done.ending == ("ok", 0), done.err
    assert done.out == expected


def test_standard_input_is_the_programs(tmp_path):
    assert run_source(tmp_path, "print(input().upper())", input="hello\n").out == "HELLO\n"


def test_late_work_is_in_the_report(tmp_path):
    source = """
        import atexit, threading, cupy
        kept = []
        def later():
            threading.main_thread().join()
            kept.append(cupy.empty(512, 'uint8'))
        threading.Thread(target=later).start()
        atexit.register(lambda: kept.append(cupy.empty(1024, 'uint8')))
    """
    assert run_source(tmp_path, source).report["devices"][0]["peak_allocated"] == 1536


@pytest.mark.parametrize(
    "call", ["cp.ones(3, dtype)", "cp.array([1], dtype)", "cp.ones(3).sum(dtype=dtype)"]
)
def test_bfloat16_is_known_by_name_without_importing_ml_dtypes(tmp_path, call):
    done = run_source(tmp_path, f"import cupy as cp; dtype = 'bfloat16'; print({call}.dtype)")
    assert done.out == "bfloat16\n"


def test_the_programs_cycles_are_collected(tmp_path):
    source = """
        import gc, cupy
        cycle = [cupy.ones(1000)]
        cycle.append(cycle)
        del cycle
        gc.collect()
        print(gc.isenabled(), cupy.get_default_memory_pool().used_bytes())
    """
    assert run_source(tmp_path, source).out == "True 0\n"
