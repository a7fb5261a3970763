"""Files of placeholders go to a scratch folder, and the program finds them there by their paths.

Programs often check, rename or copy a checkpoint that they have just written. So from the first
diversion on, the functions that do so treat a diverted file as if it were where it was meant to
be. `open` does not, which keeps its bytes from reaching a real file.
"""

from __future__ import annotations

import atexit
import errno
import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

from gpufake.machine.runtime import current
from gpufake.torch import _safekeeping

#: The scratch file for each real path.
_diverted: dict[str, str] = {}


def is_path(target: Any) -> bool:
    return isinstance(target, str | os.PathLike)


def divert(path: Any) -> str:
    """Where to write in the place of `path`. It fails where writing to `path` would."""
    if code := _write_error(_key(path)):
        raise OSError(code, os.strerror(code), os.fsdecode(path))
    forget(path)
    folder = tempfile.mkdtemp(dir=_scratch_folder())
    scratch = _diverted[_key(path)] = os.path.join(folder, os.path.basename(_key(path)))
    note(f"its path is untouched; it went to {_scratch_folder()} until the run ends")
    return scratch


def note(outcome: str) -> None:
    current().runtime.note("diverted", "warning", outcome)
    _safekeeping.note_placeholder_checkpoint(current().runtime)


def redirected(path: Any) -> Any:
    """The file to read for `path`."""
    return _diverted.get(_key(path), path) if _diverted and is_path(path) else path


def is_diverted(path: Any) -> bool:
    return redirected(path) is not path


def forget(path: Any) -> None:
    """Say that `path` has been written with true values, or removed."""
    if is_diverted(path):
        shutil.rmtree(os.path.dirname(_diverted.pop(_key(path))), ignore_errors=True)


def _write_error(path: str) -> int:
    if os.path.isdir(path):
        return errno.EISDIR
    if not os.path.isdir(folder := os.path.dirname(path)):
        return errno.ENOENT
    # Unlike `exists`, `lexists` does not see a diverted file.
    return 0 if os.access(path if os.path.lexists(path) else folder, os.W_OK) else errno.EACCES


def _key(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path))


@functools.cache
def _scratch_folder() -> str:
    folder, owner = tempfile.mkdtemp(prefix="gpufake-placeholders-"), os.getpid()
    atexit.register(_remove_scratch, folder, owner)
    for module, names, replacement in (
        (os, ("stat",), _stat),
        (os, ("remove", "unlink"), _remove),
        (os, ("rename", "replace"), _rename),
        (shutil, ("copyfile", "copy", "copy2"), _copy),
    ):
        for name in names:
            wrap(module, name, replacement)
    return folder


def _remove_scratch(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # Not in a forked child.
        shutil.rmtree(folder, ignore_errors=True)


class _Wrapper(functools.partial[Any]):
    """Like a built-in function, it never becomes a method, and is pickled by its name."""

    __name__: str

    def __reduce__(self) -> str:
        return self.__name__


def wrap(module: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Replace a function by one that gets the original as its first argument."""
    original = getattr(module, name)
    wrapper = functools.wraps(original)(_Wrapper(replacement, original))
    wrapper.__module__ = module.__name__
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in abilities:
            abilities.add(wrapper)
    setattr(module, name, wrapper)


def _stat(stat: Callable[..., Any], path: Any, **options: Any) -> Any:
    return stat(path if options.get("dir_fd") else redirected(path), **options)


def _remove(remove: Callable[..., None], path: Any, **options: Any) -> None:
    if is_diverted(path) and not options.get("dir_fd"):
        forget(path)
    else:
        remove(path, **options)


def _rename(rename: Callable[..., None], src: Any, dst: Any, **options: Any) -> None:
    if any(options.values()) or not (is_path(src) and is_path(dst)):
        rename(src, dst, **options)
        return
    old, new = _key(src), _key(dst)
    if old not in _diverted:
        rename(src, dst)
    elif not os.path.isdir(os.path.dirname(new)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fsdecode(dst))
    if old != new:
        forget(dst)
    for path in [each for each in _diverted if each == old or each.startswith(old + os.sep)]:
        _diverted[new + path.removeprefix(old)] = _diverted.pop(path)


def _copy(copy: Callable[..., Any], src: Any, dst: Any, **options: Any) -> Any:
    if not is_diverted(src):
        written = copy(src, dst, **options)
        forget(written)
        return written
    if os.path.isdir(dst):
        dst = os.path.join(dst, os.path.basename(src))
    if _key(src) == _key(dst):
        raise shutil.SameFileError(f"{src!r} and {dst!r} are the same file")
    os.link(redirected(src), divert(dst))
    return dst
