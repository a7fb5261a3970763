import gzip
import json
import pickle
from pathlib import Path

import pytest

from gpufake.cli import main
from gpufake.validate.cases import Call, Case, Host
from gpufake.validate.corpus import CorpusWriter, load_corpus
from gpufake.validate.oracles.base import Provenance

CORPORA = sorted((Path(__file__).parents[1] / "corpora").glob("*.jsonl.gz"))
HEADER = {
    "format": "gpufake-corpus",
    "version": 1,
    "oracle": "cupy-host",
    "library": "CuPy",
    "gpu": None,
    "driver": None,
    "seed": 0,
    "cases": 1,
}
ARRAY = {"array": [0, "float32", [3], [0], None, 0]}
RECORD = ["cupy.exp", {"call": ["cupy.exp", [ARRAY], {}]}, {"result": {"shape": [3]}}]


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values).encode()


def calling(target, *args):
    return lines(HEADER, ["cupy.exp", {"call": [target, list(args), {}]}, RECORD[2]])


def validate(capsys, *arguments):
    status = main(["validate", *map(str, arguments)])
    captured = capsys.readouterr()
    assert captured.out == ""
    return status, captured.err


@pytest.mark.parametrize("oracle", ["cupy-host", "numpy"])
def test_a_run_agrees_and_its_recording_replays(oracle, capsys, tmp_path):
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    corpus, report = tmp_path / "corpus.jsonl.gz", tmp_path / "report.json"
    options = ["--seed", 11, "--cases", 6000, "--record", corpus, "--report", report]
    status, text = validate(capsys, "--against", oracle, *options)
    live = json.loads(report.read_text())
    assert (status, live["mismatches"], live["gpu"]) == (0, [], None), text
    assert live["cases"] + live["skipped"] == 6000
    assert live["cases"] > (5900 if oracle == "cupy-host" else 3000)
    assert "no GPU was involved" in text

    status, text = validate(capsys, "--against", corpus, "--ops", "view,SUM", "--report", report)
    replayed = json.loads(report.read_text())
    assert (status, replayed["oracle"], replayed["seed"]) == (0, oracle, 11)
    assert replayed["families"]["view"]["cases"] == live["families"]["view"]["cases"]
    assert sorted(replayed["families"]) == ["reduction", "view"]
    assert "a corpus recorded from" in text


def test_the_committed_corpora_replay_and_say_what_made_them(capsys):
    assert CORPORA
    for path in CORPORA:
        provenance = load_corpus(path).provenance
        assert path.name.startswith(provenance.oracle)
        if provenance.oracle not in ("torch-cuda", "torch-host"):  # test_pytorch*.py has those.
            status, text = validate(capsys, "--against", path)
            assert status == 0, text


def test_a_case_past_the_limits_is_not_recorded(tmp_path):
    writer = CorpusWriter(Provenance("cupy-host", "CuPy"), 0)
    for size in (3, 1 << 23):
        writer.add(
            Case("cupy.exp", Call("cupy.exp", Host("int8", (size,)))), {"raises": "TypeError"}
        )
    writer.save(str(tmp_path / "corpus"))
    assert len(load_corpus(tmp_path / "corpus").records) == 1


def test_a_mismatch_gives_status_1_and_a_reproducer(capsys, tmp_path):
    corpus, report = tmp_path / "corpus", tmp_path / "report.json"
    corpus.write_bytes(lines(HEADER, [*RECORD[:2], {"result": {"shape": [4]}}]))
    status, text = validate(capsys, "--against", corpus, "--report", report)
    assert status == 1
    assert "shape of result: cupy-host gives [4], gpufake gives [3]" in text
    (mismatch,) = json.loads(report.read_text())["mismatches"]
    assert mismatch["reproducer"].endswith("x0 = cp.zeros((3,), 'float32')\nresult = cp.exp(x0)")


