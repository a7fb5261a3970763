import contextlib
import os

import pytest

from gpufake.validate.cases import Case
from gpufake.validate.oracles import workers
from gpufake.validate.oracles.base import OracleUnavailableError
from gpufake.validate.oracles.workers import WorkerOracle


def test_a_crash_or_a_hang_costs_one_case_and_order_is_kept(monkeypatch):
    monkeypatch.setattr(workers, "CASE_SECONDS", 3)
    troubles = {3: "crash", 4: "crash", 19: "crash", 25: "hang"}
    cases = [Case(troubles.get(number, "fine"), number) for number in range(60)]
    with contextlib.closing(
        WorkerOracle("support.backends:Moody", jobs=2, batch_size=10)
    ) as oracle:
        observed = list(oracle.observe(cases))
    assert [case for case, _ in observed] == cases
    skipped = {case.call: seen["skipped"] for case, seen in observed if "skipped" in seen}
    crashed = "the oracle crashed (SIGKILL)"
    assert skipped == {3: crashed, 4: crashed, 19: crashed, 25: "the oracle hung for 3 s"}
    assert all(seen["echo"] == case.call for case, seen in observed if case.call not in troubles)
    processes = {seen["process"] for _, seen in observed if "process" in seen}
    assert len(processes) > 2
    for process in processes:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


def test_an_oracle_that_cannot_start_says_why():
    with pytest.raises(OracleUnavailableError, match="did not start: ImportError: no such library"):
        WorkerOracle("support.backends:Stillborn", jobs=1)
