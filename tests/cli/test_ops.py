import gpufake.cupy as cp
from gpufake.cli import main


def rows(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines()}


def test_coverage_agrees_with_the_missing_names(capsys):
    assert main(["ops", "cupy"]) == 0
    table = capsys.readouterr().err
    assert main(["ops", "--coverage"]) == 0
    assert capsys.readouterr().out == table
    assert main(["ops", "--missing"]) == 0
    missing = capsys.readouterr().out.split()
    present, total, _ = rows(table)["cupy"]
    assert total == "485"
    assert sum(name.count(".") == 1 and name.startswith("cupy.") for name in missing) == (
        485 - int(present)
    )
    assert "cupyx.scipy.sparse.csgraph.connected_components" in missing
    assert "cupy.add" not in missing


def test_a_lost_name_counts_as_missing(capsys, monkeypatch):
    monkeypatch.delattr(cp, "zeros")
    assert main(["ops", "--missing"]) == 0
    assert "cupy.zeros" in capsys.readouterr().out.split()
