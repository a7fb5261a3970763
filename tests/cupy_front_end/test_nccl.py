import contextlib
import pickle
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.command_line import run_source

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._core.elementwise import UncompiledKernel
from gpufake.cupy.cuda import nccl
from gpufake.cupy.cuda.nccl import NCCL_FLOAT, NCCL_SUM, NcclCommunicator

SIZE = 3


@pytest.fixture
def machine():
    with gpufake.Machine(gpus=SIZE) as machine:
        yield machine


@pytest.fixture
def comms(machine):
    return NcclCommunicator.initAll(SIZE)


@contextlib.contextmanager
def group():
    nccl.groupStart()
    yield
    nccl.groupEnd()


def on_each(make):
    made = []
    for rank in range(SIZE):
        with cp.cuda.Device(rank):
            made.append(make(rank))
    return made


def spread(rows):
    return on_each(lambda rank: cp.asarray(rows[rank]))


def sum_in_place(comm, array, stream=0, count=None):
    comm.allReduce(
        array.data.ptr, array.data.ptr, count or array.size, NCCL_FLOAT, NCCL_SUM, stream
    )


def sum_all(comms, arrays, streams=(0,) * SIZE):
    with group():
        for each in zip(comms, arrays, streams, strict=True):
            sum_in_place(*each)


def kinds(machine, severity="error"):
    return [each.kind for each in machine.report().findings if each.severity == severity]


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "float64"])
@pytest.mark.parametrize("op", ["sum", "prod", "max", "min", "avg"])
def test_reductions_equal_numpys(machine, comms, op, dtype):
    rows = np.random.default_rng(0).integers(0 if dtype[0] == "u" else -5, 6, (SIZE, 6))
    expected = getattr(np, op.replace("avg", "mean"))(rows, axis=0).astype(dtype)
    codes = getattr(nccl, f"NCCL_{dtype.upper()}"), getattr(nccl, f"NCCL_{op.upper()}")
    given = spread(rows.astype(dtype))
    whole, rooted, shares = (on_each(lambda _, n=n: cp.zeros(n, dtype)) for n in (6, 6, 2))
    with group():
        for rank, comm in enumerate(comms):
            source = given[rank].data.ptr
            comm.allReduce(source, whole[rank].data.ptr, 6, *codes, 0)
            comm.reduce(source, rooted[rank].data.ptr, 6, *codes, 1, 0)
            comm.reduceScatter(source, shares[rank].data.ptr, 2, *codes, 0)
    found = [each.get() for each in (*whole, rooted[1])] + [np.hstack([s.get() for s in shares])]
    for each in found:
        np.testing.assert_allclose(each, expected, atol=0.01 if dtype == "float16" else 1e-12)
    assert not rooted[0].get().any()
    assert not kinds(machine) and "placeholder" not in kinds(machine, "warning")


def test_values_move(machine, comms):
    rows = np.arange(6, dtype="f").reshape(SIZE, 2)
    given, cast, ring = spread(rows), spread(rows), spread(rows * 0)
    gathered = spread([rows * (np.arange(SIZE) == rank)[:, None] for rank in range(SIZE)])
    with group():
        for rank, comm in enumerate(comms):
            own = gathered[rank]
            comm.allGather(own[rank].data.ptr, own.data.ptr, 2, NCCL_FLOAT, 0)
            comm.bcast(cast[rank].data.ptr, 2, NCCL_FLOAT, 2, 0)
            comm.send(given[rank].data.ptr, 2, NCCL_FLOAT, (rank + 1) % SIZE, 0)
            comm.recv(ring[rank].data.ptr, 2, NCCL_FLOAT, (rank - 1) % SIZE, 0)
    np.testing.assert_array_equal([each.get() for each in gathered], [rows] * SIZE)
    np.testing.assert_array_equal([each.get() for each in cast], [rows[2]] * SIZE)
    np.testing.assert_array_equal([each.get() for each in ring], np.roll(rows, 1, 0))
    assert not kinds(machine)


def test_one_unknown_buffer_makes_every_result_unknown(machine, comms):
    arrays = spread(np.ones((SIZE, 2), "f"))
    UncompiledKernel("", "float32 y", "y = mystery()", "mystery")(arrays[0])
    sum_all(comms, arrays)
    arrays[1].get()
    assert "placeholder" in [each.kind for each in machine.report().findings]


