"""Seeded random ingredients for cases. Most draws are valid, and a few are deliberately not."""

from __future__ import annotations

import importlib.util
import itertools
import random
from collections.abc import Sequence
from typing import Any, TypeVar

from gpufake.validate.cases import FILLS, OMITTED, Array, Axis, Host, Number

_T = TypeVar("_T")

BOOLS = ("bool",)
INTS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "float32", "float64")
COMPLEXES = ("complex64", "complex128")
REALS = BOOLS + INTS + FLOATS
DTYPES = REALS + COMPLEXES
#: CuPy has bfloat16 only where ml_dtypes is installed.
HAS_BFLOAT16 = importlib.util.find_spec("ml_dtypes") is not None

MAX_RANK = 6
_RANKS = (0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6)
_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7)
# Past the sizes at which CuPy changes algorithm, and at which a block is larger than 512 bytes.
_LONG_SIZES = (33, 128, 200, 513, 1025)
_LAYOUTS = ("C",) * 5 + (
    "F",
    "F",
    "permuted",
    "stepped",
    "reversed",
    "offset",
    "broadcast",
    "mixed",
)
_SCALARS = (True, 0, 1, 2, -1, 3, 200, -200, 70000, 2**40, 2**63, 0.0, 0.5, 2.0, -1.0, -1.5, 1j)


class Draw(random.Random):
    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self._numbers = itertools.count()

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def invalid(self) -> bool:
        """Whether to get the next thing wrong."""
        return self.chance(0.04)

    def maybe(self, value: Any, probability: float = 0.3) -> Any:
        """For a keyword argument that is mostly left out."""
        return value if self.chance(probability) else OMITTED

    def one_of(self, *options: _T) -> _T:
        return self.choice(options)

    def dtype(self, among: Sequence[str] | None = None) -> str:
        if among is None and self.chance(0.03):
            return "bfloat16" if HAS_BFLOAT16 else "float16"
        return self.choice(among or DTYPES)

    def size(self) -> int:
        return 0 if self.chance(0.04) else self.choice(_SIZES)

    def shape(self, min_rank: int = 0, max_rank: int = MAX_RANK) -> tuple[int, ...]:
        rank = self.choice([rank for rank in _RANKS if min_rank <= rank <= max_rank])
        sizes = [self.size() if rank < 4 else min(self.size(), 3) for _ in range(rank)]
        if 0 < rank < 4 and self.chance(0.15):
            sizes[self.randrange(rank)] = self.choice(_LONG_SIZES)
        return tuple(sizes)

    def broadcastable(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Nearly always a shape that broadcasts to the given one."""
        if self.invalid():
            return self.shape(max_rank=3)
        if self.chance(0.5):
            return tuple(shape)
        kept = shape[self.randint(0, len(shape)) :]
        return tuple(1 if self.chance(0.3) else size for size in kept)

    def nearly(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Nearly always the given shape."""
        return self.broadcastable(shape) if self.invalid() else tuple(shape)

    def array(
        self,
        shape: Sequence[int] | None = None,
        dtype: str | Sequence[str] | None = None,
        *,
        layout: str | None = None,
        filled: bool = False,
        writable: bool = False,
    ) -> Array:
        """`filled` gives it values, for a case that depends on them."""
        shape = self.shape() if shape is None else shape
        layout = layout or self.choice(_LAYOUTS)
        order = list(range(len(shape)))
        if layout == "F":
            order.reverse()
        elif layout in ("permuted", "mixed"):
            self.shuffle(order)
        steps = {
            "stepped": (1, 2, 3),
            "reversed": (1, -1, -1, -2),
            "broadcast": (1,) if writable else (1, 0),
            "mixed": (1, 2, -1) if writable else (1, 2, -1, 0),
        }.get(layout, (1,))
        skips = (0, 1, 2) if layout in ("offset", "mixed") else (0,)
        return Array(
            next(self._numbers),
            dtype if isinstance(dtype, str) else self.dtype(dtype),
            tuple(Axis(size, self.choice(steps), self.choice(skips)) for size in shape),
            tuple(order),
            self.choice(FILLS) if filled else None,
        )

    def out(self, shape: Sequence[int], dtype: str, probability: float = 0.2) -> Any:
        """For `out=`: mostly omitted, and otherwise mostly of the right shape and type."""
        if not self.chance(probability):
            return OMITTED
        return self.array(self.nearly(shape), dtype if self.chance(0.7) else None, writable=True)

    def scalar(self) -> Any:
        """A Python or NumPy scalar."""
        if self.chance(0.25):
            return Number(self.dtype(DTYPES), self.choice((0, 1, 2)))
        return self.choice(_SCALARS)

    def host(self, shape: Sequence[int] | None = None, dtype: str | None = None) -> Host:
        sizes = tuple(self.shape() if shape is None else shape)
        return Host(dtype or self.dtype(), sizes, self.one_of("C", "C", "F"))

    def operand(self, shape: Sequence[int], dtype: str | None = None) -> Any:
        """Something to combine with an array of this shape."""
        if self.invalid():
            return self.one_of(self.host(shape[-1:]), [1, 2], None)
        if self.chance(0.25):
            return self.scalar()
        return self.array(self.broadcastable(shape), dtype if self.chance(0.6) else None)

    def axis(self, ndim: int) -> int:
        if not ndim or self.invalid():
            return self.one_of(ndim, -ndim - 1, -1)
        return self.randrange(-ndim, ndim)

    def axes(self, ndim: int) -> int | tuple[int, ...] | None:
        """All axes, one, or several."""
        kind = self.random()
        if kind < 0.25 or not (ndim or self.invalid()):
            return None
        if kind < 0.7:
            return self.axis(ndim)
        chosen = self.sample(range(ndim), self.randint(0, ndim))
        return (*(a - ndim * self.chance(0.3) for a in chosen), *[self.axis(ndim)] * self.invalid())

    def order(self, among: str = "CFAK") -> str:
        return "X" if self.invalid() else self.choice(among)
