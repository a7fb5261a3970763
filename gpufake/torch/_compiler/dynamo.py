"""Keeps gpufake's own Python out of Dynamo's sight, and notes graph breaks and recompiles."""

from __future__ import annotations

import atexit
import os
import re
from collections.abc import Callable, Iterable
from traceback import FrameSummary
from types import FunctionType, ModuleType
from typing import Any

import torch

from gpufake.machine.runtime import current
from gpufake.sites import Site, call_site, innermost_of, is_own_file
from gpufake.torch import _patches
from gpufake.torch._compiler.machines import note_compiling
from gpufake.torch._supplying import wrap

#: These stand between the program and PyTorch, so what they call may have to be compiled.
_PATCHES = os.path.dirname(_patches.__file__) + os.sep
_MAX_REASON = 200
_COMPILE_ID = re.compile(r"^[\d/-]+: ")
_GAVE_UP = "it has been compiled too many times, so Dynamo runs it eagerly from now on"


def patch(dynamo: ModuleType) -> None:
    from torch._dynamo import convert_frame, symbolic_convert, trace_rules
    from torch._dynamo.variables import builder

    wrap(convert_frame.CatchErrorsWrapper, "__call__", _unless_own_frame)
    wrap(trace_rules, "check_file", _skipping_own_files)
    wrap(builder.VariableBuilder, "_wrap", _as_the_original)
    wrap(symbolic_convert.InstructionTranslatorBase, "log_graph_break", _noting_graph_break)
    wrap(convert_frame, "get_and_maybe_log_recompilation_reasons", _noting_recompile)
    wrap(convert_frame, "exceeds_recompile_limit", _noting_limit)
    # Our kernels keep Dynamo's modules alive so long that these would run after their globals go.
    atexit.register(dynamo.utils.CleanupManager.instance.refs.clear)


def _unless_own_frame(convert: Callable[..., Any], self: Any, frame: Any, *rest: Any) -> Any:
    """An eager operator between two graphs calls our kernel while Dynamo is watching frames."""
    from torch._C._dynamo.eval_frame import _FrameAction as FrameAction
    from torch._C._dynamo.eval_frame import _FrameExecStrategy as FrameExecStrategy
    from torch._dynamo.types import ConvertFrameReturn

    if not is_own_file(file := frame.f_code.co_filename):
        note_compiling()
        return convert(self, frame, *rest)
    callees = FrameAction.DEFAULT if file.startswith(_PATCHES) else FrameAction.SKIP
    return ConvertFrameReturn(frame_exec_strategy=FrameExecStrategy(FrameAction.SKIP, callees))


def _skipping_own_files(
    check: Callable[..., Any], filename: str | None, *args: Any, **options: Any
) -> Any:
    if filename is None or not is_own_file(filename):
        return check(filename, *args, **options)
    return torch._dynamo.trace_rules.SkipResult(not filename.startswith(_PATCHES), "gpufake's own")


def _as_the_original(build: Callable[..., Any], builder: Any, value: Any) -> Any:
    """Our wrapper of a function of PyTorch's would break a graph that the function does not."""
    if type(value) is not FunctionType or not hasattr(value, "__wrapped__"):
        return build(builder, value)
    if not is_own_file(value.__code__.co_filename):
        return build(builder, value)
    source = torch._dynamo.source.AttrSource(builder.source, "__wrapped__")
    return type(builder)(builder.tx, source)(value.__wrapped__)


def _noting_graph_break(
    log: Callable[..., None], translator: Any, *args: Any, **options: Any
) -> None:
    given = dict(zip(("code_options", "reason", "exc"), args, strict=False)) | options
    error, reason = given.get("exc"), str(given.get("reason", ""))
    if not getattr(error, "logged", False):
        stack = getattr(error, "real_stack", None) or torch._guards.TracingContext.extract_stack()
        is_ours = any(is_own_file(each.filename) for each in stack) or "gpufake's own" in reason
        if not is_ours:
            message = _first_line(getattr(error, "gb_type", None) or reason)
            current().runtime.note("graph-break", "note", message, _users_line(stack))
    log(translator, *args, **options)


def _noting_recompile(
    find: Callable[..., list[str]], entries: Any, frame: Any, *args: Any, **options: Any
) -> list[str]:
    reasons = find(entries, frame, *args, **options)
    reason = _COMPILE_ID.sub("", _first_line(reasons[0])) if reasons else "a guard failed"
    code = frame.f_code
    site = innermost_of([(code.co_filename, code.co_firstlineno)]) or call_site()
    current().runtime.note("recompile", "note", reason, site)
    return reasons


def _noting_limit(exceeds: Callable[..., Any], *args: Any, **options: Any) -> Any:
    verdict = exceeds(*args, **options)
    if verdict[0]:
        current().runtime.note("recompile", "warning", _GAVE_UP)
    return verdict


def _users_line(stack: Iterable[FrameSummary]) -> Site:
    return innermost_of([(each.filename, each.lineno) for each in stack][::-1]) or call_site()


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0].partition("  # ")[0].rstrip()[:_MAX_REASON]
