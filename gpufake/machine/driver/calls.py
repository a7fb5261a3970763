"""Decides what becomes of each call that reaches the stand-in driver."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any, Final

from gpufake.errors import UnsupportedError
from gpufake.machine.driver.queries import NOT_KNOWN, query_named
from gpufake.machine.runtime import current
from gpufake.sites import call_site, calling_library, installed_package, is_user_file, site_at
from gpufake_kernels import driver
from gpufake_kernels.native import BuildError

#: Libraries take this error for "no GPU", and its words show where a later failure came from.
_STUB_LIBRARY: Final = 34
_STUB_WORDS = re.compile("stub.?library|CUDA (runtime )?error:? 34", re.IGNORECASE)
_NVML_NOT_SUPPORTED: Final = 3
_EXIT_UNSUPPORTED: Final = 3
#: A runtime asks for this as it starts, whichever of its functions was called.
_RUNTIME_STARTS: Final = "cuGetExportTable"
#: For functions that no program's source mentions.
_PLAINLY = {
    _RUNTIME_STARTS: "the CUDA runtime",
    "cudaGetDriverEntryPoint": "the CUDA driver",
    "__cuda": "cudaLaunchKernel",
}
_IS_QUESTION = re.compile("^cu.*(Get|Query)|^nvml")
#: They do their work without a GPU, and only look for one. The first holds PyTorch's profiler.
_NEED_NO_GPU = ("libtorch_cpu", "libcupti", "libnvrtc", "libnvJitLink")
_NVML_BINDINGS = ("pynvml", "py3nvml", "nvidia_smi", "cuda")
_PYTHON = ("python", "libpython", "libffi", "_ctypes")
_RELAYS = ("libcudart", "libc.", "libstdc++", "libpthread", "libc10", "libtorch", "ld-")
_WRONG_WHEEL = re.compile(r"(libc10_cuda|libtorch_cuda|libcu[a-zA-Z]+)\.so[.\d]*: cannot open")
_NOT_RUN = "gpufake cannot run compiled CUDA code"

#: Each is given the refusal that a library has answered by calling `exit`, before the process ends.
exit_listeners: list[Callable[[UnsupportedError], None]] = []
#: The libraries whose runtime found no GPU as they were imported. It never asks again.
_turned_away: dict[str, None] = {}
#: The latest question that a library was given an error for, if any.
_unanswered: list[str] = []


class _Thread(threading.local):
    #: To be raised as soon as compiled code returns.
    refusal: UnsupportedError | None = None


_thread = _Thread()


@functools.cache
def stand_in() -> None:
    """For the rest of the process. Without a C compiler, calls find whatever the machine has."""
    with contextlib.suppress(BuildError):
        _library().gpufake_connect(_ANSWER, _ON_EXIT)
        atexit.register(_library().gpufake_connect, None, None)


_library = functools.cache(driver.load)


def cause_of(error: BaseException) -> tuple[str, str] | None:
    """What is unsupported, and why, if an error is only the consequence of having no GPU."""
    if isinstance(error, UnsupportedError) or not isinstance(error, Exception | SystemExit):
        return None
    text = "".join(traceback.format_exception_only(error))
    if _turned_away and _STUB_WORDS.search(text):
        return _after_probe()
    if _unanswered and type(error).__name__ == "NVMLError_NotSupported":
        return _unanswered[0], NOT_KNOWN
    if isinstance(error, ImportError | OSError) and (missing := _WRONG_WHEEL.search(text)):
        name = getattr(error, "name", None) or "a library"
        return f"{name}, which is linked to {missing[1]}", _NOT_RUN
    return None


def _after_probe() -> tuple[str, str]:
    return f"the CUDA runtime, called by {' or '.join(_turned_away)}", _NOT_RUN


def _answer(pointer: Any, is_late: int) -> int:
    """A late call came from a library's own thread, and has already failed."""
    call: driver.Call = pointer.contents
    name = call.name.decode()
    is_nvml = name.startswith("nvml")
    failure = _NVML_NOT_SUPPORTED if is_nvml else _STUB_LIBRARY
    files = list(_callers(call))
    if files and os.path.basename(files[0]).startswith(_NEED_NO_GPU):
        if name != "cudaGetDeviceCount" or is_late:
            return failure
        ctypes.c_int.from_address(call.arguments[0]).value = 0  # An error would be logged.
        return 0
    query = None if is_late else query_named(name)
    if query is not None and (status := query(*call.arguments)) is not None:
        return status

    frame = sys._getframe().f_back
    monitor = _monitor(frame) if is_nvml else None
    library = monitor or _library_among(files) or calling_library()
    subject = next((plain for start, plain in _PLAINLY.items() if name.startswith(start)), name)
    subject += f", called by {library}" if library else ""
    if monitor or (_IS_QUESTION.search(name) and is_importing(frame)):
        _turn_away(name, subject, library)
    elif _thread.refusal is None:
        reason = NOT_KNOWN if is_nvml else _NOT_RUN
        where = " on its own thread, at or before this line" if is_late else _program_line(frame)
        _refuse(UnsupportedError(subject + where, reason), frame)
    return failure


