import dataclasses
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpufake.machine.profiles import ProfileError, builtin_profiles, load_profile
from gpufake.machine.settings import Settings

HEADER = {"format": "gpufake-profile", "version": 1}
KEYS = [
    "p4",
    "p100",
    "v100",
    "v100-32",
    "v100-pcie-32",
    "t4",
    "l4",
    "a100-40",
    "a100-80",
    "a100-pcie-40",
    "a100-pcie-80",
    "a10g",
    "a40",
    "rtxa6000",
    "rtx3090",
    "l40s",
    "rtx4090",
    "h100",
    "h100-pcie",
    "h100-nvl",
    "gh200",
    "h200",
    "b200",
    "b300",
    "rtx5090",
    "rtxpro6000",
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "card.json"


def load(path, **members):
    path.write_text(json.dumps({**HEADER, "base": "h100", **members}))
    return load_profile(path)


def refusal(gpu):
    with pytest.raises(ProfileError) as caught:
        load_profile(gpu)
    message = str(caught.value)
    assert "\n" not in message
    return message


def test_builtin_keys():
    assert [profile.key for profile in builtin_profiles().values()] == KEYS


@pytest.mark.parametrize("key", KEYS)
def test_float32_peak_follows_from_cores_and_clock(key):
    profile = load_profile(key)
    cores = 64 if profile.compute_capability <= (8, 0) and key != "p4" else 128
    expected = 2 * cores * profile.multiprocessors * profile.clock_hz
    assert profile.flops["float32"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("key", KEYS)
def test_profiles_survive_pickling_and_files(key, path):
    profile = load_profile(key)
    path.write_text(json.dumps(profile.to_dict()))
    assert len({profile, pickle.loads(pickle.dumps(profile)), load_profile(path)}) == 1
    assert load_profile(profile) is profile


def test_profiles_are_read_only():
    profile = load_profile("h100")
    with pytest.raises(dataclasses.FrozenInstanceError):
        profile.memory_bytes = 1
    with pytest.raises(TypeError):
        profile.flops["float32"] = 1


@pytest.mark.parametrize(
    ("spelling", "key"),
    [
        ("H100", "h100"),
        ("A100_80", "a100-80"),
        ("a100-80gb", "a100-80"),
        ("A100 40 GB", "a100-40"),
        ("NVIDIA A100-PCIE-40GB", "a100-pcie-40"),
        ("A100 80GB PCIe", "a100-pcie-80"),
        ("v100", "v100"),
        ("RTX 4090", "rtx4090"),
        ("rtx-4090", "rtx4090"),
        ("Tesla T4", "t4"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("H100 80GB", "h100"),
        ("H100-SXM5-80GB", "h100"),
        ("h100 sxm", "h100"),
        ("H100 PCIe 80GB", "h100-pcie"),
        ("H100 80GB PCIe", "h100-pcie"),
        ("H100 94GB", "h100-nvl"),
        ("A100-SXM4-80GB", "a100-80"),
        ("A100 80GB SXM", "a100-80"),
        ("Tesla V100", "v100"),
        ("V100 PCIe", "v100-pcie-32"),
        ("V100 32GB", "v100-32"),
        ("V100 16G", "v100"),
        ("A10g", "a10g"),
        ("GeForce RTX 3090", "rtx3090"),
        ("5090", "rtx5090"),
        ("A6000", "rtxa6000"),
        ("RTX PRO 6000 Blackwell", "rtxpro6000"),
        ("GH200 96GB", "gh200"),
    ],
)
def test_spellings(spelling, key):
    assert load_profile(spelling).key == key


@pytest.mark.parametrize("key", KEYS)
def test_the_name_that_cuda_reports_finds_its_gpu(key):
    name = load_profile(key).name
    for spelling in (name, name.upper(), name.split(maxsplit=1)[1], f"nvidia {name}"):
        assert load_profile(spelling).key == key


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("A100", "a100-40 or a100-80 or a100-pcie-40 or a100-pcie-80"),
        ("A100 SXM", "a100-40 or a100-80"),
        ("A100 PCIe", "a100-pcie-40 or a100-pcie-80"),
        ("V100-SXM2", "v100 or v100-32"),
    ],
)
def test_an_ambiguous_name_lists_the_choices(name, choices):
    assert refusal(name).endswith(f"is ambiguous; choose {choices}")


@pytest.mark.parametrize(
    "name",
    ["A10", "L40", "H200 NVL", "H100 40GB", "RTX 3090 Ti", "RTX 6000", "V100 PCIe 16GB", "NVIDIA"],
)
def test_another_gpu_is_not_taken_for_a_built_in_one(name):
    assert "unknown GPU" in refusal(name)


def test_unusable_names():
    assert "ambiguous; choose a100-40 or a100-80" in refusal("A100")
    assert ", ".join(KEYS) in refusal("h1000")
    assert "unknown GPU" in refusal("")
    assert "not int" in refusal(3)


@pytest.mark.parametrize(
    ("gpu", "dtype", "matmul", "unit"),
    [
        ("h100", "float32", True, "float32"),
        ("h100", "tf32", True, "tf32"),
        ("h100", "float16", False, "float32"),
        ("h100", "bfloat16", True, "bfloat16_tensor"),
        ("h100", "float8_e4m3fn", True, "float8_tensor"),
        ("h100", "complex128", False, "float64"),
        ("h100", "float64", True, "float64_tensor"),
        ("h100", "int64", True, "float32"),
        ("a100-80", "float8_e5m2", True, "float16_tensor"),
        ("v100", "bfloat16", True, "float32"),
        ("v100", "tf32", True, "float32"),
        ("b200", "float4_e2m1fn_x2", True, "float4_tensor"),
        ("h100", "float4_e2m1fn_x2", True, "float8_tensor"),
        ("t4", "float64", True, "float64"),
        ("t4", "int8", True, "int8_tensor"),
    ],
)
def test_peak_flops_picks_the_unit(gpu, dtype, matmul, unit):
    profile = load_profile(gpu)
    assert profile.peak_flops(dtype, matmul=matmul) == profile.flops[unit]


def test_a_file_overrides_its_base(path):
    base = load_profile("h100")
    profile = load(
        path,
        memory_bytes="24 GiB",
        context_bytes="0.5GB",
        clock_hz="1755 MHz",
        memory_bandwidth="2 TB/s",
        compute_capability="8.9",
        flops={"TF32": "378 TFLOPS", "float8_tensor": None},
    )
    flops = {**base.flops, "tf32": 378e12}
    del flops["float8_tensor"]
    assert profile == dataclasses.replace(
        base,
        key="card",
        memory_bytes=24 << 30,
        context_bytes=500_000_000,
        clock_hz=1.755e9,
        memory_bandwidth=2e12,
        compute_capability=(8, 9),
        flops=flops,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encoding_line_ends_and_key_case_do_not_matter(path, encoding):
    clean = load(path, name="Zoë's card", memory_bytes="24 GiB")
    members = {key.upper(): value for key, value in json.loads(path.read_text()).items()}
    text = json.dumps(members, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    assert load_profile(str(path)) == clean


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"memroy_bytes": 1}, 'unknown key "memroy_bytes"; did you mean "memory_bytes"?'),
        ({"flops": {"float23": 1e12}}, 'flops: unknown key "float23"; did you mean "float32"?'),
        ({"BASE": "t4"}, 'duplicate key "base"'),
        ({"base": "a100"}, "ambiguous"),
        ({"format": "gpufake-report", "status": "ok"}, 'format: expected "gpufake-profile"'),
        ({"version": 4, "new_key": 1}, "version 4 is newer"),
        ({"multiprocessors": True}, "multiprocessors: expected `int`, got `bool`"),
        ({"multiprocessors": 1.5}, "multiprocessors: expected `int`, got `float`"),
        ({"multiprocessors": 0}, "multiprocessors: expected `int` >= 1"),
        ({"clock_hz": float("nan")}, "clock_hz: expected a rate"),
        ({"clock_hz": 10**400}, "clock_hz: expected a rate"),
        ({"l2_bytes": -1}, "l2_bytes: expected `int` >= 0"),
        ({"memory_bytes": "24 gallons"}, "memory_bytes: expected a size"),
        ({"memory_bytes": "1,5 GiB"}, "memory_bytes: expected a size"),
        ({"memory_bytes": 24}, "must exceed context_bytes"),
        ({"memory_bandwidth": 900}, "too low"),
        ({"peer_bandwidth": "400 Gb/s"}, "bits per second"),
        ({"peer_access": 1}, "peer_access: expected `bool`"),
        ({"compute_capability": 90}, "like [8, 9]"),
        ({"name": None}, "name: expected `str`"),
        ({"flops": []}, "flops: expected `object`"),
        ({"flops": {"float32": None}}, "missing flops.float32"),
    ],
)
def test_bad_members_are_named(path, members, cause):
    with pytest.raises(ProfileError, match=f"card.json: .*{re.escape(cause)}"):
        load(path, **members)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b" \n", "empty", id="blank"),
        pytest.param(b"[]", "expected `object`, got `array`", id="list"),
        pytest.param(b"{}", '"format" is missing', id="no-header"),
        pytest.param(json.dumps(HEADER).encode(), "missing name, memory_bytes", id="no-base"),
        pytest.param(b'{\r"a": 1\r"b": 2}', "bad JSON at line 3", id="no-comma"),
        pytest.param(b'{"a": 1,\n}', "remove the comma", id="trailing-comma"),
        pytest.param(b'// card\n{"a": 1}', "no comments", id="comment"),
        pytest.param(b"```json\n{}\n```", "Markdown fence", id="fence"),
        pytest.param(b"{'a': 1}", "double quotes", id="quotes"),
        pytest.param(b'{"a": 1', "ends too soon", id="truncated"),
        pytest.param(b'{"a": 1, "a": 2}', 'duplicate key "a"', id="duplicate"),
        pytest.param(b'{\n"name": "Zo\xeb"}', "line 2 is not valid text", id="code-page"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b"9" * 10_000, "too long", id="long-number"),
        pytest.param(b" " * (2**20 + 1), "too large", id="large"),
    ],
)
def test_bad_files_are_named(path, content, cause):
    path.write_bytes(content)
    assert cause in refusal(path)


