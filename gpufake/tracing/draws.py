"""Draws from `random`. Each is a symbol in the trace, and is made afresh for every call."""

from __future__ import annotations

import random
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from gpufake.symbolic.sizes import Symbolic, fixed
from gpufake.tracing.errors import TRACING, abandon
from gpufake.tracing.graph import Formula, Untraceable
from gpufake.tracing.graph.values import formula
from gpufake.tracing.library import Sizes
from gpufake.tracing.state import Place, Snapshot
from gpufake.tracing.state.callables import is_random_function
from gpufake.tracing.symbols import Symbols
from gpufake.tracing.variation import can_be_symbol

GENERATOR = "random generator"
_GLOBAL = vars(random)["_inst"]
_NUMBERS = frozenset(
    [
        "random",
        "uniform",
        "triangular",
        "randint",
        "randrange",
        "getrandbits",
        "gauss",
        "normalvariate",
        "lognormvariate",
        "expovariate",
        "vonmisesvariate",
        "gammavariate",
        "betavariate",
        "paretovariate",
        "weibullvariate",
        "binomialvariate",
    ]
)


#: More results of one call than this would cost more as symbols than a replay saves.
_MAX_PICKS = 64


class Draw(NamedTuple):
    #: 0 for the module's own generator, and then those that the function reaches.
    generator: int
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: The symbols that take its results.
    symbols: tuple[str, ...] = ()

    def make(self, generator: random.Random, sizes: Sizes, states: list[Any]) -> list[Any]:
        """Its numbers. `states` holds what each `getstate` of this call has given."""
        args = [evaluated(arg, sizes) for arg in self.args]
        if self.method == "getstate":
            states.append(generator.getstate())
            return []
        if self.method == "restore":
            generator.setstate(states[args[0]])
            return []
        if self.method == "shuffle":
            generator.shuffle(items := list(args[0]))
            return items
        kwargs = {key: evaluated(arg, sizes) for key, arg in self.kwargs.items()}
        made = getattr(generator, self.method)(*args, **kwargs)
        return made if type(made) is list else [] if made is None else [made]


def evaluated(thing: Any, sizes: Sizes) -> Any:
    return thing.evaluate(sizes) if isinstance(thing, Formula) and thing.evaluate else thing


def _constant(given: Any) -> Any:
    """A count, or a copy of some numbers, with any symbol among them fixed."""
    if type(given) in (list, tuple):
        return tuple(map(_constant, given))
    if isinstance(given, Symbolic):
        return fixed(given)
    if type(given) not in (int, float, range, type(None)):
        abandon(Untraceable(f"a draw from random is given a {type(given).__name__}"))
    return given


class Rewind:
    """Puts generators back as they were, since a draw has to be made before it can be guarded."""

    def __init__(self, generators: Sequence[random.Random]) -> None:
        self.generators = [_GLOBAL, *generators]
        self.states = [generator.getstate() for generator in self.generators]

    def __call__(self) -> None:
        for generator, state in zip(self.generators, self.states, strict=True):
            generator.setstate(state)

    def redraw(self, draws: Sequence[Draw], sizes: Sizes) -> None:
        states: list[Any] = []
        for draw in draws:
            made = draw.make(self.generators[draw.generator], sizes, states)
            sizes.update(zip(draw.symbols, made, strict=True))


class _State:
    """Stands for a result of `getstate`, which may only be handed to `setstate`."""

    def __init__(self, number: int) -> None:
        self.number = number

    def _refuse(self, *args: Any) -> NoReturn:
        abandon(Untraceable("it looks inside the result of random.getstate"))

    __getattr__ = __getitem__ = __iter__ = __len__ = __eq__ = __hash__ = __repr__ = _refuse
    __reduce_ex__ = _refuse
    __class__ = property(_refuse)


class _Generator:
    """What the function has in place of a `random.Random`."""

    def __init__(self, draws: Draws, index: int) -> None:
        self._draws, self._index = draws, index

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return random.Random

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._draws.rewind.generators[self._index], name)
        return partial(self._draws.call, self._index, name) if callable(found) else found


