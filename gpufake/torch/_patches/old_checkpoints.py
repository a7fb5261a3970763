"""The functions that can destroy a file first give an old checkpoint a spare copy."""

from __future__ import annotations

import builtins
import io
import os
from collections.abc import Callable
from typing import Any

from gpufake.torch._diversion import forget, wrap
from gpufake.torch._safekeeping import before_moving, before_removing, before_writing


def apply() -> None:
    wrap(io, "open", _open)
    builtins.open = io.open
    wrap(os, "open", _open_descriptor)
    for name in ("remove", "unlink"):
        wrap(os, name, _remove)
    for name in ("rename", "replace"):
        wrap(os, name, _rename)


def _open(call: Callable[..., Any], file: Any, mode: Any = "r", *args: Any, **options: Any) -> Any:
    if isinstance(mode, str) and "w" in mode:
        before_writing(file)
        forget(file)
    return call(file, mode, *args, **options)


def _open_descriptor(
    call: Callable[..., int], path: Any, flags: int, *args: Any, **options: Any
) -> int:
    if flags & os.O_TRUNC:
        before_writing(path, options.get("dir_fd"))
    return call(path, flags, *args, **options)


def _remove(call: Callable[..., None], path: Any, **options: Any) -> None:
    before_removing(path, options.get("dir_fd"))
    call(path, **options)


def _rename(call: Callable[..., None], src: Any, dst: Any, **options: Any) -> None:
    before_moving(src, options.get("src_dir_fd"))
    before_removing(dst, options.get("dst_dir_fd"))
    call(src, dst, **options)
