"""Compiles every kernel with line information, so that findings can name a line of Python."""

from __future__ import annotations

import re
import warnings
from typing import Any

from numba.cuda.compiler import compile_cuda
from numba.cuda.core.errors import NumbaDebugInfoWarning
from numba.cuda.cudadrv.nvvm import compile_ir

_DEBUG_FLAG = re.compile(r'i32 2(?=, !"Debug Info Version")')
_FUNCTION = re.compile(r"^define .*!dbg (!\d+)(?s:.*?)^}", re.MULTILINE)
_CALL_WITHOUT_LINE = re.compile(r'^ +(%\S+ = )?call (?!.*!dbg).*@".*$', re.MULTILINE)


def compile_with_lines(*args: Any, **options: Any) -> Any:
    if options.get("lineinfo") or options.get("debug"):
        return compile_cuda(*args, **options)
    with warnings.catch_warnings():  # The program did not ask for lines.
        warnings.simplefilter("ignore", NumbaDebugInfoWarning)
        return compile_cuda(*args, **options | {"lineinfo": True})


def compile_for_linking(modules: str | list[str], **options: Any) -> Any:
    """`nvvm.compile_ir`. Link-time optimisation would refuse numba's lines beside NVRTC's."""
    if "gen-lto" in options:
        modules = list(map(_mended, [modules] if isinstance(modules, str) else modules))
    return compile_ir(modules, **options)


def _mended(module: str) -> str:
    """Both sides must merge their debug flag in one way, and each inlined call needs a place."""

    def place_calls(function: re.Match[str]) -> str:
        place = f", !dbg !DILocation(line: 0, scope: {function[1]})"
        return _CALL_WITHOUT_LINE.sub(lambda call: call[0] + place, function[0])

    return _FUNCTION.sub(place_calls, _DEBUG_FLAG.sub("i32 1", module))
