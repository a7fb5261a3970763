"""Ways to make a small case as large as the calls of real programs.

Sizes that are equal stay equal, which keeps most calls valid. Only running a call tells for sure.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from gpufake.validate.cases import Array, Call, Case, children, walk, with_children

#: How far the plain integers among the arguments follow the sizes that they equal.
_NOWHERE, _IN_SEQUENCES, _EVERYWHERE = range(3)
_SINGLE_SIZES_TRIED = 3


class Growth(NamedTuple):
    #: Each size that grows is multiplied by one common factor, raised to its own power.
    powers: dict[int, float]
    integers: int
    #: Factors are rounded up to a multiple of this, since kernels treat aligned sizes apart.
    multiple: int

    def apply(self, case: Case, elements: int) -> Case:
        """The largest input gets about this many elements."""
        shapes = _shapes(case)
        logarithm = min(
            math.log(elements / math.prod(filter(None, shape))) / total
            for shape in shapes
            if (total := sum(self.powers.get(size, 0) for size in shape))
        )
        sizes = {}
        for size, power in self.powers.items():
            factor = max(round(math.exp(logarithm * power)), 1)
            sizes[size] = size * (factor + -factor % self.multiple * (factor > self.multiple))
        return case._replace(call=self._resized(case.call, sizes, False))

    def _resized(self, node: Any, sizes: dict[int, int], is_listed: bool) -> Any:
        if isinstance(node, Array):
            axes = (axis._replace(size=sizes.get(axis.size, axis.size)) for axis in node.axes)
            return replace(node, axes=tuple(axes))
        if isinstance(node, Call | tuple | list):
            is_listed = not isinstance(node, Call)
            return with_children(node, [self._resized(c, sizes, is_listed) for c in children(node)])
        follows = self.integers == _EVERYWHERE or (self.integers == _IN_SEQUENCES and is_listed)
        return sizes.get(node, node) if follows and type(node) is int else node


def growths(case: Case, draw: random.Random) -> Iterator[Growth]:
    """The most varied come first, and those likeliest to keep the call valid last."""
    sizes = sorted({size for shape in _shapes(case) for size in shape if size > 1})
    if not sizes:
        return
    choices = [{size: draw.uniform(0.3, 1) for size in sizes}, dict.fromkeys(sizes, 1.0)]
    choices += ({size: 1.0} for size in draw.sample(sizes, len(sizes))[:_SINGLE_SIZES_TRIED])
    ways = [_NOWHERE, _IN_SEQUENCES] if draw.random() < 0.6 else [_IN_SEQUENCES, _NOWHERE]
    multiple = draw.choice((1, 8, 8))
    for powers in choices:
        for integers in [*ways, _EVERYWHERE] if case.inputs() else [_EVERYWHERE]:
            yield Growth(powers, integers, multiple)


def _shapes(case: Case) -> list[tuple[int, ...]]:
    """A call that takes no tensor has its sizes among its integers."""
    numbers = tuple(node for node in walk(case.call) if type(node) is int and node > 0)
    return [array.shape for array in case.inputs() if array.size] or [numbers]
