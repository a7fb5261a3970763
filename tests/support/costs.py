"""The plans that a call launches, and what the cost model makes of them."""

from gpufake.analysis.cost import predict
from gpufake.machine.events import Launch
from gpufake.machine.profiles import load_profile
from gpufake.machine.runtime import current


class _Plans(list):
    def consume(self, entries):
        self.extend(current().log.tables.plans[e.plan] for e in entries if type(e) is Launch)


def plans_of(call):
    log, plans = current().runtime.log, _Plans()
    log.flush()
    log.consumers.append(plans)
    try:
        call()
        log.flush()
    finally:
        log.consumers[:] = [each for each in log.consumers if each is not plans]
    return plans


def costs_of(call, gpu="h100"):
    return [predict(plan, load_profile(gpu)) for plan in plans_of(call)]


def seconds_of(call, gpu="h100"):
    return sum(cost.seconds for cost in costs_of(call, gpu))