@pytest.mark.parametrize(
    "content",
    [
        lines(HEADER, RECORD),
        gzip.compress(lines(HEADER, RECORD)),
        b"\xef\xbb\xbf" + lines(HEADER, RECORD).replace(b"\n", b"\r\n") + b"\r\n",
    ],
)
def test_a_corpus_may_be_unpacked_and_edited(content, capsys, tmp_path):
    (tmp_path / "corpus").write_bytes(content)
    assert validate(capsys, "--against", tmp_path / "corpus")[0] == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a gpufake corpus"),
        (pickle.dumps(HEADER), "not a gpufake corpus"),
        (gzip.compress(b'{"format": "other"}\n'), "not a gpufake corpus"),
        (lines(HEADER | {"version": 4}), "version 4 is newer than 3"),
        (lines(HEADER | {"gpu": "H100"}, RECORD), "names a GPU, but its oracle"),
        (gzip.compress(lines(HEADER) + b"\n" * 20_000), "over 10,000 blank lines"),
        (gzip.compress(lines(HEADER, RECORD))[:-12], "truncated"),
        (lines(HEADER, RECORD)[:-9], "truncated"),
        (lines(HEADER | {"cases": 2}, RECORD), "truncated: it has 1 of 2"),
        (gzip.compress(lines(HEADER, RECORD))[:-8] + bytes(8), "damaged"),
        (lines(HEADER) + b"[" * 100_000 + b"\n", "line 2"),
        (lines(HEADER) + b"[" * 60 + b"]" * 60 + b"\n", "nested"),
        (gzip.compress(lines(HEADER) + b"1" * (2 << 20)), "over 1 MiB"),
        (lines(HEADER, ["os.system", *RECORD[1:]]), "not an operation"),
        (lines(HEADER, [*RECORD[:2], {"result": 3}]), "line 2"),
        (calling("cupy.load", "weights.npy"), "not allowed"),
        (calling(".tofile", ARRAY, "overwritten"), "not allowed"),
        (calling(".__setattr__", ARRAY, "_layout", None), "not allowed"),
        (calling("()", ARRAY), "not allowed"),
        (
            lines(HEADER, ["cupy.exp", {"call": ["cupy.RawModule", [], {"path": "k"}]}, RECORD[2]]),
            "names a file",
        ),
        (calling("operator.mul", "text", 1 << 30), "over 2 GiB"),
        (calling(":__class__", ARRAY), "not allowed"),
        (calling("cupy.exp", {"host": ["float32", [10**6, 10**6], "C"]}), "elements"),
        (calling("cupy.exp", {"array": [0, "object", [3], [0], None, 0]}), "not a valid array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_corpus_is_refused_with_the_cause(content, cause, capsys, tmp_path):
    (tmp_path / "corpus").write_bytes(content)
    status, text = validate(capsys, "--against", tmp_path / "corpus")
    assert (status, len(text.splitlines())) == (2, 1)
    assert cause in text


def test_a_case_that_never_ends_stops_the_replay(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("gpufake.validate.replaying.CASE_SECONDS", 0.5)
    (tmp_path / "corpus").write_bytes(calling("operator.pow", 3, 10**9))
    status, text = validate(capsys, "--against", tmp_path / "corpus")
    assert (status, len(text.splitlines())) == (2, 1)
    assert "hung for 0.5 s" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "--against"),
        ("--against gpu", "neither a file nor one of"),
        ("--against numpy --ops nothing", "matches no operation"),
        ("--against numpy --ops add,ndarray.T,typo", "'typo' matches no operation"),
        ("--against numpy --cases 0", "whole number"),
        ("--against numpy --record /no/such/folder/corpus", "cannot write"),
        ("--against numpy --record same --report same", "would overwrite"),
        (f"--against {__file__} --seed 1", "does not apply to a corpus"),
        ("--against numpy --ops cupy.ndarray --cases 5", "nothing was validated"),
    ],
)
def test_bad_usage(arguments, cause, capsys):
    status, text = validate(capsys, *arguments.split())
    assert status == 2
    assert cause in text.splitlines()[-1]
