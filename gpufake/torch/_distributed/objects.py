"""Collectives of Python objects. Their pickles go to the other ranks whole, whatever their size."""

from __future__ import annotations

import functools
import inspect
import pickle
from collections.abc import Callable
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine import torchrun
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.ranks.calls import Call, Need
from gpufake.machine.ranks.communicators import count_nodes
from gpufake.machine.ranks.world import Contributions
from gpufake.machine.runtime import current
from gpufake.rules.plan import UPDATE
from gpufake.torch._distributed import communicators
from gpufake.torch._distributed.groups import is_modelled, replace
from gpufake.torch._distributed.worlds import c10d, group_of, world
from gpufake.torch._handlers.transfers import download
from gpufake.torch._state import enter
from gpufake.torch._tensors import as_fake

_Arguments = dict[str, Any]
_COPIED = "the objects of the ranks that did not run are not known, so the program got copies"
_NOTHING = object()


def _exchange(call: Call, group: Any, item: object = _NOTHING) -> Contributions[bytes | None]:
    """With NCCL the bytes pass through a GPU's memory, and the host waits for them."""
    call.payload = None if item is _NOTHING else pickle.dumps(item)
    context = None if call.group.is_on_host else enter(torch.cuda.current_device())
    if context is not None:
        communicators.connect(group.group_name, context.gpu.index)
    stream = context.stream if context else None
    answer = world().complete(world().post(call, stream), Need.HOST, stream)
    assert answer is not None
    if context is not None:
        name, members = call.operation.partition("_object")[0], call.group.members
        nbytes = max(len(each or b".") for each in answer.payloads.values())
        carried = torch.empty(
            nbytes * (len(members) if "gather" in name else 1), dtype=torch.uint8, device="cuda"
        )
        fake, network = as_fake(carried), torchrun.stated(torchrun.NETWORK_VARIABLE)
        plan = infer(
            "nccl.collective",
            name,
            len(members),
            count_nodes(members),
            network,
            (fake._layout,),
            (UPDATE,),
        )
        launch(plan, [fake], context=context)
        download(carried, "a collective of Python objects")
    return Contributions(call.group.members, dict(answer.payloads))


def _call(name: str, group: Any, given: _Arguments, role: str = "") -> tuple[Call, int]:
    """With the member that has the `role` of "src" or "dst"."""
    ranks = group_of(group, c10d._get_object_coll_device(group) != "cuda")
    member = given.get(f"group_{role}")
    if member is None:
        member = c10d.get_group_rank(group, given.get(role) or 0) if role else 0
    return Call(ranks, name, {"root": str(ranks.members[member])} if role else {}), member


def _gather(call: Call, group: Any, item: object, targets: list[Any] | None) -> None:
    given = _exchange(call, group, item)
    for member, data in enumerate(given if targets is not None else ()):
        assert targets is not None and data is not None
        targets[member] = pickle.loads(data)
    if given.has_mirrored:
        current().runtime.note_placeholder(_COPIED)


def _all_gather(group: Any, given: _Arguments) -> None:
    _gather(_call("all_gather_object", group, given)[0], group, given["obj"], given["object_list"])


def _gather_to_root(group: Any, given: _Arguments) -> None:
    call, root = _call("gather_object", group, given, "dst")
    targets = given.get("object_gather_list")
    c10d._validate_output_list_for_rank(group.rank(), root, targets)
    _gather(call, group, given["obj"], targets)


def _from_source(call: Call, group: Any, source: int, items: object) -> Any:
    call.source = call.group.members[source]
    given = _exchange(call, group, items if source == group.rank() else _NOTHING)
    if not given.ran(source):
        reason = f"add {call.source} to --ranks"
        raise UnsupportedError("receiving Python objects from a rank that does not run", reason)
    return pickle.loads(given[source] or b"")


def _broadcast(group: Any, given: _Arguments) -> None:
    (call, root), items = _call("broadcast_object_list", group, given, "src"), given["object_list"]
    call.terms = {**call.terms, "size": f"{len(items):,}"}
    received = _from_source(call, group, root, list(items))
    if root != group.rank():
        items[:] = received


def _scatter(group: Any, given: _Arguments) -> None:
    call, root = _call("scatter_object_list", group, given, "src")
    if (items := given.get("scatter_object_input_list")) is None and root == group.rank():
        raise ValueError("source rank must provide non-None scatter_object_input_list")
    given["scatter_object_output_list"][0] = _from_source(call, group, root, items)[group.rank()]


def _between_two(direction: str, group: Any, given: _Arguments, role: str) -> tuple[Call, int]:
    is_named = given.get(role) is not None or given.get(f"group_{role}") is not None
    call, peer = _call(f"{direction}_object_list", group, given, role if is_named else "")
    call.terms, call.direction = {"size": f"{len(given['object_list']):,}"}, direction
    call.source = call.peer = call.group.members[peer] if is_named else None
    return call, peer


def _send(group: Any, given: _Arguments) -> None:
    _exchange(_between_two("send", group, given, "dst")[0], group, list(given["object_list"]))


def _receive(group: Any, given: _Arguments) -> int:
    call = _between_two("recv", group, given, "src")[0]
    sent = _exchange(call, group)
    for member, rank in enumerate(call.group.members):
        if sent.ran(member) and (data := sent[member]):
            given["object_list"][:] = pickle.loads(data)
            return rank
    reason = f"add {call.peer} to --ranks"
    raise UnsupportedError("receiving Python objects from a rank that does not run", reason)


def _take_over(name: str, modelled: Callable[[Any, _Arguments], Any]) -> None:
    original = getattr(c10d, name)

    @functools.wraps(original)
    def collective(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        group = given.get("group") or c10d._get_default_group()
        if c10d._rank_not_in_group(group) or not is_modelled(group):
            return original(*args, **kwargs)
        return modelled(group, given)

    replace(name, collective)


def patch_object_collectives() -> None:
    _take_over("all_gather_object", _all_gather)
    _take_over("gather_object", _gather_to_root)
    _take_over("broadcast_object_list", _broadcast)
    _take_over("scatter_object_list", _scatter)
    _take_over("send_object_list", _send)
    _take_over("recv_object_list", _receive)
