"""An out-of-memory error in a pool's task is caught only if the program asks for it."""

import textwrap

import pytest
from support.command_line import run_source

HEAD = """
import asyncio, contextlib, gc, multiprocessing.pool
from concurrent.futures import *
import cupy as cp
def work(size=2**40):
    held = cp.empty(2**20, "uint8")
    cp.empty(size, "uint8")
handled = contextlib.suppress(MemoryError)
async def in_thread(is_awaited):
    task = asyncio.ensure_future(asyncio.to_thread(work))
    await (task if is_awaited else asyncio.wait([task]))
"""
EXECUTORS = ["ThreadPoolExecutor(1)", "ProcessPoolExecutor(1)"]
POOLS = ["multiprocessing.pool.ThreadPool(1)", "multiprocessing.Pool(1)"]
OUT_OF_MEMORY, OK = ("out-of-memory", 1), ("ok", 0)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    ("use", "ending"),
    [
        ("pool.submit(work)", OUT_OF_MEMORY),
        ("pool.submit(work).result()", OUT_OF_MEMORY),
        ("pool.map(work, [2**40])", OUT_OF_MEMORY),
        (
            "task = pool.submit(work); wait([task]); wait([task], None, FIRST_EXCEPTION)",
            OUT_OF_MEMORY,
        ),
        ("with handled: pool.submit(work).result()", OK),
        ("assert pool.submit(work).exception()", OK),
        ("with handled: list(pool.map(work, [2**40] * 3))", OK),
        ("pool.submit(int, 'the program may ignore other errors')", OK),
    ],
)
def test_futures(tmp_path, executor, use, ending):
    done = run_source(tmp_path, f"{HEAD}with {executor} as pool:\n    {use}")
    assert done.ending == ending, done.err


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize(
    ("use", "ending"),
    [
        ("pool.apply_async(work)", OUT_OF_MEMORY),
        ("pool.map_async(work, [1, 2**40])", OUT_OF_MEMORY),
        ("pool.imap_unordered(work, [2**40])", OUT_OF_MEMORY),
        ("with handled: pool.map(work, [2**40] * 3)", OK),
        ("with handled: list(pool.imap(work, [2**40] * 3))", OK),
        ("pool.apply_async(work, error_callback=print)", OK),
    ],
)
def test_pools(tmp_path, pool, use, ending):
    done = run_source(tmp_path, f"{HEAD}pool = {pool}\n{use}\npool.close(); pool.join()")
    assert done.ending == ending, done.err


@pytest.mark.parametrize(("is_awaited", "ending"), [(False, OUT_OF_MEMORY), (True, OK)])
def test_asyncio(tmp_path, is_awaited, ending):
    source = f"{HEAD}with handled: asyncio.run(in_thread({is_awaited}))"
    assert run_source(tmp_path, source).ending == ending


def test_a_future_in_a_child(tmp_path):
    source = """
        def child():
            with ThreadPoolExecutor() as pool: pool.submit(work)
        multiprocessing.Process(target=child).start()
    """
    assert run_source(tmp_path, HEAD + textwrap.dedent(source)).ending == OUT_OF_MEMORY


def test_watching_keeps_no_array_alive(tmp_path):
    source = """
        gc.disable()
        with ThreadPoolExecutor() as pool, handled: pool.submit(work).result()
        print(cp.get_default_memory_pool().used_bytes())
    """
    assert run_source(tmp_path, HEAD + textwrap.dedent(source)).out == "0\n"


@pytest.mark.parametrize("use", ["", ".result()"])
def test_pytorchs_error_is_known_when_it_comes_from_another_process(tmp_path, use):
    pytest.importorskip("torch")
    source = f"""
        import concurrent.futures, torch
        def work(): torch.empty(2**40, device="cuda")
        with concurrent.futures.ProcessPoolExecutor(1) as pool: pool.submit(work){use}
    """
    assert run_source(tmp_path, source).ending == OUT_OF_MEMORY


def test_a_library_s_task_has_the_line_that_submitted_it(tmp_path):
    source = """\
        import concurrent.futures, cupy
        library = {"cupy": cupy}
        exec(compile("load = lambda: cupy.ones(999)", "/x/site-packages/lib.py", "exec"), library)
        kept = concurrent.futures.ThreadPoolExecutor().submit(library["load"]).result()
    """
    (holder,) = run_source(tmp_path, source).report["devices"][0]["peak_holders"]
    assert (holder["line"], holder["caller"]["line"]) == (1, 4)
