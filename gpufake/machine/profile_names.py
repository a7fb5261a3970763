"""The ways in which people write the names of the built-in GPUs."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Final

from gpufake.json_files import squash
from gpufake.machine.profile_data import BUILTIN_GPUS

_BRAND: Final = re.compile(r"^(nvidia)*(tesla|geforce)?")


def keys_named(name: str) -> list[str]:
    """Return the built-in GPUs that a name could mean: one, none, or several if it is ambiguous."""
    spelling = _plain(name)
    keys = sorted(_spellings().get(spelling, ()))
    exact = [key for key in keys if squash(key) == spelling]
    # A name that leaves the form open, such as "H100 80GB", means the SXM part.
    sxm = [key for key in keys if "sxm" in BUILTIN_GPUS[key]["traits"]]
    return exact or (sxm if len(sxm) == 1 else keys)


def _plain(name: str) -> str:
    return _BRAND.sub("", squash(name))


@functools.cache
def _spellings() -> Mapping[str, set[str]]:
    spellings: dict[str, set[str]] = {}
    for key, members in BUILTIN_GPUS.items():
        model = key.partition("-")[0]
        described = (model + ending for ending in _endings(members["traits"].split()))
        for spelling in map(_plain, (key, members["name"], *described)):
            for each in (spelling, spelling.removeprefix("rtx")):
                spellings.setdefault(each, set()).add(key)
    return spellings


def _endings(traits: list[str]) -> Iterator[str]:
    """Any of the traits, in any order."""
    for count in range(len(traits) + 1):
        for chosen in itertools.permutations(map(_forms, traits), count):
            yield from map("".join, itertools.product(*chosen))


def _forms(trait: str) -> tuple[str, ...]:
    if trait.endswith("gb"):
        return trait, trait.removesuffix("b"), trait.removesuffix("gb")
    return (trait, "sxm") if trait.startswith("sxm") else (trait,)
