"""A pool on a Dask cluster."""

from __future__ import annotations

import contextlib
import logging
import pickle
import pkgutil
import re
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from gpufake import __version__
from gpufake.jobs import remote
from gpufake.jobs.errors import JobLostError, PoolClosedError, PoolError
from gpufake.jobs.pool import Pool
from gpufake.jobs.scope import Scope

#: For the scheduler to answer, and for the workers to answer it.
CONNECT_SECONDS = 5.0
#: For the first worker, since a cluster is often started just before the command.
FIRST_WORKER_SECONDS = 5.0
#: For a worker to come back, once all have died.
NO_WORKER_SECONDS = 30.0
_WATCH_SECONDS = 0.2
_RENEW_SECONDS = remote.LEASE_SECONDS / 6
_ADDRESS = re.compile(r"((tcp|tls)://)?(\[[\da-f:.]+\]|\w[\w.-]*):(?P<port>\d{1,5})", re.A | re.I)


class ClusterPool(Pool):
    """Dask runs a job again if its worker dies, up to the scheduler's `allowed-failures`."""

    def __init__(self, address: str, jobs: int | None = None) -> None:
        self._address = address
        self._id = uuid.uuid4().hex
        self._client = _connect(address)
        try:
            threads = self._check_workers()
        except BaseException:
            self._disconnect()
            raise
        super().__init__(jobs or threads)
        self._is_deserted = False
        self._is_closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _ask(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """A client's own methods wait for ever on a scheduler or worker that has stopped."""

        async def call() -> Any:
            return await method(*arguments, **options)

        return self._client.sync(call, callback_timeout=CONNECT_SECONDS)

    def _check_workers(self) -> int:
        """Returns how many threads they have."""
        deadline = time.monotonic() + FIRST_WORKER_SECONDS
        try:
            while not (threads := self._ask(self._client.nthreads)):
                if time.monotonic() > deadline:
                    start = f"dask worker {self._address}"
                    raise PoolError(f"the cluster has no workers; start one with `{start}`")
                time.sleep(_WATCH_SECONDS)
        except (OSError, CancelledError):
            raise self._scheduler_lost() from None
        # A worker that is slow to answer is checked by its first job.
        for worker, found in self._tell_workers(
            pkgutil.resolve_name, "gpufake:__version__"
        ).items():
            if isinstance(found, ImportError):
                raise _not_installed(f"the worker {worker}", found)
            if isinstance(found, str) and found != __version__:
                raise remote.other_version(worker, found, __version__)
        return int(sum(threads.values()))

    def _tell_workers(self, function: Callable[[str], Any], argument: str) -> dict[str, Any]:
        with contextlib.suppress(Exception, CancelledError):
            return dict(self._ask(self._client.run, function, argument, on_error="return"))
        return {}

    def _watch(self) -> None:
        staffed = renewed = time.monotonic()
        while not self._is_closed.wait(_WATCH_SECONDS):
            with contextlib.suppress(Exception, CancelledError):
                if self._ask(self._client.nthreads):
                    staffed = time.monotonic()
            self._is_deserted = time.monotonic() > staffed + NO_WORKER_SECONDS
            if time.monotonic() > renewed + _RENEW_SECONDS:
                self._tell_workers(remote.renew, self._id)
                renewed = time.monotonic()

    def _perform(self, name: str, job: Callable[[Scope], Any]) -> Any:
        from distributed import KilledWorker

        while True:
            try:
                return self._attempt(name, job)
            except PoolClosedError:
                self._scope.check()  # If we are still open, we were suspended past the lease.
            except KilledWorker as error:
                deaths = error.allowed_failures + 1
                raise JobLostError(f"gave up on {name}: {deaths} workers died running it") from None
            except ImportError as error:
                raise _not_installed("a worker", error) from None
            except Exception as error:
                if isinstance(error, CancelledError) or self._client.status != "running":
                    raise self._scheduler_lost() from None
                raise

    def _attempt(self, name: str, job: Callable[[Scope], Any]) -> Any:
        key = f"gpufake-{uuid.uuid4().hex}"
        future = self._client.submit(
            remote.perform, self._id, __version__, pickle.dumps(job), key=key
        )
        is_done = threading.Event()
        future.add_done_callback(lambda _: is_done.set())
        try:
            while True:
                # A result can still be lost with its worker, and is then computed again.
                if is_done.wait(_WATCH_SECONDS):
                    with contextlib.suppress(TimeoutError):
                        return pickle.loads(self._result(future))
                self._scope.check()
                if self._client.status != "running":
                    raise self._scheduler_lost()
                if self._is_deserted:
                    raise PoolError(
                        f"every worker was lost while running {name}, "
                        f"and none came back in {NO_WORKER_SECONDS:g} s"
                    )
        finally:
            future.release()

    def _result(self, future: Any) -> Any:
        try:
            return self._ask(future.result)
        except TimeoutError:
            raise
        except OSError:
            if future.status == "error":  # The job's own.
                raise
            # Fetching can find the scheduler gone before the client has noticed.
            raise self._scheduler_lost() from None

    def _scheduler_lost(self) -> PoolError:
        return PoolError(f"lost the connection to the scheduler at {self._address}")

    def _shut_down(self) -> None:
        super()._shut_down()
        self._is_closed.set()
        if self._client.status == "running":
            self._tell_workers(remote.release, self._id)
        self._disconnect()

    def _disconnect(self) -> None:
        with contextlib.suppress(OSError, CancelledError):
            self._client.close(timeout=CONNECT_SECONDS)


def _not_installed(worker: str, error: ImportError) -> PoolError:
    return PoolError(f"{worker} cannot import gpufake ({error}); install {__version__} there")


def _connect(address: str) -> Any:
    match = _ADDRESS.fullmatch(address)
    if match is None or not 0 < int(match["port"]) < 1 << 16:
        raise PoolError(
            f"--scheduler {address!r} is not an address; "
            "write HOST:PORT, tcp://HOST:PORT or tls://HOST:PORT"
        )
    try:
        import distributed
    except ImportError:
        raise PoolError(
            "--scheduler needs Dask's `distributed` package: pip install 'gpufake[distributed]'"
        ) from None
    # Dask logs a traceback for each failure that is reported here in one line.
    for logger in ("distributed", "distributed.client", "tornado"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    try:
        scheme, separator, location = address.rpartition("://")
        return distributed.Client(
            scheme.lower() + separator + location, timeout=CONNECT_SECONDS, set_as_default=False
        )
    except Exception as error:
        cause = str(error.__cause__ or error).rpartition(">: ")[2] or "it did not answer"
        raise PoolError(f"cannot reach a Dask scheduler at {address}: {cause}") from None
