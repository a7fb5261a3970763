"""How a program went wrong, kept as plain data so that no frame or array stays alive."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpufake.analysis.memory_figures import Exhaustion
from gpufake.errors import DeviceMemoryError, UnsupportedError
from gpufake.sites import Site, is_user_file, site_at


@dataclass(frozen=True)
class Frame:
    site: Site
    function: str


@dataclass(frozen=True)
class Failure:
    #: "error", "out-of-memory", "unsupported" or "interrupted".
    status: str
    #: The exception's class, or the signal's name.
    type: str
    message: str
    #: The user's frames, outermost first.
    frames: tuple[Frame, ...] = ()
    traceback: str = ""
    #: The last read before the failure that was answered with a placeholder.
    placeholder_read: Site | None = None
    #: The name of the device that ran out of memory, and the allocation that failed there.
    exhaustion: tuple[str, Exhaustion] | None = None
    #: In a job, the rank that failed first.
    rank: int | None = None

    def blaming(self, steered_at: Site | None, sized_at: Site | None) -> Failure:
        """With the last placeholder that it can depend on."""
        blamed = sized_at if self.status == "out-of-memory" else steered_at
        return replace(self, placeholder_read=blamed)


def failure_from(error: BaseException) -> Failure | None:
    """None for an exception that is an orderly way to finish."""
    if isinstance(error, GeneratorExit):
        return None
    if isinstance(error, SystemExit):
        if isinstance(error.code, int | None):
            return exit_failure(error.code) if error.code else None
        return Failure("error", "SystemExit", _message(error))
    summary = _summarize(error)
    frames = [Frame(site_at(each.filename, each.lineno or 0), each.name) for each in summary.stack]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        frames.append(Frame(site_at(str(error.filename), error.lineno), "<module>"))
    text = "".join(summary.format())
    return Failure(_status(error), type(error).__name__, _message(error), tuple(frames), text)


def exit_failure(code: int) -> Failure:
    return Failure("error", "SystemExit", f"the program exited with status {code}")


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its message could not be made>"


def _status(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if unsupported_cause(error) is not None:
        return "unsupported"
    return "out-of-memory" if is_out_of_memory(error) else "error"


def is_out_of_memory(error: BaseException) -> bool:
    # PyTorch's error comes from another process as PyTorch's own class.
    return any(
        isinstance(cause, DeviceMemoryError)
        or (type(cause).__module__, type(cause).__name__) == ("torch", "OutOfMemoryError")
        for cause in _causes(error)
    )


def unsupported_cause(error: BaseException) -> UnsupportedError | None:
    return next((each for each in _causes(error) if isinstance(each, UnsupportedError)), None)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that it wraps on purpose."""
    pending, seen = [error], set()
    while pending:
        if id(error := pending.pop()) not in seen:
            seen.add(id(error))
            yield error
            if error.__cause__ is not None:
                pending.append(error.__cause__)
            if isinstance(error, BaseExceptionGroup):
                pending += error.exceptions


def _summarize(error: BaseException) -> traceback.TracebackException:
    """The error and all that are chained to it, with the user's frames only."""
    summary = traceback.TracebackException.from_exception(error, lookup_lines=False)
    pending = [summary]
    while pending:
        current = pending.pop()
        current.stack[:] = [frame for frame in current.stack if is_user_file(frame.filename)]
        while (context := current.__context__) is not None and _is_internal(context):
            current.__context__ = context.__context__
        pending += filter(None, (current.__cause__, current.__context__))
        pending += current.exceptions or ()
    return summary


def _is_internal(summary: traceback.TracebackException) -> bool:
    """Whether the error was raised and caught without ever reaching the user's code."""
    return bool(summary.stack) and not any(is_user_file(each.filename) for each in summary.stack)
