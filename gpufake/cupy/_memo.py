"""`cupy.memoize`."""

import functools
from collections.abc import Callable
from typing import Any

from gpufake.machine.runtime import current


class _Memos(dict[Any, Any]):
    """One machine's memoised results, which often hold its arrays."""


def memoize(for_each_device: bool = False) -> Callable[[Any], Any]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def memoised(*args: Any, **kwargs: Any) -> Any:
            context = current()
            memos = context.runtime.extension(_Memos)
            device = context.gpu.index if for_each_device else None
            key = (memoised, device, args, frozenset(kwargs.items()))
            if key not in memos:
                memos.setdefault(key, function(*args, **kwargs))
            return memos[key]

        return memoised

    return decorate


def clear_memo() -> None:
    current().runtime.extension(_Memos).clear()
