"""State that no reference leads to, yet which changes what reachable code does."""

from __future__ import annotations

import abc
import decimal
import logging
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from gpufake.tracing.state import libraries
from gpufake.tracing.state.bindings import Attributes
from gpufake.tracing.state.callables import is_code
from gpufake.tracing.state.facets import Facet, Summary
from gpufake.tracing.state.places import Match, Place

_LABELS = ("__name__", "__qualname__", "__doc__", "__module__", "__annotations__")
_READS_LABELS = frozenset([*_LABELS, "signature", "get_type_hints", "get_annotations", "getdoc"])
_READS_LOGGERS = frozenset(
    ["isEnabledFor", "getEffectiveLevel", "hasHandlers", "level", "handlers", "filters"]
)
_SETS_LOGGERS = frozenset(
    ["setLevel", "addHandler", "removeHandler", "addFilter", "removeFilter", "propagate"]
)


def _numpy_settings(_: object) -> object:
    return np.geterr(), np.get_printoptions()


def _decimal_context(_: object) -> object:
    now = decimal.getcontext()
    return now.prec, now.rounding, now.Emin, now.Emax, now.capitals, now.clamp, dict(now.traps)


def _loggers(_: object) -> object:
    """Those that are set up, so that making a new one changes nothing."""
    return logging.root.manager.disable, [
        (each.name, each.level, each.disabled, each.handlers[:], each.filters[:])
        for each in (logging.root, *logging.root.manager.loggerDict.values())
        if isinstance(each, logging.Logger)
        and (each.level or each.disabled or each.handlers or each.filters)
    ]


def _class_labels(cls: type) -> object:
    return cls.__qualname__, cls.__module__, [*vars(cls).get("__annotations__", {}).items()]


def _virtual_subclasses(cls: type) -> object:
    return vars(abc)["_get_dump"](cls)[0]


def _package(place: Place) -> str:
    value = place.value
    if issubclass(type(value), ModuleType):
        return str(vars(value).get("__name__")).partition(".")[0]
    return libraries.package_of(
        value if is_code(value) and hasattr(value, "__module__") else type(value)
    )


def packages_in(places: Sequence[Place]) -> set[str]:
    return {_package(place) for place in places if place.match is not Match.LITERAL}


def settings(packages: set[str], names: set[str]) -> Iterator[tuple[str, Facet]]:
    """The settings of these packages, each with its path."""
    if "numpy" in packages:
        yield "NumPy's error handling and print options", Summary(_numpy_settings)
    if "decimal" in packages:
        yield "the decimal context", Summary(_decimal_context)
    if "logging" in packages and names & _READS_LOGGERS:
        yield "the set-up of the loggers", Summary(_loggers)


def logger_setters(packages: set[str], names: set[str]) -> list[str]:
    return sorted(names & _SETS_LOGGERS) if "logging" in packages else []


def labels(code: Any, names: set[str]) -> Iterator[Facet]:
    """What a user's function or class holds besides its members, if any code can ask for it."""
    is_asked = not _READS_LABELS.isdisjoint(names)
    if type(code) is FunctionType:
        if is_asked:
            yield Attributes(*_LABELS[:-1])
            yield Summary(lambda function: [*function.__annotations__.items()])
        return
    if is_asked:
        yield Summary(_class_labels)
    if isinstance(code, abc.ABCMeta) and names & {"isinstance", "issubclass", "register"}:
        yield Summary(_virtual_subclasses)