def test_threads_make_communicators_and_split_them(machine):
    unique_id = nccl.get_unique_id()

    def work(rank):
        with cp.cuda.Device(rank):
            comm = NcclCommunicator(SIZE, unique_id, rank)
            half = comm.commSplit(rank % 2, -rank)
            array = cp.full(2, rank + 1, "f")
            sum_in_place(half, array)
            return half.rank_id(), half.size(), half.device_id(), array.get()[0]

    with ThreadPoolExecutor(SIZE) as pool:
        assert list(pool.map(work, range(SIZE))) == [(1, 2, 0, 4), (0, 1, 1, 2), (0, 2, 2, 4)]


def test_communicators_made_in_a_group_hold_memory_until_destroyed(machine):
    unique_id = nccl.get_unique_id()
    with group():
        comms = on_each(lambda rank: NcclCommunicator(SIZE, unique_id, rank))
    free = cp.cuda.runtime.memGetInfo()[0]
    comms[0].destroy()
    assert cp.cuda.runtime.memGetInfo()[0] - free == 390 << 20
    with pytest.raises(nccl.NcclError, match="INVALID_ARGUMENT"):
        comms[0].size()


@pytest.mark.parametrize("waits", [False, True])
def test_a_result_is_ready_only_on_its_stream(machine, comms, waits):
    arrays = spread(np.ones((SIZE, 2), "f"))
    streams = on_each(lambda _: cp.cuda.Device().synchronize() or cp.cuda.Stream(non_blocking=True))
    sum_all(comms, arrays, [each.ptr for each in streams])
    if waits:
        streams[0].synchronize()
    arrays[0] += 1
    assert kinds(machine) == ([] if waits else ["race"])


@pytest.mark.parametrize(("root", "expected"), [(1, []), (0, ["race"])])
def test_only_a_rank_that_receives_comes_after_the_other(machine, comms, root, expected):
    arrays = spread(np.ones((SIZE, 2), "f"))
    with cp.cuda.Device(1):
        other = cp.ones(2)
    with group():
        for comm, array in zip(comms, arrays, strict=True):
            comm.bcast(array.data.ptr, 2, NCCL_FLOAT, root, 0)
    cp.cuda.Device(0).synchronize()
    with cp.cuda.Device(1), cp.cuda.Stream(non_blocking=True):
        other += 1
    assert kinds(machine) == expected


def test_a_communicators_calls_are_ordered_across_streams(machine, comms):
    arrays = spread(np.ones((SIZE, 2), "f"))
    streams = on_each(lambda _: cp.cuda.Stream(non_blocking=True))
    sum_all(comms, arrays)
    sum_all(comms, arrays, [each.ptr for each in streams])
    assert not kinds(machine)


def test_a_missing_rank_is_a_hang(machine, comms):
    with pytest.raises(RuntimeError, match="hangs: rank 2"):
        sum_all(comms[:2], spread(np.ones((SIZE, 2), "f"))[:2], (0, 0))
    assert kinds(machine) == ["hang"]


def test_threads_whose_sends_cross_hang(machine, comms):
    arrays = spread(np.ones((SIZE, 2), "f"))
    with ThreadPoolExecutor(2) as pool:
        sends = [
            pool.submit(comms[rank].send, arrays[rank].data.ptr, 2, NCCL_FLOAT, 1 - rank, 0)
            for rank in range(2)
        ]
    assert all("wait for each other" in str(each.exception()) for each in sends)
    assert kinds(machine) == ["hang"]


def test_an_ungrouped_call_that_may_not_block_is_unsupported(comms):
    sum_all(comms, arrays := spread(np.ones((SIZE, 2), "f")))
    with pytest.raises(gpufake.UnsupportedError, match="groupStart"):
        sum_in_place(comms[0], arrays[0])


def test_a_communicator_whose_ranks_are_elsewhere_is_unsupported(machine):
    with pytest.raises(gpufake.UnsupportedError, match="gpufake run"):
        NcclCommunicator(2, nccl.get_unique_id(), 0)


def test_calls_that_differ_are_a_mismatch(machine, comms):
    with pytest.raises(RuntimeError, match="differs between them in size"):
        sum_all(comms, on_each(lambda rank: cp.ones(rank + 1, "f")))
    assert kinds(machine) == ["collective-mismatch"]


def test_a_short_buffer_is_out_of_bounds(machine):
    sum_in_place(NcclCommunicator.initAll(1)[0], cp.ones(2, "f"), count=3)
    assert kinds(machine) == ["out-of-bounds"]


