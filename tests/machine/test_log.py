import gc
import threading
import tracemalloc

import pytest

import gpufake
import gpufake.cupy as cp
from gpufake import sites
from gpufake.machine.log import Log


class Collector:
    def __init__(self, interrupt_at=None):
        self.seen, self.interrupt_at = [], interrupt_at

    def consume(self, entries):
        for entry in entries:
            self.seen.append(entry)
            if entry == self.interrupt_at:
                raise KeyboardInterrupt


def test_an_interrupted_flush_loses_and_repeats_nothing():
    consumers = [Collector(interrupt_at=(3,)), Collector()]
    log = Log()
    log.consumers += consumers
    entries = [(number,) for number in range(8)]
    log.events += entries[:6]
    with pytest.raises(KeyboardInterrupt):
        log.flush()
    log.events += entries[6:]
    log.flush()
    assert [consumer.seen for consumer in consumers] == [entries, entries]


@pytest.mark.parametrize(
    "step",
    [
        lambda a: cp.exp(a + a),
        lambda a: cp.empty(5),
        lambda a: cp.cuda.Stream().wait_event(cp.cuda.Stream.null.record()),
        lambda a: a[0, 0].item(),
    ],
)
def test_a_long_program_retains_nothing(step, monkeypatch):
    with gpufake.Machine() as machine:
        # The clock's history grows between its summaries, so both readings have to follow one.
        monkeypatch.setattr("gpufake.analysis.clock.analysis._EVENTS_BETWEEN_SUMMARIES", 0)
        monkeypatch.setattr("gpufake.analysis.steps.analysis._KEPT_CALLS", 2)
        machine._reporter.steps.restart()
        array = cp.empty((8192, 8192))

        def retained():
            for _ in range(2000):
                step(array)
            assert len(machine._runtime.log.events) < 1000
            machine._runtime.log.flush()
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        tracemalloc.start()
        try:
            readings = [retained() for _ in range(4)]
        finally:
            tracemalloc.stop()
    # The race analysis keeps the last chunk or two, so readings go up and down.
    assert max(readings[2:]) - max(readings[:2]) < 20_000  # A number for each step is 128 kB.


def test_threads_share_the_pool_and_lose_no_operation():
    with gpufake.Machine() as machine:

        def work(size):
            for step in range(2000):
                cp.exp(cp.empty(size * (1 + step % 7)))

        threads = [threading.Thread(target=work, args=(9000 + i,)) for i in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert cp.get_default_memory_pool().used_bytes() == 0
    assert machine.report().to_dict()["operations"] == 8000


def test_each_line_of_a_long_script_has_its_own_site():
    source = "\n".join(f"pairs.append(({n}, call_site().line))" for n in range(1, 3001))
    code, pairs = compile(source, "long.py", "exec"), []
    assert len(code.co_linetable) > sites._LONG_LINE_TABLE
    exec(code, {"pairs": pairs, "call_site": sites.call_site})
    assert pairs == [(n, n) for n in range(1, 3001)]
