"""What `@pytest.mark.gpufake` asks for."""

from __future__ import annotations

from typing import Any, NamedTuple

import pytest

from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.machine.quantities import parse_size
from gpufake.machine.settings import Settings

_KEYWORDS = ("gpu", "gpus", "max_memory")


class Wishes(NamedTuple):
    gpu: GpuProfile
    gpus: int
    max_memory: int | None


def wishes_of(item: pytest.Item, defaults: Settings) -> Wishes:
    """Each keyword comes from the nearest marker that has it. Raises ValueError."""
    given: dict[str, Any] = {}
    for marker in item.iter_markers("gpufake"):
        if marker.args or marker.kwargs.keys() - _KEYWORDS:
            raise ValueError(f"it takes only the keywords {', '.join(_KEYWORDS)}")
        given = {name: value for name, value in marker.kwargs.items() if value is not None} | given
    gpu = load_profile(given.get("gpu", defaults.gpu))
    checked = Settings(gpu, given.get("gpus", defaults.gpus), defaults.values)
    budget = _bytes(given["max_memory"]) if "max_memory" in given else None
    return Wishes(checked.gpu, checked.gpus, budget)


def _bytes(size: object) -> int:
    if type(size) is int and size >= 0:
        return size
    if isinstance(size, str) and (parsed := parse_size(size)) is not None:
        return parsed
    raise ValueError(f'max_memory must be a number of bytes or a size like "2 GiB", not {size!r}')
