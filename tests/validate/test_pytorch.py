"""The oracles torch-cpu and torch-cuda. Only their workers import torch."""

import gzip
import importlib.metadata
import importlib.util
import json
from pathlib import Path

import pytest
from packaging.version import Version

from gpufake.cli import main
from gpufake.validate.cases import Call, Case
from gpufake.validate.corpus import CorpusError, load_corpus
from gpufake.validate.oracles.base import Provenance
from gpufake.validate.pytorch import backends
from gpufake.validate.pytorch.catalogue import Sample
from gpufake.validate.pytorch.choosing import _in_rounds
from gpufake.validate.pytorch.cpu_differences import CPU_DIFFERENCES
from gpufake.validate.pytorch.judging import judge
from gpufake.validate.pytorch.oracle import _BACKENDS, OURS
from gpufake.validate.pytorch.running import TorchValidation

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
#: Their strides or errors differ from 2.11's. The corpora of torch-host check the new ones.
CHANGED_IN_2_14 = {"combinations", "group_norm", "_grouped_mm", "logaddexp2", "neg", "polar", "sub"}
SAMPLE = Sample("opinfo", "take", "float32", 0, 0).case()
TENSOR = {"shape": [2, 3], "dtype": "float32", "aliasing": "new memory", "strides": [3, 1]}


def tensor(**changes):
    return {"result": TENSOR | changes, "bytes kept": 24}


@pytest.mark.parametrize(
    ("truth", "ours", "against_cpu", "against_cuda"),
    [
        (tensor(), tensor(), None, None),
        (tensor(), tensor(shape=[3, 2]), "shape", "shape"),
        (tensor(), tensor(dtype="float16"), "dtype", "dtype"),
        (tensor(), tensor(aliasing="input 0 itself"), "aliasing", "aliasing"),
        (tensor(), tensor(strides=[1, 2]), None, "strides"),
        (tensor(), tensor() | {"bytes kept": 48}, None, "bytes kept"),
        ({"raises": "IndexError"}, {"raises": "RuntimeError"}, None, "exception"),
        ({"raises": "IndexError"}, tensor(), "exception", "exception"),
        ({"raises": "IndexError"}, tensor() | {"asserts": True}, None, "exception"),
        (tensor(), {"crashed": True, "skipped": "the oracle crashed (SIGSEGV)"}, "crash", "crash"),
    ],
)
def test_what_each_oracle_compares(truth, ours, against_cpu, against_cuda):
    for oracle, aspect in [("torch-cpu", against_cpu), ("torch-cuda", against_cuda)]:
        difference = judge(oracle, SAMPLE, truth | {OURS: ours}).difference
        assert (difference and difference.aspect) == aspect


def test_the_cpu_s_strides_count_where_cuda_shares_them():
    case = Case("torch.exp", Call("torch.exp"))
    verdict = judge("torch-cpu", case, tensor() | {OURS: tensor(strides=[1, 2])})
    assert verdict.difference.aspect == "strides"


def test_a_derivative_that_came_later_excuses_only_a_backward_pass():
    forward, truth = Call("torch.nextafter"), {"raises": "NotImplementedError", OURS: tensor()}
    backward = Case("torch.nextafter", Call("backward", forward))
    assert "no derivative" in judge("torch-cuda", backward, truth).skipped
    assert judge("torch-cuda", Case("torch.nextafter", forward), truth).difference


def test_a_skipped_sample_counts_as_not_matching():
    validation = TorchValidation(Provenance("torch-cpu", "PyTorch"), 0)
    sides = [tensor(), {"skipped": "unsupported"}, tensor(shape=[]), tensor() | {"inputs": 1}]
    validation.judge_all((SAMPLE, tensor() | {OURS: ours}) for ours in sides)
    assert validation.remarks() == ["opinfo: 1 of 4 samples match (25.00%). The rest: take (3)"]


