"""Follows the program's tasks: their lines, and the out-of-memory errors that it never asked for.

A task's exception waits in a holder, such as a `Future`. Only its description is kept here, since
the exception would keep the task's arrays alive.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from gpufake.cli.hooks import until_shutdown
from gpufake.report.failures import Failure, failure_from, is_out_of_memory
from gpufake.session import Machine
from gpufake.sites import Site, call_site, charge_thread_to
from gpufake.torch._importing import when_imported


@dataclass
class _Outcome:
    """Of one holder. A program may give a task up before it fails."""

    failure: Failure | None = None
    is_claimed: bool = False


class Tasks:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._failed: dict[int, _Outcome] = {}
        self._record = until_shutdown(self._record_now)
        self._claim = until_shutdown(self._claim_now)
        os.register_at_fork(after_in_child=self._failed.clear)
        when_imported("concurrent.futures._base", self._watch_futures)
        when_imported("concurrent.futures.thread", _charge_tasks_to_their_lines)
        when_imported("multiprocessing.pool", self._watch_pools)
        when_imported("asyncio.base_events", self._watch_loops)

    def uncollected(self) -> Failure | None:
        """The first, if there is any."""
        return next(
            (each.failure for each in [*self._failed.values()] if not each.is_claimed), None
        )

    def _record_now(self, holder: object, error: object) -> None:
        if isinstance(error, BaseException) and is_out_of_memory(error):
            outcome = _outcome(holder)
            # One from another process has no traceback, and this machine knows nothing of it.
            explain = self._machine._explain if error.__traceback__ else failure_from
            outcome.failure = outcome.failure or explain(error)
            self._failed[id(outcome)] = outcome

    def _claim_now(self, holder: object, error: BaseException | None = None) -> None:
        """The program has been given this error or, with none, has given the task up."""
        if error is None or is_out_of_memory(error):
            outcome = _outcome(holder)
            outcome.is_claimed = True
            self._failed.pop(id(outcome), None)

    def _watch_futures(self, module: ModuleType) -> None:
        future, get_frame, own_names = module.Future, sys._getframe, vars(module)
        exception = future.exception

        @functools.wraps(exception)
        def claim_exception(holder: Any, timeout: float | None = None) -> Any:
            error = exception(holder, timeout)
            if error is not None and get_frame(1).f_globals is not own_names:  # `wait` only peeks.
                self._claim(holder, error)
            return error

        future.exception = claim_exception
        _precede(future, "set_exception", lambda holder, exception: self._record(holder, exception))
        # `Executor.map` cancels the remaining tasks once one has raised.
        _precede(future, "cancel", lambda holder, *_, **__: self._claim(holder))
        self._claim_what_it_raises(future, "result")

    def _watch_pools(self, module: ModuleType) -> None:
        def record(holder: Any, index: int, result: tuple[bool, object]) -> None:
            if not result[0] and not getattr(holder, "_error_callback", None):
                self._record(holder, result[1])

        for name in ("ApplyResult", "MapResult", "IMapIterator", "IMapUnorderedIterator"):
            _precede(getattr(module, name), "_set", record)
        self._claim_what_it_raises(module.ApplyResult, "get")
        self._claim_what_it_raises(module.IMapIterator, "next")
        self._claim_what_it_raises(module.IMapIterator, "__next__")

    def _watch_loops(self, module: ModuleType) -> None:
        """asyncio itself says when an exception was never retrieved."""
        _precede(
            module.BaseEventLoop,
            "default_exception_handler",
            lambda loop, context: self._record(loop, context.get("exception")),
        )

    def _claim_what_it_raises(self, owner: type, name: str) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def claiming(holder: Any, *arguments: Any, **options: Any) -> Any:
            try:
                return method(holder, *arguments, **options)
            except Exception as error:
                self._claim(holder, error)
                raise
            finally:
                del holder  # Or the traceback closes a cycle, which keeps the task's arrays alive.

        setattr(owner, name, claiming)


def _charge_tasks_to_their_lines(module: ModuleType) -> None:
    """A library's thread has none of the user's lines on its stack, as when it loads weights."""
    submit = module.ThreadPoolExecutor.submit

    def run(site: Site, task: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        charge_thread_to(site)
        return task(*arguments, **options)

    @functools.wraps(submit)
    def submit_with_line(pool: Any, task: Any, /, *arguments: Any, **options: Any) -> Any:
        return submit(pool, run, call_site(), task, *arguments, **options)

    module.ThreadPoolExecutor.submit = submit_with_line


def _outcome(holder: object) -> _Outcome:
    outcome: _Outcome = vars(holder).setdefault("_gpufake_outcome", _Outcome())
    return outcome


def _precede(owner: type, name: str, hook: Callable[..., None]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def preceded(*arguments: Any, **options: Any) -> Any:
        hook(*arguments, **options)
        return method(*arguments, **options)

    setattr(owner, name, preceded)
