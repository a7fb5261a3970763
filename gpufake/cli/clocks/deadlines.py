"""asyncio keeps real time, and is the one part of the standard library that takes deadlines.

Those that the program gives it, or gets from it, are on the program's clock.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from gpufake.cli.clocks.callers import is_told_modelled_time
from gpufake.cli.clocks.program_clock import ProgramClock
from gpufake.torch._importing import when_imported


def translate(clock: ProgramClock) -> None:
    def lead() -> float:
        return (clock.now() - time.monotonic_ns()) / 1e9

    def taking(function: Callable[..., Any], position: int) -> Callable[..., Any]:
        @functools.wraps(function)
        def take(*arguments: Any, **options: Any) -> Any:
            given = list(arguments)
            if is_told_modelled_time(sys._getframe().f_back):
                if options.get("when") is not None:
                    options["when"] -= lead()
                elif len(given) > position and given[position] is not None:
                    given[position] -= lead()
            return function(*given, **options)

        return take

    def giving(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def give(self: Any) -> Any:
            when = function(self)
            if when is None or not is_told_modelled_time(sys._getframe().f_back):
                return when
            return when + lead()

        return give

    def patch(asyncio: ModuleType) -> None:
        loop, timeout, handle = asyncio.BaseEventLoop, asyncio.Timeout, asyncio.TimerHandle
        real_time = loop.time

        @functools.wraps(real_time)
        def loop_time(self: Any) -> Any:
            if is_told_modelled_time(sys._getframe().f_back):
                return clock.now() / 1e9
            return real_time(self)

        loop.time, loop.call_at = loop_time, taking(loop.call_at, 1)
        timeout.__init__ = taking(timeout.__init__, 1)
        timeout.reschedule = taking(timeout.reschedule, 1)
        timeout.when, handle.when = giving(timeout.when), giving(handle.when)
        timeout_at = taking(asyncio.timeout_at, 0)
        vars(asyncio)["timeout_at"] = asyncio.timeouts.timeout_at = timeout_at

    when_imported("asyncio", patch)
