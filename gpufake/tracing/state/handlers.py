"""The table that says, for each type, how its objects are walked, guarded and made afresh."""

from __future__ import annotations

import copy
import datetime
import decimal
import enum
import functools
import gc
import logging
import operator
import random
import re
import struct
import types
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufake.tracing.state import libraries
from gpufake.tracing.state.bindings import Attributes
from gpufake.tracing.state.containers import Items, Members, Pairs
from gpufake.tracing.state.facets import Facet, Summary, Target


@dataclass(frozen=True)
class Handler:
    """How the tracer treats the objects of a type, and of its subclasses.

    identity: match the very object, rather than any with the same type and state.
    attributes: the attributes that hold its state, walked and written back in place of its
        `__dict__` and slots. `()` means that it has no state that matters.
    ignore: keys of its `__dict__` to leave out, such as caches.
    state: returns a value to guard, for state that is no attribute. A function that changes this
        state is never cached.
    doubt: why a function that can reach such an object must run on every call.
    """

    identity: bool = False
    attributes: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    state: Callable[[Any], object] | None = None
    doubt: str | None = None


@dataclass(frozen=True)
class Treatment:
    """A handler worked out for one type, with what its bases, slots and `__dict__` add.

    `make(cls, shape, children)` gives a new object from the reading of the first facet if that
    cannot be written, and otherwise an empty one. The other facets are then written.
    """

    facets: tuple[Facet, ...] = ()
    make: Callable[[Any, Any, list[Any]], Any] | None = None
    identity: bool = False
    ignore: tuple[str, ...] = ()
    doubt: str | None = None
    #: Whether it is an immutable value, of which it does not matter if two are one object.
    by_value: bool = False


def _blank(base: Any, *facets: Facet) -> Treatment:
    return Treatment(facets, lambda cls, shape, children: base.__new__(cls))


def _frozen(facet: Facet, make: Callable[..., Any], by_value: bool = True) -> Treatment:
    return Treatment((facet,), lambda cls, shape, children: make(cls, *children), by_value=by_value)


def _fixed(*names: str) -> Attributes:
    return Attributes(*names, writable=False)


def _call(cls: Any, *children: Any) -> Any:
    return cls(*children)


def _tuple(cls: Any, *items: Any) -> Any:
    # A compiled subclass, such as `torch.Size`, refuses to be made by its base.
    compiled = type(cls.__new__) is types.BuiltinFunctionType
    return cls.__new__(cls, items) if compiled else tuple.__new__(cls, items)


def _partial(cls: Any, *children: Any) -> Any:
    made = functools.partial.__new__(cls, children[0])
    made.__setstate__((*children, None))
    return made


def _scalar_subclass(base: Any) -> Treatment:
    facet = Target(lambda value: base.__getnewargs__(value)[0], "")
    return _frozen(facet, base.__new__, by_value=False)


def _refill(holder: bytearray, content: bytes) -> None:
    holder[:] = content


def _referent(holder: object) -> object:
    return gc.get_referents(holder)[0]


_CONSTANT = Treatment(identity=True)
_ENUM_BOOKKEEPING = ("_name_", "__objclass__", "_sort_order_", "_inverted_")
_COMPILED_METHODS = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    type(namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)
_TREATMENTS: dict[type, Treatment] = {
    object: _blank(object),
    types.SimpleNamespace: _blank(types.SimpleNamespace),
    list: _blank(list, Items(list)),
    set: _blank(set, Members(set)),
    dict: _blank(dict, Pairs(dict)),
    OrderedDict: _blank(OrderedDict, Pairs(OrderedDict)),
    defaultdict: _blank(defaultdict, Pairs(dict), Attributes("default_factory")),
    bytearray: _blank(bytearray, Summary(bytes, _refill)),
    BaseException: _blank(BaseException, Attributes("args", "__cause__")),
    deque: Treatment(
        (Summary(operator.attrgetter("maxlen")), Items(deque)),
        lambda cls, maxlen, children: _empty_deque(cls, maxlen),
    ),
    tuple: _frozen(Items(tuple), _tuple),
    frozenset: _frozen(Members(frozenset), lambda cls, *items: frozenset.__new__(cls, items)),
    slice: _frozen(_fixed("start", "stop", "step"), _call),
    types.MethodType: _frozen(_fixed("__func__", "__self__"), _call),
    staticmethod: _frozen(_fixed("__func__"), _call),
    classmethod: _frozen(_fixed("__func__"), _call),
    property: _frozen(_fixed("fget", "fset", "fdel"), _call),
    functools.partial: _frozen(_fixed("func", "args", "keywords"), _partial, by_value=False),
    types.MappingProxyType: _frozen(Target(_referent, ""), _call),
    weakref.ref: _frozen(Target(weakref.ref.__call__, "()"), _call),
    **{base: _scalar_subclass(base) for base in (int, float, str, bytes)},
    **{
        type(getattr({}, view)()): _frozen(
            Target(_referent, ".mapping"), lambda cls, held, view=view: getattr(dict, view)(held)
        )
        for view in ("keys", "values", "items")
    },
    **dict.fromkeys(_COMPILED_METHODS, _CONSTANT),
    **dict.fromkeys((types.CodeType, types.GenericAlias, types.UnionType), _CONSTANT),
    **dict.fromkeys((operator.itemgetter, operator.attrgetter, operator.methodcaller), _CONSTANT),
    **dict.fromkeys((re.Pattern, re.Match, struct.Struct, np.dtype, np.finfo, np.iinfo), _CONSTANT),
    **dict.fromkeys((datetime.timedelta, decimal.Decimal), _CONSTANT),
}