class Draws:
    """Until a break, the function draws from copies, so that an attempt can be dropped."""

    def __init__(self, snapshot: Snapshot, symbols: Symbols | None) -> None:
        self.places = [place for place in snapshot.leaves if place.kind == GENERATOR]
        self.made: list[Draw] = []
        self.rewind = Rewind([place.value for place in self.places])
        self._symbols = symbols
        self._copies: dict[int, random.Random] = {}
        self._is_live = False
        self._states: list[Any] = []
        self._stand_ins: list[weakref.ref[_State]] = []
        self.shadows: dict[Place, Any] = {
            place: _Generator(self, index) for index, place in enumerate(self.places, 1)
        }
        for place in snapshot.pinned:
            if is_random_function(place.value):
                self.shadows[place] = partial(self.call, 0, place.value.__name__)

    def call(self, index: int, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_live or TRACING.attempt is None or TRACING.attempt.draws is not self:
            return getattr(self.rewind.generators[index], method)(*args, **kwargs)
        if self._symbols is not None:
            if method in ("choice", "choices", "sample", "shuffle") and args:
                return self._pick(index, method, *args, **kwargs)
            if method == "getstate" and not (args or kwargs):
                self._symbols.has_scalars = True
                self._stand_ins.append(weakref.ref(state := _State(len(self._states))))
                self._draw(index, method, (), {})
                return state
            if method == "setstate" and len(args) == 1 and type(args[0]) is _State:
                self._draw(index, "restore", (args[0].number,), {})
                return None
        given = (*args, *kwargs.values())
        is_plain = all(type(arg) in (int, float) or isinstance(arg, Symbolic) for arg in given)
        if method in ("seed", "setstate"):
            is_replayed = bool(args) and (is_plain or type(args[0]) in (str, bytes, tuple))
        else:
            is_replayed = is_plain and method in _NUMBERS and self._symbols is not None
        if not is_replayed:
            abandon(Untraceable(f"the result of random.{method} cannot be a symbol here"))
        return next(iter(self._draw(index, method, args, kwargs)), None)

    def _pick(self, index: int, method: str, items: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Numbers are drawn as symbols. Anything else is drawn by position, which is guarded."""
        if type(items) not in ((list,) if method == "shuffle" else (list, tuple, range, str)):
            if method == "choice" and len(items):
                return items[self.call(index, "randrange", len(items))]
            abandon(Untraceable(f"random.{method} is given a {type(items).__name__}"))
        if type(items) is range:
            are_numbers = can_be_symbol(items.start) and can_be_symbol(items.stop)
        else:
            are_numbers = len(set(map(type, items))) == 1 and all(map(can_be_symbol, items))
        population = _constant(items) if are_numbers else range(len(items))
        options = {key: _constant(option) for key, option in kwargs.items()}
        picks = self._draw(index, method, (population, *map(_constant, args)), options)
        picks = picks if are_numbers else [items[position] for position in picks]
        if method == "shuffle":
            items[:] = picks
            return None
        return picks[0] if method == "choice" else picks

    def _draw(
        self, index: int, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any]:
        formulas = {key: formula(arg) for key, arg in kwargs.items()}
        draw = Draw(index, method, tuple(map(formula, args)), formulas)
        if index not in self._copies:
            self._copies[index] = random.Random(0)
            self._copies[index].setstate(self.rewind.states[index])
        symbols = self._symbols
        values = draw.make(self._copies[index], symbols.values if symbols else {}, self._states)
        if len(values) > _MAX_PICKS:
            abandon(Untraceable(f"random.{method} gives more than {_MAX_PICKS} results"))
        named = [symbols.scalar(f"random.{method}()", each) for each in values] if symbols else []
        self.made.append(draw._replace(symbols=tuple(name for name, _ in named)))
        return [symbol for _, symbol in named]

    def has_leaked_state(self) -> bool:
        return any(state() is not None for state in self._stand_ins)

    def undo_unseen(self) -> bool:
        """Says whether a library drew from a generator itself, which no replay would repeat."""
        if self._is_live or Rewind(self.rewind.generators[1:]).states == self.rewind.states:
            return False
        self.rewind()
        return True

    def commit(self, sizes: Sizes) -> None:
        if not self._is_live:
            self._is_live = True
            self.rewind.redraw(self.made, sizes)
