import contextlib
import json
import subprocess
import sys
import weakref

import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.machine.profiles import load_profile

MIB = 2**20


def report_of(source, **options):
    """The report of source that is run as the file `user.py`."""
    machine = gpufake.Machine(**options)
    with contextlib.suppress(BaseException), machine:
        exec(compile(source, "user.py", "exec"), {"cp": cp, "gpufake": gpufake, "MIB": MIB})
    return machine.report()


def at(line, **more):
    return {"file": "user.py", "line": line, **more}


def test_peak_and_its_holders():
    source = (
        "a = cp.empty(MIB, 'uint8')\nb = cp.empty(2 * MIB, 'uint8')\nc = b + b\n"
        "del b, c\nd = cp.empty(4 * MIB - 512, 'uint8')"
    )
    report = report_of(source, gpus=2).to_dict()
    assert json.loads(json.dumps(report)) == report
    assert (report["format"], report["version"], report["status"]) == ("gpufake-report", 1, "ok")
    assert (report["operations"], report["error"]) == (1, None)
    used, idle = report["devices"]
    assert (used["peak_allocated"], used["peak_reserved"]) == (5 * MIB, 9 * MIB - 512)
    assert used["peak_location"] == at(3)
    assert used["peak_holders"] == [at(2, bytes=2 * MIB), at(3, bytes=2 * MIB), at(1, bytes=MIB)]
    assert 0 < used["kernel_seconds"] < report["predicted_seconds"]
    assert (idle["name"], idle["peak_allocated"], idle["peak_location"]) == ("cuda:1", 0, None)


def test_a_report_is_a_snapshot():
    with gpufake.Machine() as machine:
        a = cp.empty(MIB)
        early = machine.report()
        before = early.to_dict()
        a + a
    assert early.to_dict() == before
    assert (early.operations, machine.report().operations) == (0, 1)


def test_host_waits_are_counted_by_line():
    report = report_of("a = cp.zeros(4)\nfor i in range(3): float(a[i])\na.get()").to_dict()
    found = [(each["kind"], each["count"], each["locations"]) for each in report["findings"]]
    assert found == [("host-sync", 3, [at(2)]), ("host-sync", 1, [at(3)])]
    assert report["status"] == "ok"


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("1 / 0", "error"),
        ("raise SystemExit(0)", "ok"),
        ("raise SystemExit(4)", "error"),
        ("raise KeyboardInterrupt", "interrupted"),
        ("raise MemoryError", "error"),
        ("class Odd(Exception): __str__ = None\nraise Odd", "error"),
        ("try: cp.empty(2**40)\nexcept MemoryError as e: raise OSError from e", "out-of-memory"),
        ("try: cp.empty(2**40)\nexcept MemoryError: pass\n1 / 0", "error"),
        ("try: raise gpufake.UnsupportedError('f')\nexcept Exception: 1 / 0", "unsupported"),
    ],
)
def test_status(source, status):
    report = report_of(source)
    assert report.to_dict()["status"] == status
    assert str(report).endswith(f"gpufake: {status}")


def test_out_of_memory_names_the_request_and_the_holders():
    source = (
        "with cp.cuda.Device(1):\n a = cp.empty(10 * 2**30, 'uint8')\n b = cp.empty(2**33, 'uint8')"
    )
    report = report_of(source, gpu="t4", gpus=2)
    free = (t4 := load_profile("t4")).memory_bytes - t4.context_bytes - 10 * 2**30
    assert report.to_dict()["error"]["out_of_memory"] == {
        "free": free,
        "short": 2**33 - free,
        "device": "cuda:1",
        "location": at(3),
        "requested": 2**33,
        "allocated": 10 * 2**30,
        "reserved": 10 * 2**30,
        "holders": [at(2, bytes=10 * 2**30)],
        "is_near_miss": False,
    }
    assert "asks for 8.00 GiB" in str(report)


@pytest.mark.parametrize(("request_gib", "is_fragmented"), [(8, True), (12, False)])
def test_fragmentation_is_named_only_if_it_is_the_cause(request_gib, is_fragmented):
    # `b` is cut from the middle of a block of 10 GiB, which the pool then cannot give back.
    source = (
        "cp.empty(10 << 30, 'uint8')\na = cp.empty(5 << 30, 'uint8')\nb = cp.empty(1)\ndel a\n"
        f"cp.empty({request_gib} << 30, 'uint8')"
    )
    text = str(report_of(source, gpu="t4"))
    assert "is out of memory" in text
    assert ("The memory is fragmented: 10.00 GiB" in text) == is_fragmented


@pytest.mark.parametrize("request_mib", [14_900, 15_000])
def test_the_context_is_named_so_that_the_figures_add_up(request_mib):
    text = str(
        report_of(f"int(cp.empty(1, int)[0])\ncp.empty({request_mib} << 20, 'u1')", gpu="t4")
    )
    assert "may be due to the placeholder read" in text
    assert "Of the GPU's 14.57 GiB, the CUDA context takes" in text


def test_an_error_after_a_placeholder_names_the_read():
    report = report_of("x = int(cp.empty(MIB, int)[0])\n1 / x")
    assert report.to_dict()["error"]["placeholder_read"] == at(1)
    assert "may be due to the placeholder read at user.py:1" in str(report)
    assert "placeholder" not in str(report_of("1 / float(cp.zeros(1)[0])"))


def test_the_summary_is_bounded_and_the_document_is_whole():
    source = "".join(f"a{n} = cp.empty(MIB); float(a{n}[0])\n" for n in range(300))
    report = report_of(source + "raise ValueError('\\x1b[2J' + 'x' * 10**6)")
    text = str(report)
    assert len(text.splitlines()) < 48
    assert len(text) < 4000
    assert "\x1b" not in text
    assert "times are predictions" in text
    assert len(report.to_dict()["devices"][0]["peak_holders"]) == 300


def test_files_that_share_a_name_get_as_much_of_their_paths_as_tells_them_apart():
    kept = []
    with gpufake.Machine() as machine:
        for file in ("/a/data/utils.py", "/a/model/utils.py", "/a/train.py"):
            kept.append(eval(compile("cp.empty(MIB)", file, "eval")))
    places = {word for word in str(machine.report()).split() if word.endswith(".py:1")}
    assert places == {"data/utils.py:1", "model/utils.py:1", "train.py:1"}


def test_a_failure_keeps_no_array_alive():
    seen = []

    def fail():
        array = cp.empty(MIB)
        seen.append(weakref.ref(array._storage))
        raise ValueError

    with contextlib.suppress(ValueError), gpufake.Machine() as machine:
        fail()
    assert machine.report().status == "error"
    assert seen[0]() is None


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "import gpufake; machine = gpufake.install('t4', 2); import cupy; cupy.empty(64)\n"
            "print([each['peak_allocated'] for each in machine.report().to_dict()['devices']])",
            "[512, 0]\n",
        ),
        ("import gpufake.cupy as cp; print(cp.cuda.Device().compute_capability)", "90\n"),
    ],
    ids=["install", "default machine"],
)
def test_machine_for_the_whole_process(source, expected):
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == expected
