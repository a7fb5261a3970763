"""Writing and loading the JSON form."""

import dataclasses
import json
import math
import random
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

import gpufake
from gpufake import cupy
from gpufake.description import files
from gpufake.description.model import Description
from gpufake.description.records import MAX_DEPTH, Node, StorageRecord
from gpufake.json_files import read

ARRAY = {
    "type": "array",
    "library": "numpy",
    "dtype": "float32",
    "shape": [2, 3],
    "strides": [12, 4],
    "storage": 0,
}
VERSION_1 = (Path(__file__).parent / "version_1.json").read_text()


def document(*nodes, storage=None, **top):
    return json.dumps(
        {
            "format": "gpufake-description",
            "version": 1,
            "root": len(nodes) - 1,
            "storages": [{"id": 0, "nbytes": 24, **(storage or {})}],
            "nodes": [{"id": index, **node} for index, node in enumerate(nodes)],
        }
        | top
    )


def holding(*items, kind="list"):
    return {"type": "sequence", "kind": kind, "items": items}


def rewritten(value, change_key):
    if isinstance(value, dict):
        return {change_key(k): rewritten(v, change_key) for k, v in reversed(value.items())}
    return [rewritten(each, change_key) for each in value] if isinstance(value, list) else value


def test_version_1_is_written_as_it_was_read():
    assert json.loads(Description.from_json(VERSION_1).to_json()) == json.loads(VERSION_1)


def test_version_1_rebuilds():
    pytest.importorskip("torch")
    pytest.importorskip("scipy")
    description = Description.from_json(VERSION_1)
    with gpufake.Machine():
        fakes = gpufake.fakeify(description)
        gpufake.assert_metadata_equal(fakes, description)
        assert fakes["views"][1] is fakes["grid"]
        assert (fakes["graph"].nnz, fakes["layer"].weight.grad.shape) == (2, (2, 3))


def test_the_documented_example_is_what_is_written():
    page = (Path(__file__).parents[2] / "docs/reference/formats.md").read_text()
    with gpufake.Machine():
        a = cupy.zeros((4, 6), "float32")
        assert f"```json\n{gpufake.describe({'a': a, 'b': a[1:]}).to_json()}```" in page


