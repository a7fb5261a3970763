"""The oracle torch-host. Its corpora were recorded with PyTorch 2.14.1 for CUDA 13."""

import gzip
import json
import re
import shutil
from importlib import metadata
from pathlib import Path

import pytest

from gpufake.cli import main
from gpufake.machine.profiles import builtin_profiles
from gpufake.validate.cases import Array, Axis, Call, Case
from gpufake.validate.corpus import CorpusError, load_corpus
from gpufake.validate.pytorch.host.enlarging import Growth
from gpufake.validate.pytorch.judging import judge
from gpufake.validate.pytorch.oracle import OURS

MIB = 1 << 20
ROOT = Path(__file__).parents[2]
CORPORA = sorted((ROOT / "tests/corpora").glob("torch-host-*.jsonl.gz"))
INSTALLED = {each.name: each.version for each in metadata.distributions()}
needs_cuda_wheel = pytest.mark.skipif(
    not ("nvidia-cudnn-cu13" in INSTALLED and INSTALLED.get("torch", "").startswith("2.14.")),
    reason="needs the CUDA wheel of PyTorch 2.14",
)
#: Makes every process of the run count one temporary too few for a long sort.
PLANTED_FAULT = """
from gpufake.rules.aten import sort_buffers
true_sort = sort_buffers.sort
sort_buffers.sort = lambda *given: true_sort(*given)[:-1]
"""


def validate(tmp_path, *words):
    status = main(["validate", "--report", str(tmp_path / "report.json"), "--against", *words])
    return status, json.loads((tmp_path / "report.json").read_text())


def script(tmp_path, text):
    (path := tmp_path / "program.py").write_text(f"import torch\n{text}\n")
    return str(path)


@pytest.fixture
def planted_fault(tmp_path, monkeypatch):
    (folder := tmp_path / "planted").mkdir()
    (folder / "sitecustomize.py").write_text(PLANTED_FAULT)
    monkeypatch.syspath_prepend(folder)


@pytest.mark.parametrize(
    ("aspect", "truth", "ours", "differs"),
    [
        ("peak bytes", 10 * MIB, 11 * MIB, False),
        ("peak bytes", 10 * MIB, 11 * MIB + 1, True),
        ("peak bytes of backward", 1000 * MIB, 981 * MIB, False),
        ("peak bytes of backward", 1000 * MIB, 979 * MIB, True),
        ("bytes kept", 0, 2 * MIB, True),
        ("waits", 2, 1, True),
        ("warnings of waits", 0, 1, True),
        ("attention back end", "MATH", "EFFICIENT_ATTENTION", True),
    ],
)
def test_only_bytes_have_a_tolerance(aspect, truth, ours, differs):
    observed = {"result": [], aspect: truth, OURS: {"result": [], aspect: ours}}
    difference = judge("torch-host", Case("torch.exp", Call("torch.exp")), observed).difference
    assert (difference and difference.aspect) == (aspect if differs else None)


def test_sizes_that_were_equal_grow_alike():
    first, second = (Array(n, "float32", (Axis(3 + n), Axis(4 + n)), (0, 1)) for n in (0, 1))
    case = Case("torch.mm", Call("torch.mm", first, second, (4, 1), dim=4))
    call = Growth({4: 1.0}, integers=1, multiple=1).apply(case, 20_000).call
    assert (call.args[0].shape, call.args[1].shape) == ((3, 4000), (4000, 5))
    assert (call.args[2], call.keyword("dim")) == ((4000, 1), 4)


def test_there_is_a_corpus_for_each_capability():
    keys = (json.loads(gzip.open(path).readline())["profile"] for path in CORPORA)  # noqa: SIM115
    capabilities = sorted(builtin_profiles()[key].compute_capability for key in keys)
    assert capabilities == [(7, 5), (8, 0), (8, 9), (9, 0), (10, 0), (12, 0)]


@needs_cuda_wheel
@pytest.mark.parametrize("corpus", CORPORA, ids=lambda path: path.name.split(".")[0])
def test_a_corpus_differs_only_where_the_docs_say(corpus, tmp_path):
    _, result = validate(tmp_path, str(corpus))
    page = (ROOT / "docs/reference/validating-pytorch.md").read_text()
    listed = set(
        re.findall(r"`([^`]+)`", page.partition("### What still differs")[2].split("\n#")[0])
    )
    names = {name.partition(".")[2].removeprefix("torch.") for name in result["unmatched"]}
    assert {name.removeprefix("nn.functional.") for name in names} <= listed
    short = sum(sum(causes.values()) for causes in result["unmatched"].values())
    assert result["cases"] > 2000
    assert short < 0.03 * result["cases"]


