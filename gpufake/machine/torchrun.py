"""The environment that torchrun gives each rank, and what a rank can tell from it."""

from __future__ import annotations

import os

GPUS_PER_NODE = 8
#: Bytes a second for each GPU, between nodes. `--network` sets it.
NETWORK_VARIABLE = "GPUFAKE_NETWORK"
#: How many processes `torch.multiprocessing.spawn` has started, of which this is one.
SIBLINGS_VARIABLE = "GPUFAKE_SIBLINGS"
_ESSENTIAL = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def environment(world_size: int, on_node: int, rank: int) -> dict[str, str]:
    """Consecutive ranks share a node."""
    node, local = divmod(rank, on_node)
    return {
        **dict.fromkeys(("RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(world_size)),
        "LOCAL_RANK": str(local),
        "GROUP_RANK": str(node),
        "LOCAL_WORLD_SIZE": str(min(on_node, world_size - node * on_node)),
        "GROUP_WORLD_SIZE": str(-(-world_size // on_node)),
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "TORCHELASTIC_RUN_ID": "gpufake",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
    }


def stated(*names: str) -> int:
    """The first of these variables that holds a number; 0 if none does."""
    return next((int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), 0)


def stated_ranks_on_node() -> int:
    """By torchrun, DeepSpeed's launcher or `spawn`."""
    return stated("LOCAL_WORLD_SIZE", "LOCAL_SIZE", SIBLINGS_VARIABLE)


def ranks_on_node() -> int:
    return stated_ranks_on_node() or GPUS_PER_NODE


def is_missed_by(error_type: str, message: str) -> bool:
    """Whether an exception says that one of torchrun's variables is not set."""
    if error_type == "KeyError":
        return message.strip("'") in _ESSENTIAL
    return any(f"environment variable {name} expected" in message for name in _ESSENTIAL)