def unusual(hint):
    """A value of a type that is no field's default."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        hints = typing.get_type_hints(hint)
        return hint(
            **{field.name: unusual(hints[field.name]) for field in dataclasses.fields(hint)}
        )
    if origin is tuple:
        return tuple(unusual(each) for each in arguments if each is not ...)
    if origin is typing.Literal:
        return arguments[-1]
    if origin is not None:
        return unusual(next(each for each in arguments if each is not type(None)))
    return {bool: True, str: 'é"\ud800'}.get(hint, 7)


@pytest.mark.parametrize("record", [StorageRecord, *typing.get_args(Node)])
def test_every_field_of_every_record_round_trips(record):
    value = unusual(record)
    assert read(json.loads(json.dumps(files._encode(value))), record) == value


@pytest.mark.parametrize(
    "value", [None, False, 0, 0.0, -0.0, "", "nan", 10**30, -math.inf, math.nan]
)
def test_values_keep_their_types_in_strict_json(value):
    text = Description.from_json(document({"type": "value", "value": value})).to_json()
    json.loads(text, parse_constant=pytest.fail)
    assert repr(Description.from_json(text)._nodes[0].value) == repr(value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_and_line_ends(encoding):
    data = VERSION_1.replace("\n", "\r\n").encode(encoding)
    assert Description.from_json(data) == Description.from_json("\ufeff" + VERSION_1)


def test_order_and_case_do_not_matter():
    changed = json.loads(VERSION_1)
    random.Random(0).shuffle(changed["nodes"])
    changed["storages"].reverse()
    text = json.dumps(rewritten(changed, str.upper))
    for word in ("float32", "cuda:0", "array", "numpy"):
        text = text.replace(f'"{word}"', f'"{word.upper()}"')
    assert Description.from_json(text) == Description.from_json(VERSION_1)


def test_ids_are_only_labels():
    relabelled = document(holding(50) | {"id": 9}, ARRAY | {"id": 50}, root=9)
    assert Description.from_json(relabelled) == Description.from_json(document(ARRAY, holding(0)))


def test_views_are_accepted_exactly_when_numpy_accepts_them():
    rng, verdicts = random.Random(0), []
    for _ in range(500):
        shape = [rng.randint(1, 3) for _ in range(rng.randint(0, 3))]
        strides, offset = [rng.randint(-9, 9) for _ in shape], rng.randint(0, 24)
        text = document(ARRAY | {"shape": shape, "strides": strides, "offset": offset})
        try:
            np.ndarray(shape, "f4", bytes(24), offset, strides)
        except (ValueError, TypeError):
            verdicts.append(False)
            with pytest.raises(ValueError, match=r"nodes\[0\]: the view is outside its storage"):
                Description.from_json(text)
        else:
            verdicts.append(True)
            Description.from_json(text)
    assert 100 < sum(verdicts) < 400


def chain(length):
    return [holding(), *(holding(index) for index in range(length))]


SHARED_TUPLES = [holding(kind="tuple"), *(holding(i, i, kind="tuple") for i in range(60))]
REFUSALS = {
    "the file is empty": "",
    "expected `object`, got `array`": "[]",
    'format: expected "gpufake-description"': '{"format": "gpufake-report"}',
    "version 2 is newer than 1; upgrade": document(ARRAY, version=2, new=1),
    'unknown key "node"; did you mean "nodes"?': document(ARRAY, node=[]),
    "root: no node has the id 4": document(ARRAY, root=4),
    "nodes[1].items[1]: no node has the id 7": document(ARRAY, holding(0, 7)),
    "nodes[0].storage: no storage has the id -1": document(ARRAY | {"storage": -1}),
    "nodes[1].id: nodes[0] already has the id 0": document(ARRAY, ARRAY | {"id": 0}, root=0),
    "nodes[0]: these ids form a cycle: 0 -> 1 -> 0": document(holding(1), holding(0)),
    "nodes[0]: these ids form a cycle: 0 -> 0": document(ARRAY | {"base": 0}),
    "nodes[1].base: this must be the id of an array": document(holding(), ARRAY | {"base": 0}),
    'nodes[0].dtype: unknown dtype "float33"': document(ARRAY | {"dtype": "float33"}),
    'nodes[0].dtype: unknown dtype "|O8"': document(ARRAY | {"dtype": "|O8"}),
    "only PyTorch has the dtype complex32": document(ARRAY | {"dtype": "complex32"}),
    'nodes[0].type: unknown value "aray"': document(ARRAY | {"type": "aray"}),
    "nodes[0]: object missing required field `library`": document({"type": "array"}),
    "nodes[0].shape[1]: expected `int`, got `bool`": document(ARRAY | {"shape": [2, True]}),
    "nodes[0].shape[1]: expected `int` >= 0": document(ARRAY | {"shape": [2, -3]}),
    "nodes[0].shape: expected `array` of length <= 64": document(ARRAY | {"shape": [1] * 65}),
    "there are 1 strides for 2 axes": document(ARRAY | {"strides": [4]}),
    "does not fit in 64 bits": document(ARRAY | {"shape": [2**40] * 2, "strides": [0, 0]}),
    "nodes[0].strides: PyTorch needs": document(ARRAY | {"library": "torch", "strides": [1, 1]}),
    "a cupy array cannot be on cpu": document(ARRAY | {"library": "cupy"}),
    "axes[0]: an array of 2 axes has no axis 2": document(ARRAY | {"axes": [{"index": 2}]}),
    'storages[0].device: unknown device "gpu"': document(ARRAY, storage={"device": "gpu"}),
    "storages[0].nbytes: expected `int` >= 0": document(ARRAY, storage={"nbytes": -1}),
    "1 keys and 0 values": document({"type": "mapping", "keys": ["a"]}),
    "1 occurs twice": document(ARRAY, {"type": "mapping", "keys": [1, 1], "values": [0, 0]}),
    "nodes[1].items[0]: keys and set members": document(holding(), holding(0, kind="set")),
    "nodes[61].items[0]: keys and set members": document(*SHARED_TUPLES, holding(60, kind="set")),
    "nodes[101]: nested too deeply: the limit is 100": document(*chain(MAX_DEPTH + 1)),
    "nodes[0]: nested too deeply": document(*(holding(i + 1) for i in range(5000)), holding()),
    "nested too deeply at line 1": "[" * 100_000,
}  # fmt: skip


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_place(message):
    with pytest.raises(ValueError) as caught:
        Description.from_json(REFUSALS[message])
    assert message in str(caught.value)


def test_the_deepest_nesting_loads():
    assert len(Description.from_json(document(*chain(MAX_DEPTH)))._nodes) == MAX_DEPTH + 1


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ENTRIES"])
def test_what_is_too_large_to_load_is_not_written(limit, monkeypatch):
    description = Description.from_json(VERSION_1)
    monkeypatch.setattr(files, limit, 3)
    with pytest.raises(ValueError, match="the limit is 3"):
        Description.from_json(VERSION_1)
    with pytest.raises(ValueError, match="the limit is 3"):
        description.to_json()


def test_depth_that_comes_from_sharing_is_not_written():
    links = [[]]
    for _ in range(MAX_DEPTH):
        links.append([links[-1]])
    with pytest.raises(ValueError, match="nested too deeply"):
        gpufake.describe(links).to_json()


def test_loading_imports_nothing_that_the_file_names(tmp_path, monkeypatch):
    (tmp_path / "named_in_a_file.py").write_text("class Thing: ...")
    monkeypatch.syspath_prepend(tmp_path)
    name = "named_in_a_file.Thing"
    Description.from_json(document({"type": "object", "kind": "dataclass", "type_name": name}))
    with pytest.raises(ValueError, match="unknown dtype"):
        Description.from_json(document(ARRAY | {"dtype": name}))
    assert "named_in_a_file" not in sys.modules


def places_in(value):
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(member, dict | list):
            yield from places_in(member)


def test_any_edit_loads_or_raises_value_error():
    rng, refused = random.Random(0), 0
    junk = [None, True, -1, 0, 3, 2**70, 1.5, "", "x", "{", [], [[]], [0, 0], {}, {"float": 1}]
    for _ in range(600):
        edited = json.loads(VERSION_1)
        parent, key = rng.choice(list(places_in(edited)))
        parent[key] = rng.choice(junk)
        try:
            description = Description.from_json(json.dumps(edited))
        except ValueError:
            refused += 1
        else:
            assert Description.from_json(description.to_json()) == description
    assert 300 < refused < 600