@needs_cuda_wheel
def test_a_planted_wrong_temporary_is_caught_live_and_in_the_recording(tmp_path, planted_fault):
    corpus = str(tmp_path / "corpus.gz")
    words = ["--gpu", "t4", "--ops", "workloads.torch.sort", "--jobs", "1", "--record", corpus]
    for against in (["torch-host", *words], [corpus]):
        status, result = validate(tmp_path, *against)
        assert (status, result["profile"], result["gpu"]) == (1, "t4", None)
        assert {each["aspect"] for each in result["mismatches"]} == {"peak bytes"}
        assert all(each["actual"] < each["expected"] for each in result["mismatches"])


@needs_cuda_wheel
def test_a_planted_wrong_temporary_is_caught_in_a_program(tmp_path, planted_fault):
    path = script(tmp_path, "x = torch.rand(1 << 22, device='cuda')\nx.sort()")
    status, result = validate(tmp_path, "torch-host", path)
    (mismatch,) = result["mismatches"]
    assert (status, mismatch["aspect"], mismatch["source"]) == (1, "peak bytes", "x.sort()")


@needs_cuda_wheel
def test_the_real_run_reads_what_gpufake_told_the_program(tmp_path, capfd):
    path = script(
        tmp_path,
        "x = torch.arange(6, device='cuda') * 2\n"
        "print(x.sum().item(), x[x > 4].tolist(), torch.equal(x, x + 0), len(x.bincount()))\n"
        "torch.empty(1 << 24, device='cuda')\n"
        "x + 1\n"
        "print(torch.cuda.max_memory_allocated() >> 20)\n"
        "torch.nn.LSTM(4, 4).cuda()",
    )
    status, result = validate(tmp_path, "torch-host", path)
    assert capfd.readouterr().out.splitlines() == ["30 [6, 8, 10] True 11", "64"]
    assert status == 0
    assert result["ended"]["reason"] == "the null runtime lacks cuDNN's recurrent networks"


@needs_cuda_wheel
@pytest.mark.parametrize(("model", "gpu"), [("llama_float32", "t4"), ("mixtral", "h100")])
def test_a_whole_model_matches_to_the_mib(model, gpu, tmp_path):
    pytest.importorskip("transformers")
    program = shutil.copy(Path(__file__).with_name("whole_models.py"), tmp_path)
    status, result = validate(tmp_path, "torch-host", "--gpu", gpu, program, model)
    assert (status, result["ended"]["reason"]) == (
        0,
        "the program exits with status 0 in both runs",
    )
    assert result["cases"] > 500
    assert abs(result["peak_allocated"]["real"] - result["peak_allocated"]["fake"]) < MIB


@pytest.mark.skipif("nvidia-cudnn-cu13" in INSTALLED, reason="needs a PyTorch without CUDA")
def test_without_the_cuda_wheel_it_says_so_in_one_line(capsys):
    assert main(["validate", "--against", "torch-host", "--jobs", "1"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "CUDA 13" in line


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["torch-host", "--gpu", "h1000"], "h1000"),
        (["torch-cpu", "--gpu", "t4"], "only to --against torch-host"),
    ],
)
def test_a_bad_choice_of_gpu_is_one_line(words, cause, capsys):
    assert main(["validate", "--against", *words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("profile", "call", "observed", "cause"),
    [
        ("gpu.json", ["torch.exp", [], {}], {}, "no built-in GPU"),
        ("t4", ["torch.load", ["x"], {}], {}, "not allowed"),
        ("t4", ["torch.exp", [], {}], {"peak bytes": "many"}, "not an operation"),
    ],
)
def test_a_bad_corpus_is_refused(tmp_path, profile, call, observed, cause):
    header = json.loads(gzip.decompress(CORPORA[0].read_bytes()).splitlines()[0])
    lines = [
        header | {"profile": profile, "cases": 1},
        ["opinfo.exp", {"call": call}, {"result": [], **observed}],
    ]
    (path := tmp_path / "corpus").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with pytest.raises(CorpusError, match=cause):
        load_corpus(path)


@needs_cuda_wheel
def test_neither_run_changes_the_users_files(tmp_path):
    (saved := tmp_path / "best.pt").write_bytes(b"trained")
    name = repr(str(saved))
    source = (
        f"torch.save(torch.rand(9, device='cuda'), {name})\nassert len(torch.load({name})) == 9"
    )
    status, result = validate(tmp_path, "torch-host", script(tmp_path, source))
    assert (status, saved.read_bytes()) == (0, b"trained")
    assert "exits with status 0" in result["ended"]["reason"]