def _callers(call: driver.Call) -> Iterator[str]:
    """The files of the compiled code between the stand-in and Python, innermost first."""
    own, *files = (_file_at(address) for address in call.frames[: call.depth])
    for file in files:
        if file == sys.orig_argv[0] or os.path.basename(file).startswith(_PYTHON):
            return
        if file and file != own:
            yield file


@functools.lru_cache(maxsize=1024)
def _file_at(address: int | None) -> str:
    return os.fsdecode(_library().gpufake_file_at(address) or b"")


def _library_among(files: list[str]) -> str | None:
    """The outermost, since an extension may get here through cuBLAS."""
    named = [each for each in files if not os.path.basename(each).startswith(_RELAYS)] or files[:1]
    if not named:
        return None
    package, file = installed_package(named[-1]), os.path.basename(named[-1])
    if package == "cuda":  # A namespace, whose files' names mean nothing to a program.
        return ".".join(named[-1].rpartition("-packages" + os.sep)[2].split(os.sep)[:2])
    return file if package in (None, file) else f"{package}'s {file}"


def _program_line(frame: FrameType | None) -> str:
    """A finding is filed under the innermost line, which may be deep in a library."""
    for each, line in traceback.walk_stack(frame) if frame else ():
        file = each.f_code.co_filename
        if is_user_file(file) and installed_package(file) is None:
            site = site_at(file, line)
            return "" if site == call_site() else f", from {site}"
    return ""


def _monitor(frame: FrameType | None) -> str | None:
    """The installed library that asks NVML, such as a logger of metrics. None for the program."""
    for each, _ in traceback.walk_stack(frame) if frame else ():
        file = each.f_code.co_filename
        if is_user_file(file) and (package := installed_package(file)) not in _NVML_BINDINGS:
            return package
    return None


def is_importing(frame: FrameType | None) -> bool:
    """Whether the innermost module that is running is being imported, and is not the program."""
    while frame is not None:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            return True
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
            return False
        frame = frame.f_back
    return False


def _turn_away(name: str, subject: str, library: str | None) -> None:
    """Libraries that look for a GPU as they load, or watch one, expect that this may fail."""
    runtime = current().runtime
    if name != _RUNTIME_STARTS:
        _unanswered[:] = [subject]
        runtime.note("skipped", "note", f"an error was the answer to {subject}")
    elif (library := library or "a library") not in _turned_away:
        _turned_away[library] = None
        _watch_exit()
        message = f"{library} found no GPU as it was imported, and its later CUDA calls fail unseen"
        runtime.note("skipped", "warning", message)


def _refuse(error: UnsupportedError, frame: FrameType | None) -> None:
    """The library gets an error code first, which it may ignore, raise, or die of."""
    _watch_exit()
    current().runtime.note_exposure()
    if frame is None:
        return

    def raise_on_return(traced: FrameType, event: str, argument: object) -> None:
        if traced is frame:  # Python turns tracing off when a trace function raises.
            _thread.refusal, frame.f_trace_opcodes = None, False
            raise error

    # No exception can pass through C. This one also replaces any that the library raises.
    _thread.refusal, frame.f_trace, frame.f_trace_opcodes = error, raise_on_return, True
    sys.settrace(lambda *_: None)


@functools.cache
def _watch_exit() -> None:
    _library().gpufake_watch_exit()


def _on_exit() -> None:
    """Compiled code has called `exit`, which would end the process as if the program had failed."""
    error = _thread.refusal or (UnsupportedError(*_after_probe()) if _turned_away else None)
    if error is None:
        return
    for frame, line in traceback.walk_stack(sys._getframe().f_back):
        error.__traceback__ = TracebackType(error.__traceback__, frame, frame.f_lasti, line)
    for listener in exit_listeners or [traceback.print_exception]:
        listener(error)
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(_EXIT_UNSUPPORTED)


_ANSWER, _ON_EXIT = driver.Answer(_answer), driver.OnExit(_on_exit)
