"""The key-value store of a rank on a Dask worker, which the other ranks cannot reach."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from gpufake.errors import UnsupportedError
from gpufake.torch._distributed.work import native

_READS = (
    *("add", "barrier", "check", "compare_set", "delete_key", "get", "list_keys", "multi_get"),
    *("num_keys", "queue_len", "queue_pop", "queue_push", "wait"),
)


class _WriteOnlyStore(native.Store):  # type: ignore[misc]
    """Whatever is read might have been written by another rank, so nothing can be."""

    def set(self, key: str, value: Any) -> None:
        pass

    def clone(self) -> _WriteOnlyStore:
        return self


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        subject = f"torch.distributed.Store.{name} in a rank on a Dask worker"
        raise UnsupportedError(subject, "run it without --scheduler")

    return refuse


for _name in _READS:
    setattr(_WriteOnlyStore, _name, _refusal(_name))


@functools.cache
def remote_store() -> Any:
    """C++ does not keep the Python half of a store alive, so the cache does."""
    return _WriteOnlyStore()