def test_the_supervisor_starts_without_heavy_imports():
    check = """if True:
        import sys, gpufake.cli.run as run
        run.load_profile("h100"), run.Descendants()
        sys.exit(" ".join({"numpy", "psutil", "gpufake.machine.compiled"} & set(sys.modules)) or 0)
    """
    subprocess.run([sys.executable, "-c", check], check=True)


def test_brackets_in_strings_are_not_nesting(path):
    name = '"' + "[" * 50
    assert load(path, name=name).name == name


def test_missing_files_and_directories(path):
    assert "no such file" in refusal(str(path))
    assert "is a directory" in refusal(path.parent)


def test_the_documented_example_loads(path):
    page = (Path(__file__).parents[2] / "docs/reference/gpus.md").read_text(encoding="utf-8")
    path.write_text(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert load_profile(path).memory_bytes == 40 << 30


def test_a_file_of_version_1_still_loads_and_is_written_back_as_it_was():
    path = Path(__file__).with_name("profile_version_1.json")
    profile = load_profile(path)
    assert (profile.key, profile.multiprocessors, profile.measured) == ("lab-card", 58, {})
    assert profile.to_dict() == json.loads(path.read_text())


def test_a_profile_is_written_in_the_oldest_version_that_holds_it(path):
    assert load_profile("b200").to_dict()["version"] == 3
    older = {"base": "b200", "flops": {"float4_tensor": None}}
    assert load(path, **older).to_dict()["version"] == 1
    assert load(path, **older, version=2, measured={"a.b": 1}).to_dict()["version"] == 2


@pytest.mark.parametrize("key", KEYS)
def test_the_documented_figures_are_the_profiles(key):
    page = (Path(__file__).parents[2] / "docs/reference/gpus.md").read_text(encoding="utf-8")
    name, *cells = re.search(rf"^\| `{key}` \|(.*)\|$", page, re.MULTILINE)[1].split("|")
    gpu = load_profile(key)
    units = ("float64", "float32", "float16_tensor", "float4_tensor")
    assert name.strip() == gpu.name
    assert [float(cell.strip() or 0) for cell in cells] == pytest.approx(
        [
            round(gpu.memory_bytes / 2**30, 2),
            float("{}.{}".format(*gpu.compute_capability)),
            gpu.multiprocessors,
            gpu.memory_bandwidth / 1e9,
            *(gpu.flops.get(unit, 0) / 1e12 for unit in units),
        ]
    )


def test_measured_constants_reach_a_file_and_a_child_process(tmp_path):
    path = tmp_path / "card.json"
    path.write_text(json.dumps({**HEADER, "version": 2, "base": "t4", "Measured": {"A.b": 0.5}}))
    profile = load_profile(path)
    assert profile.measured == {"a.b": 0.5}
    assert Settings.from_json(Settings(profile, 1, "real").to_json()).gpu == profile
    path.write_text(json.dumps(profile.to_dict()))
    assert load_profile(path) == profile


@pytest.mark.parametrize("measured", [[], {"a.b": 0}, {"a.b": -1}, {"a.b": "x"}, {"a": 1, "A": 1}])
def test_bad_measured_constants_are_refused(tmp_path, measured):
    path = tmp_path / "card.json"
    path.write_text(json.dumps({**HEADER, "version": 2, "base": "t4", "measured": measured}))
    with pytest.raises(ProfileError, match="measured"):
        load_profile(path)


@pytest.mark.parametrize(
    ("gpu", "published_mib"),
    [("t4", 130), ("l4", 230), ("a100-80", 540), ("h100", 620), ("b200", 720)],
)
def test_the_context_is_a_little_above_that_in_out_of_memory_messages(gpu, published_mib):
    assert 1 <= load_profile(gpu).context_bytes / 2**20 / published_mib < 1.07


def test_a_profiles_context_follows_its_own_threads_unless_it_is_given(tmp_path):
    path = tmp_path / "slice.json"
    document = {"format": "gpufake-profile", "version": 1, "base": "h100", "multiprocessors": 108}
    path.write_text(json.dumps(document))
    assert load_profile(path).context_bytes == load_profile("a100-80").context_bytes
    path.write_text(json.dumps({**document, "context_bytes": 0}))
    assert load_profile(path).context_bytes == 0
