import copy
import json
import re
from pathlib import Path

import pytest
from support.graphs import EXPRESSIONS, evaluating, fork_and_join, graph_of

import gpufake
import gpufake.cupy as cp
from gpufake.tracing.graph import Graph, Runner, backend_for


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine():
        yield


@pytest.fixture
def graph():
    return graph_of(fork_and_join, cp.empty((4, 3), "float32"), batch="n")


def test_the_text_shows_sizes_streams_lines_and_lifetimes():
    def scale(xp, x):
        with xp.cuda.Stream():
            return x[1:] * x.shape[0]

    first = scale.__code__.co_firstlineno
    assert str(graph_of(scale, cp.empty(4), batch="n")).splitlines() == [
        "graph of scale, traced at n=4",
        "  %a0: float64[n] = input0",
        f"  %s0: blocking stream = cupy.cuda.Stream()  # test_files.py:{first + 1}",
        f"  cupy.cuda.Stream.__enter__(%s0)  # test_files.py:{first + 1}",
        "  %a1: float64[n - 1] = ndarray.__getitem__(%a0, slice(1, None, None))"
        f"  # test_files.py:{first + 2}",
        f"  %a2: float64[n - 1] = ndarray.__mul__(%a1, n)  # stream s0, test_files.py:{first + 2}",
        "  del %a1",
        f"  cupy.cuda.Stream.__exit__(%s0, None, None, None)  # test_files.py:{first + 1}",
        "  del %s0",
        "  return %a2",
    ]


def test_dot_has_a_cluster_for_each_stream_and_joins_records_to_waits(graph):
    graph.name = 'a "quoted\\'
    dot = graph.to_dot()
    assert dot.startswith(r'digraph "a \"quoted\\" {') and dot.count("subgraph") == 2
    pairs = re.findall(r"n(\d+) -> n(\d+) \[style=dashed\]", dot)
    assert [[graph.nodes[int(at)].kind for at in pair] for pair in pairs] == [
        ["record", "wait"]
    ] * 2


def test_the_users_text_stays_text(graph):
    graph.name = '"]; x [label=<b> &lt; \\N \x1b[2J\n'
    assert graph.to_dot().splitlines()[0] == (
        r'digraph "\"]; x [label=<b> &amp;lt; \\N \\x1b[2J\\n" {'
    )
    assert str(graph).splitlines()[0].endswith(r"\x1b[2J\n, traced at n=4")


def test_a_file_of_version_1_still_opens():
    text = (Path(__file__).parent / "version-1.json").read_bytes()
    loaded = Graph.from_json(text)
    assert (loaded.name, loaded.symbols) == ("fork_and_join", {"n": 4})
    assert [node.stream for node in loaded.nodes if node.kind == "wait"] == ["s0", "current"]
    assert "%a1: float32[n, 3] = ndarray.__mul__(%a0, 2)" in str(loaded)
    assert str(Graph.from_json(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))) == str(loaded)


def test_names_and_formulas_in_a_file_are_never_evaluated(graph, tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    document = json.loads(graph.to_json())
    document["inputs"][0]["shape"] = [code]
    document["nodes"][0] |= {"target": code, "args": [{"formula": code}, {"text": code}]}
    loaded = Graph.from_json(json.dumps(document))
    assert all("open(" in text for text in (str(loaded), loaded.to_dot(), loaded.to_json()))
    assert not list(tmp_path.iterdir())


def test_a_file_past_the_size_limit_is_refused(graph):
    with pytest.raises(ValueError, match="64"):
        Graph.from_json(graph.to_json().encode() + b" " * (64 << 20))


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_a_graph_reads_back_as_it_was_written(source):
    graph = graph_of(evaluating(source), cp.empty((4, 3), "float32"))
    loaded = Graph.from_json(("\ufeff" + graph.to_json()).encode())
    assert (str(loaded), loaded.to_dot()) == (str(graph), graph.to_dot())
    assert loaded.to_json() == graph.to_json()


def test_the_order_of_keys_does_not_matter(graph):
    loaded = Graph.from_json(json.dumps(json.loads(graph.to_json()), sort_keys=True))
    assert str(loaded) == str(graph)
    assert loaded.outputs[0] in [value for node in loaded.nodes for value in node.outputs]


def test_a_graph_from_a_file_runs_nothing(graph):
    loaded = Graph.from_json(graph.to_json())
    with pytest.raises(ValueError, match="read from a file"):
        loaded.check()
    with pytest.raises(ValueError, match="read from a file"):
        Runner(loaded, backend_for([]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ("gpufake-graph", "gpufake-report", 'format: expected "gpufake-graph"'),
        ('{"value": "a0"}', '{"value": "b"}', 'uses "b", which nothing before it makes'),
        ('"paths": [], ', "", r'nodes\[\d+\]: "paths" is missing'),
        ('"name": "a1"', '"name": "a0"', "as an earlier value is"),
        ('"kind": "wait"', '"kind": "jump"', r'nodes\[\d+\].kind: unknown value "jump"'),
        ('{"value": "a0"}', "[" * 1000 + "]" * 1000, "nested too deeply"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(graph, old, new, message):
    with pytest.raises(ValueError, match=message):
        Graph.from_json(graph.to_json().replace(old, new))


def test_every_field_is_checked(graph):
    document = json.loads(graph.to_json())
    for pick in (lambda d: d, lambda d: d["inputs"][0], lambda d: d["nodes"][1]):
        for key in pick(document):
            damaged = copy.deepcopy(document)
            pick(damaged)[key] = 1.5
            with pytest.raises(ValueError, match=key):
                Graph.from_json(json.dumps(damaged))
