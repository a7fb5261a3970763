"""Collectives of Python objects. PyTorch's own code would try to unpickle placeholder bytes."""

from __future__ import annotations

import functools
import inspect
import pickle
from collections.abc import Callable
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.torch._distributed.groups import c10d, is_modelled, replace
from gpufake.torch._handlers.transfers import download


def _gather(group: Any, item: object, targets: list[Any] | None) -> None:
    """Every rank is taken to hold what this one does."""
    data = pickle.dumps(item)
    if c10d._get_object_coll_device(group) == "cuda":
        sent = torch.empty(len(data), dtype=torch.uint8, device="cuda")
        received = sent.new_empty(len(data) * group.size())
        group._allgather_base(received, sent).wait()
        download(received, "a collective of Python objects")
    if targets is None:
        return
    for rank in range(group.size()):
        targets[rank] = pickle.loads(data)
    if group.size() > 1:
        runtime = current().runtime
        message = "the other ranks' objects are not known, so the program got copies of its own"
        runtime.note_placeholder(message)


def _is_root(group: Any, given: dict[str, Any], role: str) -> bool:
    if given.get(f"group_{role}") is not None:
        return bool(given[f"group_{role}"] == group.rank())
    return bool((given.get(role) or 0) == c10d.get_rank())


def _all_gather(group: Any, given: dict[str, Any], original: Callable[[], Any]) -> None:
    _gather(group, given["obj"], given["object_list"])


def _gather_to_root(group: Any, given: dict[str, Any], original: Callable[[], Any]) -> None:
    targets = given.get("object_gather_list")
    c10d._validate_output_list_for_rank(0, 0 if _is_root(group, given, "dst") else 1, targets)
    _gather(group, given["obj"], targets)


def _broadcast(group: Any, given: dict[str, Any], original: Callable[[], Any]) -> None:
    if not _is_root(group, given, "src"):
        _receive(group, given, original)
    if c10d._get_object_coll_device(group) == "cuda":
        original()


def _scatter(group: Any, given: dict[str, Any], original: Callable[[], Any]) -> None:
    if not _is_root(group, given, "src"):
        _receive(group, given, original)
    if (items := given.get("scatter_object_input_list")) is None:
        raise ValueError("source rank must provide non-None scatter_object_input_list")
    _gather(group, items[group.rank()], None)
    given["scatter_object_output_list"][0] = pickle.loads(pickle.dumps(items[group.rank()]))


def _receive(group: Any, given: dict[str, Any], original: Callable[[], Any]) -> None:
    raise UnsupportedError("receiving Python objects from another rank", "only one rank is played")


def _take_over(name: str, modelled: Callable[..., None]) -> None:
    original = getattr(c10d, name)

    @functools.wraps(original)
    def collective(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        group = given.get("group") or c10d._get_default_group()
        if c10d._rank_not_in_group(group) or not is_modelled(group):
            return original(*args, **kwargs)
        return modelled(group, given, lambda: original(*args, **kwargs))

    replace(name, collective)


def patch_object_collectives() -> None:
    _take_over("all_gather_object", _all_gather)
    _take_over("gather_object", _gather_to_root)
    _take_over("broadcast_object_list", _broadcast)
    _take_over("scatter_object_list", _scatter)
    _take_over("recv_object_list", _receive)