@pytest.mark.parametrize(
    ("use", "error", "text"),
    [
        (lambda c, p: c.allReduce(p, p, 1, 99, 0, 0), nccl.NcclError, "INVALID_ARGUMENT"),
        (lambda c, p: c.allReduce(p, p, 1, 7, 99, 0), nccl.NcclError, "INVALID_ARGUMENT"),
        (lambda c, p: c.bcast(p, 1, 7, SIZE, 0), nccl.NcclError, "INVALID_ARGUMENT"),
        (lambda c, p: c.send(p, 1, 7, -1, 0), nccl.NcclError, "INVALID_ARGUMENT"),
        (lambda c, p: c.send(p, -1, 7, 1, 0), OverflowError, "size_t"),
        (lambda c, p: c.send(p, 1, 7, 1, cp.cuda.Stream.null), TypeError, "integer"),
        (lambda c, p: nccl.groupEnd(), nccl.NcclError, "INVALID_USAGE"),
        (lambda c, p: c.initAll([0, 0]), nccl.NcclError, "INVALID_USAGE"),
        (lambda c, p: c.initAll((0, 1)), ValueError, "list of int"),
        (lambda c, p: NcclCommunicator(1, (0,) * 128, 0), TypeError, "expected bytes"),
        (lambda c, p: NcclCommunicator(1, bytes(128), 1), nccl.NcclError, "INVALID_ARGUMENT"),
        (lambda c, p: pickle.dumps(c), TypeError, "__reduce__"),
    ],
)
def test_bad_arguments(comms, use, error, text):
    array = cp.ones(2, "f")
    with pytest.raises(error, match=text):
        use(comms[0], array.data.ptr)


PROCESSES = """
import multiprocessing, os, time
import cupy as cp
from cupy.cuda import nccl

def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

def add(comm, a):
    comm.allReduce(a.data.ptr, a.data.ptr, a.size, nccl.NCCL_FLOAT, nccl.NCCL_SUM, 0)

def work(ids, rank):
    cp.cuda.Device(rank).use()
    comm = nccl.NcclCommunicator(2, ids[0], rank)
    a = cp.full(2, rank + 1, "f")
BODY

if __name__ == "__main__" and "RANK" in os.environ:
    if os.environ["RANK"] == "0":
        with open("new", "wb") as file:
            file.write(nccl.get_unique_id())
        os.rename("new", "id")
    while not os.path.exists("id"):
        time.sleep(0.01)
    work([open("id", "rb").read()], int(os.environ["RANK"]))
elif __name__ == "__main__":
    ids, start = [nccl.get_unique_id() for _ in "ab"], multiprocessing.get_context("METHOD")
    ranks = [start.Process(target=work, args=(ids, rank)) for rank in range(2)]
    [each.start() for each in ranks]
    [each.join() for each in ranks]
"""


def run_ranks(folder, body, method="fork", *flags):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    source = PROCESSES.replace("BODY", body).replace("METHOD", method)
    return run_source(folder, source, *(flags or ("--gpus", 2)))


@pytest.mark.parametrize("how", [("fork",), ("spawn",), ("", "--world-size", 2)], ids=str)
def test_processes_exchange_values_and_wait_for_the_last(tmp_path, how):
    body = """
    start, end = cp.cuda.Event(), cp.cuda.Event()
    start.record()
    if rank:
        big = cp.empty((16384, 16384), "f")
        big @ big
    add(comm, a)
    end.record()
    end.synchronize()
    b = cp.full(2, rank + 5, "f")
    (comm.recv if rank else comm.send)(b.data.ptr, 2, nccl.NCCL_FLOAT, 1 - rank, 0)
    say(a.get(), b.get(), cp.cuda.get_elapsed_time(start, end) > 50)
    comm.destroy()
    """
    run = run_ranks(tmp_path, body, *how)
    assert run.ending == ("ok", 0), run.err
    assert run.out.splitlines() == ["[3. 3.] [5. 5.] True"] * 2


@pytest.mark.parametrize(
    ("body", "kind", "ranks"),
    [
        ("add(comm, a[rank:])", "collective-mismatch", [0, 1]),
        ("rank or add(comm, a)", "hang", [0]),
        (
            "both = comm, nccl.NcclCommunicator(2, ids[1], rank)\n"
            "add(both[rank], a), add(both[1 - rank], a)",
            "hang",
            [0, 1],
        ),
    ],
)
def test_processes_get_verdicts(tmp_path, body, kind, ranks):
    run = run_ranks(tmp_path, body)
    assert run.code and [each["ranks"] for each in run.findings(kind)] == [ranks], run.err


def test_processes_cannot_share_a_gpu(tmp_path):
    run = run_ranks(tmp_path, "cp.cuda.Device(0).use()\nnccl.NcclCommunicator(2, ids[1], rank)")
    assert "NCCL_ERROR_INVALID_USAGE" in run.err


def test_pickle_s_search_of_all_modules_passes_it_by():
    assert not hasattr(cp.cuda.nccl, "numpy")
