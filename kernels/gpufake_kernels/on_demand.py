"""Runs one source either as plain Python or compiled by numba, which is imported on first need.

Mark with `@jitable` every function that compiled code calls. It stays an ordinary function, and
may be imported into any other routine's module. Wrap an entry point in `Routine` to compile it.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import threading
import types
import zlib
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Routines do no input or output, so these can come only from a damaged cache or a full disk.
_CACHE_FAULTS = (OSError, EOFError, pickle.UnpicklingError)

_lock = threading.Lock()
_unregistered: list[Callable[..., Any]] = []
_source_files: set[str] = set()


def jitable(function: _Function) -> _Function:
    """Let compiled code call `function`. Python callers pay nothing: it is returned as it is."""
    _unregistered.append(function)
    _source_files.add(function.__code__.co_filename)
    return function


class Routine(Generic[_Arguments, _Result]):
    """An entry point with two forms, `uncompiled` and `compiled`. The caller chooses by size."""

    def __init__(self, function: Callable[_Arguments, _Result]) -> None:
        self.uncompiled = function
        self._dispatcher: Any = None

    @property
    def is_loaded(self) -> bool:
        """Whether the cost of importing numba and loading this routine is already paid."""
        return self._dispatcher is not None

    def compiled(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        """Call the compiled form. Pass NumPy arrays where the uncompiled form takes sequences."""
        if self._dispatcher is None:
            self._dispatcher = _compile(self.uncompiled, cache=True)
        result: _Result
        try:
            result = self._dispatcher(*args, **kwargs)
        except _CACHE_FAULTS:
            with contextlib.suppress(*_CACHE_FAULTS, AttributeError):
                self._dispatcher.recompile()  # Empties the index, so the next process can save.
            self._dispatcher = _compile(self.uncompiled, cache=False)
            result = self._dispatcher(*args, **kwargs)
        return result


def _compile(function: Callable[..., Any], *, cache: bool) -> Any:
    import numba.extending

    with _lock:
        while _unregistered:
            numba.extending.register_jitable(_unregistered.pop())
    if cache:
        # numba tries NUMBA_CACHE_DIR, the package's directory, then the user's cache directory,
        # and raises RuntimeError if it can write to none of them.
        with contextlib.suppress(RuntimeError, OSError):
            return numba.njit(cache=True, nogil=True)(_named_after_sources(function))
    return numba.njit(nogil=True)(function)


def _named_after_sources(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of `function` whose name, and so whose cache file, follows its helpers' text.

    numba watches only the entry point's own file, and would keep running an old copy of a helper
    that lives in another.
    """
    package = os.path.dirname(__file__)
    # The whole package counts, so that the name does not depend on what has been imported so far.
    paths = {os.path.join(package, name) for name in os.listdir(package) if name.endswith(".py")}
    checksum = 0
    for path in sorted(paths | _source_files):
        with open(path, "rb") as file:
            checksum = zlib.crc32(file.read(), checksum)
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__qualname__ = f"{function.__qualname__}_{checksum:08x}"
    return copy
