"""The job that `init_process_group` has joined, and the ranks of each of its groups."""

from __future__ import annotations

import sys
from typing import Any

from gpufake.machine.ranks.calls import Group
from gpufake.machine.ranks.world import World
from gpufake.machine.runtime import current

c10d: Any = sys.modules["torch.distributed.distributed_c10d"]
_HASH_DIGITS = 40


class _Joined:
    def __init__(self) -> None:
        self.world: World | None = None
        #: By PyTorch's name for each.
        self.groups: dict[str, Group] = {}


def join(address: str | None) -> None:
    """Once the default group is made. With no address, no other rank is looked for."""
    joined, group = current().runtime.extension(_Joined), c10d._get_default_group()
    joined.world, joined.groups = World(current().runtime, group.rank(), group.size()), {}
    if address is not None:
        joined.world.join(address)


def leave() -> None:
    joined = current().runtime.extension(_Joined)
    # A rank that is failing has yet to say so, and the others must not be taken to hang meanwhile.
    if joined.world is not None and sys.exception() is None:
        joined.world.leave()
    joined.world = None


def world() -> World:
    if (joined := current().runtime.extension(_Joined)).world is None:
        join(None)
    assert joined.world is not None
    return joined.world


def _number(name: str) -> int | None:
    """A group that only its members have to make is named by a hash."""
    return int(name) if name.isdecimal() and len(name) < _HASH_DIGITS else None


def group_of(group: Any, is_on_host: bool) -> Group:
    """As in PyTorch, ranks have the same group only if they have given it the same number."""
    ours, groups = world(), current().runtime.extension(_Joined).groups
    if group.group_name not in groups:
        for each, ranks in c10d._world.pg_group_ranks.items():
            if getattr(each, "group_name", None) not in (None, *groups):
                members = sorted(ranks, key=ranks.get)
                groups[each.group_name] = ours.new_group(members, _number(each.group_name))
    known = groups.get(group.group_name) or groups.setdefault(
        group.group_name, ours.new_group(range(group.size()))
    )
    return known._replace(is_on_host=is_on_host or _has_only_gloo(group))


def _has_only_gloo(group: Any) -> bool:
    """It then takes GPU tensors too, through the host's memory and in one order with the rest."""
    backends = c10d._world.pg_backend_config.get(group, "")
    return "cuda:gloo" in backends
