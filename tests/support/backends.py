"""Oracle back ends that misbehave. Workers import them by name."""

import os
import signal
import time

from gpufake.validate.oracles.base import Provenance


class Moody:
    provenance = Provenance("moody", "a test's own")

    def observe(self, case):
        if case.operation == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if case.operation == "hang":
            time.sleep(600)
        return {"echo": case.call, "process": os.getpid()}


class Stillborn:
    def __init__(self):
        raise ImportError("no such library")