@needs_torch
def test_a_recorded_run_replays_and_a_changed_one_fails(tmp_path, capsys):
    corpus, report = tmp_path / "corpus.gz", tmp_path / "report.json"
    words = ["--ops", "joining", "--cases", "40", "--jobs", "1", "--record", str(corpus)]
    assert main(["validate", "--against", "torch-cpu", *words]) == 0
    lines = list(map(json.loads, gzip.decompress(corpus.read_bytes()).splitlines()))
    changed = next(line for line in lines[1:] if "shape" in line[2].get("result", ()))
    changed[2]["result"]["shape"].append(9)
    corpus.write_text("".join(json.dumps(line) + "\n" for line in lines))

    assert main(["validate", "--against", str(corpus), "--report", str(report)]) == 1
    assert "no GPU was involved" in capsys.readouterr().err
    result = json.loads(report.read_text())
    assert (result["oracle"], result["gpu"], result["cases"]) == ("torch-cpu", None, 40)
    assert result["unmatched"] == {changed[0]: {"shape": 1}}


@needs_torch
@pytest.mark.parametrize(("name", "gpu"), [("torch-cuda", "H100"), ("torch-cuda-h200", "H200")])
def test_what_a_gpu_did_under_pytorch_2_11_replays(name, gpu, tmp_path):
    corpus, report = Path(__file__).parents[1] / f"corpora/{name}.jsonl.gz", tmp_path / "report"
    status = main(["validate", "--against", str(corpus), "--report", str(report)])
    result = json.loads(report.read_text())
    is_2_14 = Version(importlib.metadata.version("torch")).release >= (2, 14)
    mismatched = {each["operation"].rpartition(".")[2] for each in result["mismatches"]}
    assert mismatched <= (CHANGED_IN_2_14 if is_2_14 else set())
    assert status == bool(result["mismatches"])
    assert gpu in result["gpu"]
    # Samples that changed between versions are skipped, which must not hollow the check out.
    # The count varies by 12, since meshgrid's samples come in the order of a set of strings.
    assert result["skipped"] < result["cases"] * (0.025 if is_2_14 else 0.012)


def test_a_run_that_may_be_cut_short_takes_a_few_cases_of_each_operator_first():
    cases = [Sample("opinfo", name, "float32", 0, i).case() for i in range(6) for name in "ab"]
    assert "".join(case.operation[-1] for case in _in_rounds(cases)) == "aaaabbbbaabb"


@needs_torch
def test_torch_cuda_pairs_up_two_sets_of_workers(monkeypatch, tmp_path):
    monkeypatch.setitem(_BACKENDS, "torch-cuda", (backends.ShimBackend,) * 2)
    words = ["--ops", "joining", "--jobs", "1", "--record", str(tmp_path / "corpus")]
    assert main(["validate", "--against", "torch-cuda", *words]) == 0
    assert any(truth.get("bytes kept") for _, truth in load_corpus(tmp_path / "corpus").records)


@needs_torch
def test_torch_cuda_without_a_gpu_says_so_in_one_line(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["validate", "--against", "torch-cuda", "--jobs", "1"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "found no GPU" in line


@pytest.mark.parametrize(
    ("operation", "call", "cause"),
    [
        ("torch.exp", ["torch.load", ["x"], {}], "not allowed"),
        ("torch.exp", ["cupy.exp", [], {}], "not allowed"),
        ("torch.load", ["torch.exp", [], {}], "not an operation"),
        ("opinfo.exp", ["torch.exp", [], {}], "does not name a sample"),
        ("opinfo.exp", ["sample", ["load", 0, 0], {}], "does not name a sample"),
    ],
)
def test_a_corpus_may_call_only_what_generators_call(tmp_path, operation, call, cause):
    header = {"format": "gpufake-corpus", "version": 1, "seed": 0, "cases": 1}
    header |= vars(Provenance("torch-cpu", "PyTorch"))
    lines = [header, [operation, {"call": call}, {"raises": "TypeError"}]]
    (path := tmp_path / "corpus").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with pytest.raises(CorpusError, match=cause):
        load_corpus(path)


def test_the_docs_list_every_known_difference():
    page = (Path(__file__).parents[2] / "docs/reference/validating-pytorch.md").read_text()
    assert [each.reason for each in CPU_DIFFERENCES if each.reason not in page] == []
