"""`gpufake advise`, against plain runs of programs that were edited by hand."""

import json
from importlib.util import find_spec

import pytest
from support.command_line import gpufake, read_report, run_source, write_script

from gpufake.advise.trial import Splice, Trial

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="needs PyTorch")

SOLVER = """
import cupy
a = cupy.ones((SIZE, SIZE), cupy.float32)
for _ in range(5):
    b = a @ a
"""
TRAINING = """
import torch
from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(1024, 4096), nn.Linear(4096, 1024)
    def forward(self, x):
        return self.body(x)
    def body(self, x):
        return x + self.down(self.up(x).tanh())
def main():
    with torch.device("cuda"):
        model = nn.Sequential(*(Block() for _ in range(6)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        x = torch.randn(16384, 1024, device="cuda")
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
main()
"""


def advise(folder, source, *flags):
    write_script(folder, source)
    done = gpufake(folder, "advise", "--report=report.json", *flags, "program.py")
    return done, read_report(folder)


def assert_agrees(advised, run):
    assert advised["step_seconds"] == pytest.approx(run.report["step"]["seconds"], rel=0.02)
    peak = run.report["devices"][0]["peak_allocated"]
    assert advised["peak_allocated"] == pytest.approx(peak, rel=0.02)


@needs_torch
def test_the_cheapest_fit_has_the_figures_of_the_program_edited_by_hand(tmp_path):
    profile = {"format": "gpufake-profile", "version": 1, "base": "l4", "memory_bytes": 2000 << 20}
    (tmp_path / "small.json").write_text(json.dumps(profile))
    flags = "--gpu=small.json", "--only=autocast,checkpointing,channels-last"
    done, report = advise(tmp_path, TRAINING, *flags)
    assert (tmp_path / "program.py").read_text() == TRAINING.lstrip()
    assert done.returncode == 0, done.stderr
    assert report["baseline"]["status"] == "out-of-memory"
    assert report["to_fit"] == ["autocast+checkpointing"]
    assert [each["name"] for each in report["failed"]] == ["autocast", "checkpointing"]
    assert [each["name"] for each in report["skipped"]] == ["channels-last"]
    assert "The cheapest way to fit is autocast+checkpointing" in done.stderr

    by_hand = TRAINING.replace(
        "self.body(x)", "torch.utils.checkpoint.checkpoint(self.body, x, use_reentrant=False)"
    ).replace("loss = ", 'with torch.autocast("cuda", torch.bfloat16): loss = ')
    assert_agrees(report["changes"][0], run_source(tmp_path, by_hand, flags[0]))


@needs_torch
def test_a_change_that_breaks_the_program_is_no_gain(tmp_path):
    source = """
        import torch
        model = torch.nn.Linear(4096, 4096, device="cuda")
        for _ in range(4):
            y = model(torch.ones(4096, 4096, device="cuda"))
            assert y.dtype == torch.float32, "too coarse"
    """
    done, report = advise(tmp_path, source, "--only=autocast,no-grad")
    assert "failed: autocast: AssertionError" in done.stderr
    (change,) = report["changes"]
    assert (change["name"], change["changes_numerics"]) == ("no-grad", False)
    # Each call's input, of 64 MiB, was kept for a backward pass.
    assert report["baseline"]["peak_allocated"] - change["peak_allocated"] == 64 << 20


def test_cupy_gets_tf32_and_other_gpus(tmp_path):
    source = SOLVER.replace("SIZE", "8192")
    done, report = advise(tmp_path, source, "--try-gpu", "l4", "--html", "page.html")
    assert (done.returncode, report["format"], report["best"]) == (0, "gpufake-advice", "tf32")
    assert (tmp_path / "page.html").exists()
    tf32, l4 = report["changes"]
    assert (tf32["environment"], l4["name"]) == ({"CUPY_TF32": "1"}, "gpu:l4")
    assert_agrees(report["baseline"], run_source(tmp_path, source))
    assert_agrees(tf32, run_source(tmp_path, source, env={"CUPY_TF32": "1"}))


def test_only_a_larger_gpu_helps(tmp_path):
    done, report = advise(tmp_path, SOLVER.replace("SIZE", "50000"), "--gpu=l4", "--only=gpu")
    assert done.returncode == 1
    assert "No change that was tried makes it fit on l4" in done.stderr
    assert "gpu:l40s" in [each["name"] for each in report["changes"]]


@pytest.mark.parametrize(
    ("source", "words"), [("1 / 0", "ZeroDivisionError"), ("pass", "no operation ran on a GPU")]
)
def test_no_advice_without_a_baseline(tmp_path, source, words):
    done, report = advise(tmp_path, source)
    assert (done.returncode, report["changes"]) == (1, [])
    assert words in done.stderr


@pytest.mark.parametrize("flag", ["--only=fast", "--try-gpu=x9", "--jobs=0", "--fail-on=fast"])
def test_bad_options(tmp_path, flag):
    write_script(tmp_path, "pass")
    done = gpufake(tmp_path, "advise", flag, "program.py")
    assert done.returncode == 2
    assert flag.partition("=")[2] in done.stderr


def test_edits_reach_imports_and_child_processes(tmp_path):
    source = """
        WORD = "old"
        import helper, multiprocessing, subprocess, sys
        def show():
            print(WORD, helper.WORD, flush=True)
        if __name__ == "__main__":
            show()
            if not sys.argv[1:]:
                (child := multiprocessing.get_context("spawn").Process(target=show)).start()
                child.join()
                subprocess.run([sys.executable, __file__, "child"])
    """
    files = write_script(tmp_path, source), write_script(tmp_path, 'WORD = "old"', "helper.py")
    trial = Trial(tuple(Splice(str(each.resolve()), 8, 11, 0, "new") for each in files))
    done = gpufake(
        tmp_path, "run", "--trial", trial.to_json(), "--trial-notes", "notes", "program.py"
    )
    assert done.stdout == "new new\n" * 3
