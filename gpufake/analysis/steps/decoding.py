"""Which passes of a model decode tokens, one after another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from gpufake.analysis.clock.ledger import Mark
from gpufake.analysis.steps.window import Array
from gpufake.machine.events import Pass

#: Of a decoder's passes, at least this share are for later tokens.
_LATER: Final = 0.6


def decoders(marks: Sequence[Mark]) -> set[int]:
    """The modules that take one token after a prompt, or one more token each time."""
    series: defaultdict[int, list[Mark]] = defaultdict(list)
    for mark in marks:
        if type(mark.event) is Pass:
            series[mark.event.module].append(mark)
    return {module for module, passes in series.items() if _decodes(passes)}


def _decodes(passes: Sequence[Mark]) -> bool:
    lengths = lengths_of(passes)
    if len(lengths) < 3 or not lengths.all():
        return False
    return _has_cache(lengths) or _grows(lengths)


def _has_cache(lengths: Array) -> bool:
    return bool(lengths.max() > 1 and (lengths == 1).mean() >= 1 / 2)


def _grows(lengths: Array) -> bool:
    """A context may be cropped once it is as long as the model allows."""
    added = np.diff(lengths)
    is_cropped = (added == 0) & (lengths[1:] == lengths.max())
    return bool((added == 1).sum() >= 2 and ((added == 1) | is_cropped).mean() >= _LATER)


def later_tokens(passes: Sequence[Mark]) -> Array:
    """Which of a decoder's passes are for one more token, with a cache or the others as input."""
    lengths = lengths_of(passes)
    added = np.diff(lengths, prepend=lengths[0] + 1)
    if (lengths == 1).mean() >= 1 / 2:
        return np.asarray((lengths == 1) & (np.arange(len(lengths)) > 0))
    return np.asarray((added == 1) | ((added == 0) & (lengths == lengths.max())))


def lengths_of(passes: Sequence[Any]) -> Array:
    """Zero for an input that is no tokens."""
    return np.array([each.event.shape[1] if each.event.are_tokens else 0 for each in passes])