def _empty_deque(cls: Any, maxlen: int | None) -> Any:
    made = deque.__new__(cls)
    deque.__init__(made, (), maxlen)
    return made


def _logger_state(logger: logging.Logger) -> object:
    return logger.getEffectiveLevel(), logger.disabled, logger.manager.disable


_HANDLERS: dict[type, Handler] = {
    enum.Enum: Handler(identity=True, ignore=_ENUM_BOOKKEEPING),
    logging.Logger: Handler(identity=True, attributes=(), state=_logger_state),
    random.Random: Handler(doubt="it is a generator whose draws are not replayed"),
    functools.cached_property: Handler(identity=True, attributes=("func",)),
}
#: Classes of the array libraries whose objects cannot be called, yet hold nothing that changes.
_STATELESS = frozenset(
    [
        "finfo",
        "iinfo",
        "RClass",
        "CClass",
        "nd_grid",
        "MGridClass",
        "OGridClass",
        "IndexExpression",
        "_NoValueType",
    ]
)
_POINTER = struct.calcsize("P")


def register_handler(cls: type, handler: Handler) -> None:
    """Says how the objects of `cls` and its subclasses are walked, in traces made from now on."""
    if not isinstance(cls, type):
        raise TypeError(f"register_handler: expected a class, got {cls!r}")
    if not isinstance(handler, Handler):
        raise TypeError(f"register_handler: expected a Handler, got {handler!r}")
    for field in ("attributes", "ignore"):
        if isinstance(getattr(handler, field), str):
            raise TypeError(f"register_handler: {field} takes a tuple of names, not one string")
    _HANDLERS[cls] = handler
    treatment_of.cache_clear()


@functools.lru_cache(maxsize=1024)
def treatment_of(cls: type) -> Treatment:
    base = next(base for base in cls.__mro__ if base in _TREATMENTS)
    treatment = _TREATMENTS[base]
    handler = next((_HANDLERS[base] for base in cls.__mro__ if base in _HANDLERS), None)
    if handler is not None:
        return _apply(handler, cls, base)
    if treatment.identity or (cls is base and treatment.by_value):
        return treatment
    package = libraries.package_of(cls)
    if package in ("typing", "typing_extensions", "dataclasses", "__future__"):
        return _CONSTANT
    if package in libraries.ARRAY_PACKAGES and (
        _has(cls, "__call__") or cls.__name__ in _STATELESS
    ):
        return _CONSTANT
    if doubt := _doubt_about_objects(cls, base):
        return Treatment(doubt=doubt)
    return replace(treatment, facets=treatment.facets + _own_facets(cls), by_value=False)


def _apply(handler: Handler, cls: type, base: type) -> Treatment:
    if handler.doubt is not None:
        return Treatment(doubt=handler.doubt)
    treatment = _TREATMENTS[base]
    if handler.attributes is None:
        facets = treatment.facets + _own_facets(cls)
    else:
        facets = (Attributes(*handler.attributes),) if handler.attributes else ()
    if (state := handler.state) is not None:
        facets += (Summary(lambda holder: copy.deepcopy(state(holder))),)
    # An object of which only a part is known cannot be made afresh.
    whole = handler.attributes is None and not (state or handler.ignore or _is_compiled(cls, base))
    return Treatment(facets, treatment.make if whole else None, handler.identity, handler.ignore)


def _has(cls: type, method: str) -> bool:
    return any(method in vars(base) for base in cls.__mro__)


def _doubt_about_objects(cls: type, base: type) -> str | None:
    name = cls.__qualname__
    library_bases = [each for each in cls.__mro__ if libraries.is_library_class(each)]
    compiled = _is_compiled(cls, base)
    if issubclass(cls, tuple):  # Such as `sys.version_info`.
        return None
    for each in library_bases:
        if libraries.package_of(each) in libraries.ARRAY_PACKAGES:
            return f"the state of a {name} is not known"
        if reason := libraries.doubt_about(each):
            return reason
    if compiled and _has(cls, "__next__"):
        return f"it is an iterator ({name}), whose position cannot be seen"
    if compiled:
        return f"it is a compiled object ({name}) whose state cannot be seen"
    return None


def _slots(cls: type) -> list[str]:
    return [
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    ]


def _is_compiled(cls: type, base: type) -> bool:
    """Whether its objects are larger than `base` and Python's own additions account for."""
    added = len(_slots(cls))
    added += cls.__weakrefoffset__ > 0 and not base.__weakrefoffset__
    added += not base.__dictoffset__ and (
        cls.__dictoffset__ > 0 or (cls.__dictoffset__ != 0 and cls.__itemsize__ > 0)
    )
    return cls.__basicsize__ > base.__basicsize__ + added * _POINTER


def _own_facets(cls: type) -> tuple[Facet, ...]:
    slots = _slots(cls)
    facets = [Attributes(*slots)] if slots else []
    if cls.__dictoffset__:
        facets.append(Attributes("__dict__"))
    return tuple(facets)
