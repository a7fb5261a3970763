"""What the jobs of one pool share on one machine, and who ends their processes."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol, TypeVar

from gpufake.jobs.errors import PoolClosedError

#: How often a job that waits should call `Scope.check`.
POLL_SECONDS = 0.05


class _Closable(Protocol):
    def close(self) -> None: ...


_Resource = TypeVar("_Resource", bound=_Closable)


class Scope:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._is_closed = False
        self._running = 0
        self._idle: dict[Hashable, list[Any]] = {}

    def check(self) -> None:
        """Raises once the pool has closed. A job calls this whenever it waits."""
        if self._is_closed:
            raise PoolClosedError

    def run(self, job: Callable[[Scope], Any]) -> Any:
        with self._changed:
            self.check()
            self._running += 1
        try:
            return job(self)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def borrow(self, key: Hashable, make: Callable[[], _Resource]) -> Iterator[_Resource]:
        """Something slow to start, which later jobs use too unless this one fails."""
        with self._changed:
            idle = self._idle.setdefault(key, [])
            kept = idle.pop() if idle else None
        resource = make() if kept is None else kept
        try:
            yield resource
        except BaseException:
            resource.close()
            raise
        with self._changed:
            idle.append(resource)

    def share(self, key: Hashable, make: Callable[[], _Resource]) -> _Resource:
        """Something that jobs use at the same time. Others wait for `make`, so it must be quick."""
        with self._changed:
            if not (kept := self._idle.setdefault(key, [])):
                kept.append(make())
            resource: _Resource = kept[0]
            return resource

    def close(self) -> None:
        """Returns when the jobs have ended, and all that they kept is closed."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._running)
            for idle in self._idle.values():
                while idle:
                    idle.pop().close()
