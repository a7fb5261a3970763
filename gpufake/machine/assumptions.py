"""What stands in for unknown floats, so that a program takes the path of an ordinary run.

An unknown float is finite, not zero, and has not converged. Where floats become choices, as in
`argmax`, the choices are drawn.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from gpufake.machine import computation, constants, deferral, values
from gpufake.machine.steering import current_use, is_in_endless_loop
from gpufake.machine.storage_bytes import Compute, HostArray, covers_storage, hold_constant
from gpufake.meta.dtypes import DType
from gpufake.meta.storage import Assumption
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import WRITE, Plan
from gpufake.sites import Site, call_site

if TYPE_CHECKING:
    from gpufake.machine.runtime import Runtime

#: A loop with no bound of its own is made to converge after this many turns.
TURNS = 1000
#: The second is within the range of half precision.
_TINY, _HUGE = 1e-30, 6e4
#: Choices among more than this many are tokens. Those that end a text lie at the vocabulary's ends.
_MOST_EXPERTS = 1024
#: Fewer choices than this are experts or beams, even while a text is generated.
_SMALLEST_VOCABULARY = 32
_DRAWN = "this depends on a choice among values that are not computed, which was drawn"
_GUESSED = "this depends on values that are not computed, which were taken to be ordinary numbers"
MIRRORED = "this depends on ranks that did not run, which were taken to be like those that did"
_ENDED = f"a loop here waits for unknown values, so its length was assumed: {TURNS:,} turns"


class Assumptions:
    """One for each machine."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._turns: Counter[tuple[Site, str]] = Counter()
        self._lines: dict[Site, int] = {}
        self._draws = 0
        #: Choices that `draw` avoids, where there are others: the tokens that end a text.
        self.avoided: Collection[int] = ()
        self.drawn, self.guessed, self.ended = (
            Assumption(rank, partial(self._note_use, message))
            for rank, message in enumerate((_DRAWN, _GUESSED, _ENDED))
        )
        #: For what a collective got from ranks that did not run. Like a draw, it is one outcome.
        self.mirrored = Assumption(0, partial(self._note_use, MIRRORED))

    def _note_use(self, message: str) -> None:
        steers = not current_use().is_only_shown
        self._runtime.note_placeholder(message, steers, may_size=message in (_DRAWN, MIRRORED))

    def restart(self) -> None:
        self._turns.clear()
        self._lines.clear()
        self._draws = 0

    def _turn(self, site: Site, purpose: str) -> int:
        self._turns[site, purpose] += 1
        return self._turns[site, purpose]

    def ordinary_number(self) -> float:
        """For a read by the host. It falls a little each time, as a loss does."""
        site = call_site()
        turn, line = self._turn(site, "read"), self._lines.setdefault(site, len(self._lines))
        # The ending comes one read later each time, for a loop that tests only some of its reads.
        rounds, last = divmod(turn + 1, TURNS + 1)
        if rounds and last < 3 and (use := current_use()).steers and is_in_endless_loop():
            self._runtime.note_placeholder(_ENDED, may_size=False)
            # These end a loop that looks at the change, at a residual, and at a score.
            endings = _falling(turn - 1, line), _TINY, _HUGE if use.ends_loop else _TINY
            return endings[last]
        return _falling(turn, line)

    def guess(
        self, plan: Plan, operands: Sequence[FakeTensor], compute: Compute, params: Sequence[object]
    ) -> None:
        """Give a comparison of unknown floats the outcome that ordinary numbers would."""
        uses = list(zip(operands, plan.modes + (WRITE,) * len(plan.outputs), strict=True))
        if not all(map(computation.is_placed, operands)):
            return
        if (later := deferral.describe(plan, compute, params)) is None:
            return

        def outcome(first: float) -> list[tuple[FakeTensor, HostArray]]:
            # A residual stands on the left of its threshold, so later operands are smaller.
            numbers: dict[object, float] = {}

            def element_of(tensor: FakeTensor) -> HostArray | None:
                if computation.cause_of(tensor) is None:
                    return constants.sole_element(tensor)
                place = tensor._storage, tensor._offset
                number = numbers.setdefault(place, 0.5 ** (1 + len(numbers)) if numbers else first)
                return as_bytes(number, tensor._layout.dtype)

            return constants.evaluate(uses, compute, later, element_of) or []

        results, assumption = outcome(_falling(0)), self.guessed
        is_due = not self._turn(call_site(), plan.name) % TURNS
        if is_due and (use := current_use()).steers and is_in_endless_loop():
            for other in map(outcome, (_TINY, _HUGE)[: 1 + use.ends_loop]):
                if any((a != b).any() for (_, a), (_, b) in zip(results, other, strict=False)):
                    results, assumption = other, self.ended
                    break
        for tensor, element in results:
            hold_constant(tensor._storage, element)
            tensor._storage.assumption = assumption

    def stand_in(self, tensor: FakeTensor, guess: HostArray) -> None:
        """Give these values to a tensor that has none."""
        limits = self._runtime.limits
        if not limits.is_real and computation.cause_of(tensor) is not None:
            plan = Plan("a guess", (tensor._layout,), (), (WRITE,))
            values.update(plan, [tensor], partial(np.copyto, src=guess), (), limits)
            computation.assume(tensor, WRITE, self.guessed)

    def draw(
        self,
        indices: FakeTensor,
        source: FakeTensor,
        choices: int,
        axis: int | None,
        is_ascending: bool = False,
    ) -> None:
        """Give values to unknown `indices`, which rank `choices` along `axis`.

        Each row ranks the choices in a circle from its own start. Starts are spread evenly, and one
        state of the source always gives the same ones, so that two ways of choosing agree.
        """
        limits = self._runtime.limits
        if (
            limits.is_real
            or self._runtime.name_value is not None
            or self._runtime.captures.by_stream
        ):
            return
        if (
            not (computation.is_placed(indices) and covers_storage(indices))
            or indices._layout.is_empty
        ):
            return
        if type(choices) is not int or computation.cause_of(indices) is None:
            return
        storage = source._storage
        if storage.draw is None or storage.draw[0] != storage.version:
            self._draws += 1
            storage.draw = storage.version, self._draws
        plan = Plan("a draw", (indices._layout,), (), (WRITE,))
        params = storage.draw[1], choices, axis, is_ascending, tuple(self.avoided)
        values.update(plan, [indices], _rank, params, limits)
        if indices._storage.cause is None:
            indices._storage.assumption = self.drawn


