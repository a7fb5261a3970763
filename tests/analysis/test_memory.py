import random
from collections import Counter

from gpufake.analysis.memory import MemoryAnalysis
from gpufake.machine.log import ALLOCATE, FREE
from gpufake.sites import site_at


def test_the_peak_and_its_holders_equal_a_snapshot_after_every_entry():
    for seed in range(50):
        generator = random.Random(seed)
        analysis, live, peak = MemoryAnalysis(1), [], Counter()
        for number in range(200):
            if live and generator.random() < 0.47:
                entry = (FREE, live.pop(generator.randrange(len(live))))
            else:
                site = site_at("program.py", generator.randrange(6))
                entry = (ALLOCATE, site, None, number, 0, 0, generator.randrange(1, 99), None)
                live.append(entry)
            analysis.consume(iter([entry]))
            held = Counter()
            for allocation in live:
                held[allocation[1]] += allocation[6]
            peak = held if held.total() > peak.total() else peak
        device = analysis.devices[0]
        assert (device.peak_allocated, device.holders_at_peak()) == (peak.total(), peak)
        assert device.holders_now() == held
