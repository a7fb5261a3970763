"""Checkpoints from before a run are there after it, whatever the program did to them."""

import json
import subprocess
import sys

import pytest

from gpufake.torch import _restorer

OLD = {
    "opened.pt": b"weights",
    "descriptor.pth": b"weights",
    "no_suffix": b"\x80\x02a pickle",
    "target.ckpt": b"weights",
    "replaced.pt": b"weights",
    "scheduler.pt": b"state",
    "rotated/last.pt": b"newer",
    "rotated/previous.pt": b"older",
    "shards/model-00001-of-00002.safetensors": b"weights",
    "shards/config.json": b"{}",
    "checkpoint-5/model.safetensors": b"weights",
    "checkpoint-5/vocab.txt": b"words",
    "checkpoint-6/optimizer.pt": b"state",
}
PROGRAM = """
import os, pathlib, shutil, signal, sys, tempfile, torch
os.remove("shards/model-00001-of-00002.safetensors")
pathlib.Path("shards/config.json").write_text("another model")
shutil.rmtree("checkpoint-5")
os.mkdir("checkpoint-5")
os.rename("checkpoint-6", "garbage")
shutil.rmtree("garbage")
os.replace("rotated/last.pt", "rotated/previous.pt")
torch.save({"step": 1}, "scheduler.pt")
weights = torch.randn(4, device="cuda")
descriptor = os.open("descriptor.pth", os.O_WRONLY | os.O_TRUNC)
for name in ["opened.pt", "opened.pt", descriptor, "no_suffix", "link", "draft"]:
    with open(name, "wb") as file:
        torch.save(weights, file)
os.replace("draft", "replaced.pt")
assert torch.load("opened.pt").is_cuda and not os.listdir("checkpoint-5")
with tempfile.TemporaryDirectory(dir=".") as folder:
    torch.save(torch.ones(1), folder + "/own.pt")
pathlib.Path("log.txt").write_text("new")
if sys.argv[1] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("ending", ["ok", "killed"])
def test_they_are_put_back(tmp_path, ending):
    for name, content in (OLD | {"log.txt": b"old", "train.py": PROGRAM.encode()}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to("target.ckpt")
    command = [sys.executable, "-m", "gpufake", "run", "train.py", ending]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode == 0) is (ending == "ok"), done.stderr
    assert ending == "killed" or "from before the run" in done.stderr
    assert {name: (tmp_path / name).read_bytes() for name in OLD} == OLD
    assert (tmp_path / "log.txt").read_text() == "new"
    assert not list(tmp_path.rglob("own.pt"))


@pytest.mark.parametrize(("written", "left"), [("true", "true"), ("", "old"), (None, "old")])
def test_a_run_with_no_placeholders_may_replace_one_but_not_lose_it(tmp_path, written, left):
    path, spare = tmp_path / "model.pt", tmp_path / "vault" / "spare"
    spare.parent.mkdir()
    spare.write_text("old")
    if written is not None:
        path.write_text(written)
    _restorer.restore([json.dumps([str(path), str(spare)])])
    assert path.read_text() == left
    assert not spare.parent.exists()