def assumptions_of(runtime: Runtime) -> Assumptions:
    if runtime.assumptions is None:
        runtime.assumptions = Assumptions(runtime)
    return runtime.assumptions  # type: ignore[no-any-return]


def _falling(turn: int, line: int = 0) -> float:
    """Two lines never get the same number on the same turn, so their difference is not zero."""
    return 0.9 - 0.002 * (turn % 350) - 0.0067 * (line % 13)


def as_bytes(number: float, dtype: DType) -> HostArray | None:
    """None for a type that holds no ordinary number, or whose form is not known here."""
    if dtype.name == "bfloat16":
        return np.array([number], np.float32).view(np.uint8)[2:]
    if dtype.kind not in "fc" or not dtype.in_numpy:
        return None
    return np.array([number], dtype.numpy).view(np.uint8)


@deferral.repeatable
def _rank(
    seed: int,
    choices: int,
    axis: int | None,
    is_ascending: bool,
    avoided: Sequence[int],
    out: HostArray,
) -> None:
    lines = out[..., None] if axis is None or not out.ndim else np.moveaxis(out, axis, -1)
    count, random = prod(lines.shape[:-1]), np.random.default_rng(seed)
    if choices > _MOST_EXPERTS and count < choices:
        starts = random.integers(choices // 4, choices // 2, count)
    else:
        # The counts depend on the shape alone, so a recomputed forward pass has the same sizes.
        starts = random.permutation(np.arange(count) * max(choices // count, 1) % choices)
    for _ in avoided if choices > _SMALLEST_VOCABULARY else ():
        starts = (starts + np.isin(starts, avoided)) % choices
    steps = np.arange(lines.shape[-1])
    ranks = starts.reshape(*lines.shape[:-1], 1) + (-1 - steps if is_ascending else steps)
    lines[...] = ranks % choices
