"""The compiled part of dispatch, which is built on first use if this machine can build it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from gpufake import sites
from gpufake.errors import UnsupportedError
from gpufake.machine import events, scopes
from gpufake.meta.storage import storage_ids
from gpufake_kernels import dispatch
from gpufake_kernels.native import BuildError

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: What compiled code may look up by name.
SHARED: dict[str, object] = {
    **{each.__name__: each for each in (events.Allocate, events.Free, events.Label, events.Launch)},
    "has_lines": sites.has_lines,
    "line_of": sites.line_of,
    "is_users_own": sites.is_users_own,
    "called_from": sites.called_from,
    "scope_finders": scopes.finders,
    "storage_ids": storage_ids,
}
try:
    _module, _obstacle = dispatch.load(SHARED), ""
    sites.find_sites_with(_module.walk_stack)
except BuildError as error:
    _obstacle = str(error)


def shortcut(**needed: object) -> Callable[[_Function], _Function]:
    """Put compiled code in front of a function. It takes the usual calls, and passes the rest on.

    The function stays the definition of what a call does, and is all there is with no compiler.
    """
    SHARED.update(needed)
    return lambda function: function if _obstacle else _module.shortcut(function)


def required() -> dispatch.Module:
    """For PyTorch's allocator, whose blocks only compiled code splits and merges."""
    if _obstacle:
        raise UnsupportedError("PyTorch on this machine", _obstacle)
    return _module
