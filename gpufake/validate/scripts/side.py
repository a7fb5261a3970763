"""The main program of one run: `python -m ... CONNECTION LIFELINE`, with two descriptors."""

from __future__ import annotations

import fcntl
import importlib
import os
import random
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from gpufake.errors import UnsupportedError
from gpufake.machine.profiles import builtin_profiles
from gpufake.sites import call_site, is_user_file
from gpufake.validate.oracles.base import OracleUnavailableError, Provenance
from gpufake.validate.pytorch.catalogue import HOST
from gpufake.validate.real_cuda import load_on_gpu
from gpufake.validate.scripts.cupy_recording import CupyRecorder
from gpufake.validate.scripts.instrumenting import Instrumenter, find_targets
from gpufake.validate.scripts.messages import Bound, Job, Kind, Place, Setup, Step
from gpufake.validate.scripts.recording import Recorder, place_of


def nearest_profile(properties: dict[str, Any]) -> str:
    """For what `getDeviceProperties` returns: the same name, or else the nearest hardware."""
    capability = 10 * properties["major"] + properties["minor"]
    return min(
        builtin_profiles().values(),
        key=lambda profile: (
            profile.name.encode() != properties.get("name"),
            abs(10 * profile.compute_capability[0] + profile.compute_capability[1] - capability),
            abs(profile.memory_bytes - properties["totalGlobalMem"]),
        ),
    ).key


def _start_real(oracle: str, connection: Connection) -> tuple[Recorder, Setup]:
    if oracle == "cuda":
        cupy, provenance = load_on_gpu()
        recorder: Recorder = CupyRecorder(cupy, connection)
    else:
        recorder, provenance = _start_null_device(connection)
    runtime = sys.modules["cupy"].cuda.runtime
    gpu = nearest_profile(runtime.getDeviceProperties(0))
    return recorder, Setup(provenance, gpu, runtime.getDeviceCount(), find_targets())


def _start_null_device(connection: Connection) -> tuple[Recorder, Provenance]:
    from gpufake.validate.oracles.real_cupy import HostBackend, check_sources

    backend = HostBackend()
    check_sources(skips_cupys=True)  # gpufake compiles the program's kernels, so both sides must.
    recorder = CupyRecorder(sys.modules["cupy"], connection)

    def read(nbytes: int) -> bytes:
        recorder.report_read()
        return b""

    backend._device.readback = read
    return recorder, backend.provenance


def _start_fake(setup: Setup, connection: Connection) -> Recorder:
    from gpufake.installation import install
    from gpufake.machine.reads import upper_bound
    from gpufake.machine.values import UnknownSize

    runtime = install(setup.gpu, setup.gpus)._runtime
    recorder = CupyRecorder(importlib.import_module("cupy"), connection)
    bounds: list[Bound] = []

    def choose_size(size: UnknownSize) -> int:
        chosen = int(upper_bound(size))
        bounds.append(Bound(int(size.low), None if size.high is None else int(size.high), chosen))
        return chosen

    def annotate(step: Step) -> None:
        step.placeholder, step.bounds = place_of(runtime.placeholder_read), tuple(bounds)
        bounds.clear()

    runtime.choose_size, recorder.annotate = choose_size, annotate
    return recorder


def _start_null_runtime(gpu: str, connection: Connection) -> tuple[Recorder, Setup]:
    from gpufake.validate.pytorch.host.sides import NullSide

    side = NullSide(gpu)
    from gpufake.validate.pytorch.host.recording import NullRecorder

    return NullRecorder(side, connection), Setup(side.provenance, gpu, 1, [])


def _start_fake_torch(setup: Setup, connection: Connection) -> Recorder:
    from gpufake.installation import install
    from gpufake.validate.pytorch.host.sides import FakeSide

    runtime = install(setup.gpu, setup.gpus)._runtime
    from gpufake.validate.pytorch.host.recording import FakeRecorder

    recorder = FakeRecorder(FakeSide(runtime), connection)

    def annotate(step: Step) -> None:
        step.placeholder = place_of(runtime.placeholder_read)

    recorder.annotate = annotate
    return recorder


def _start(job: Job, connection: Connection) -> tuple[Recorder, Setup]:
    if job.gpu is not None:
        return _start_null_runtime(job.gpu, connection)
    if job.setup is None:
        recorder, setup = _start_real(job.side, connection)
    elif job.setup.provenance.oracle == HOST:
        return _start_fake_torch(job.setup, connection), job.setup
    else:
        recorder, setup = _start_fake(job.setup, connection), job.setup
    Instrumenter(recorder.watch).install(setup.targets)
    return recorder, setup


def _run(job: Job, recorder: Recorder) -> None:
    random.seed(job.seed)
    np.random.seed(job.seed)
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(job.seed)
    # The program may catch the error, but what follows would then prove nothing.
    UnsupportedError._listener = lambda error: recorder.send(
        Step(Kind.UNSUPPORTED, error.name, place_of(call_site()))
    )
    ending = Step(Kind.END, "exits with status 0")
    try:
        job.program.run()
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else int(error.code is not None)
        ending.name = f"exits with status {status:d}"
        if not isinstance(error.code, int | None):
            print(error.code, file=sys.stderr)
    except BaseException as error:
        ending = Step(Kind.END, f"raises {type(error).__name__}", print_traceback(error))
    recorder.send(ending)
    recorder.close()


def print_traceback(error: BaseException) -> Place | None:
    """With the program's frames alone. Returns the innermost."""
    summary = traceback.TracebackException.from_exception(error)
    # Cython adds frames of its own, with paths relative to where CuPy was built.
    summary.stack[:] = [
        frame
        for frame in summary.stack
        if is_user_file(frame.filename) and not frame.filename.endswith((".pyx", ".pxi", ".pxd"))
    ]
    print(*summary.format(), sep="", end="", file=sys.stderr)
    if not summary.stack:
        return None
    return Place(summary.stack[-1].filename, summary.stack[-1].lineno or 0)


def _die_with_parent(lifeline: int) -> None:
    """When the pipe's other end closes, Linux kills this process group, whatever it is doing."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def serve(descriptor: int, lifeline: int) -> None:
    os.set_inheritable(descriptor, False)
    _die_with_parent(lifeline)
    connection = Connection(descriptor)
    job: Job = connection.recv()
    try:
        if job.files is not None:
            job.files.enter()
        recorder, setup = _start(job, connection)
    except OracleUnavailableError as error:
        connection.send(str(error))
        return
    except Exception as error:
        connection.send(f"the run on {job.side} did not start: {type(error).__name__}: {error}")
        return
    connection.send(setup)
    connection.recv()  # The program starts only once both sides are ready.
    _run(job, recorder)


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]))
