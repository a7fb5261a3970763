import random
from collections import Counter

from gpufake.analysis.memory import MemoryAnalysis
from gpufake.machine.events import Allocate, Free
from gpufake.sites import SITES, site_at


def test_the_peak_and_its_holders_equal_a_snapshot_after_every_entry():
    for seed in range(50):
        generator = random.Random(seed)
        analysis, live, peak = MemoryAnalysis(1, SITES), [], Counter()
        for number in range(200):
            if live and generator.random() < 0.47:
                old = live.pop(generator.randrange(len(live)))
                entry = Free(old.site, old.storage, 0, old.nbytes, None, None)
            else:
                site = site_at("program.py", generator.randrange(6))
                size = generator.randrange(1, 99)
                entry = Allocate(site.id, 0, 0, 0, size, None, None, False, number, 0, 0, size)
                live.append(entry)
            analysis.consume(iter([entry]))
            held = Counter()
            for allocation in live:
                held[SITES[allocation.site]] += allocation.nbytes
            peak = held if held.total() > peak.total() else peak
        device = analysis.devices[0]
        assert (device.peak_allocated, device.holders_at_peak()) == (peak.total(), peak)
        assert device.holders_now() == held
