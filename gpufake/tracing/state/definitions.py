"""Reads a class or a function, and enters what its code can reach."""

from __future__ import annotations

import importlib.util
import operator
import sys
from contextlib import suppress
from types import FunctionType

from gpufake.tracing.state import libraries
from gpufake.tracing.state.bindings import Attributes, ClassDict, Contents
from gpufake.tracing.state.callables import leads_to_user_code
from gpufake.tracing.state.code_names import PRINTED_TO, names_in
from gpufake.tracing.state.facets import MISSING, Summary
from gpufake.tracing.state.inventory import ANY_USE, Inventory
from gpufake.tracing.state.places import Place
from gpufake.tracing.state.telling_names import INITIALISERS, PROTOCOLS
from gpufake.tracing.state.tripwires import was_called_unnamed

_FUNCTION_STATE = Attributes("__code__", "__defaults__", "__kwdefaults__", "__dict__")
_LINEAGE = Summary(operator.attrgetter("__name__", "__bases__"))


def read_class(seen: Inventory, place: Place) -> None:
    cls: type = place.value
    if libraries.is_library_class(cls):
        seen.vouch(place)
        return
    inherited = [base for base in cls.__mro__ if libraries.is_library_class(base)]
    seen.users_code.append(place)
    seen.read(place, _LINEAGE)
    reading = seen.read(place, ClassDict(), enter=False)
    for name, child in zip(reading.shape, reading.children, strict=True):
        if name == "__del__":
            seen.doubt(child.path, "a finaliser runs at times that cannot be replayed")
        if type(child.value) in (FunctionType, staticmethod, classmethod) and not (
            (name.startswith("__") and name not in INITIALISERS)
            or name in PROTOCOLS
            or was_called_unnamed(cls, name)
            or (name not in INITIALISERS and any(name in vars(base) for base in inherited))
        ):
            seen.unnamed.append((cls, name, child))
        elif type(child.value) is not list:
            seen.use(child, ANY_USE)
    for base in (*cls.__bases__, type(cls)):
        if base is not object and base is not type:
            seen.enter(seen.reach(base, base.__name__, place.depth))


def read_function(seen: Inventory, place: Place) -> None:
    function = place.value
    code = function.__code__
    if libraries.is_library_file(code.co_filename):
        seen.vouch(place)
        _library_function(seen, place)
        return
    seen.note_instance_dict(seen.read(place, _FUNCTION_STATE))
    seen.users_code.append(place)
    found = names_in(code)
    seen.code.names |= found.names
    seen.code.read |= found.read
    seen.code.appended |= found.appended
    seen.code.counted |= found.counted
    seen.code.assigned |= found.assigned
    seen.code.computes_names |= found.computes_names
    for name in sorted(found.names & libraries.DOUBTFUL_ATTRIBUTES.keys()):
        seen.doubt(place.path, f"{name} {libraries.DOUBTFUL_ATTRIBUTES[name]}")
    if "hash" in found.globals and code.co_name != "__hash__":
        seen.doubt(place.path, "hash may depend on an object's address")
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        holder = seen.reach(cell, name, place.depth)
        if holder not in seen.entered:
            seen.entered.add(holder)
            seen.read(holder, Contents(name))
        for reading in seen.readings_of.get(holder, ()):
            for child in reading.children:
                seen.use(child, found.cells.get(name, ANY_USE))
    for name, chains in found.globals.items():
        child = seen.entry(seen.namespace(function.__globals__, place), name, name)
        if child.value is MISSING:
            child = seen.entry(seen.namespace(function.__builtins__, place), name, name)
        is_held = child.value is sys and "print" not in function.__globals__
        if is_held:  # Output looks these streams up on each call.
            chains = {chain for chain in chains if chain[-1:] != (PRINTED_TO,)}
        seen.use(child, chains)
    for name in found.imports:
        _import(seen, name, place)


def _library_function(seen: Inventory, place: Place) -> None:
    """A decorator's wrapper is library code, but what it wraps need not be."""
    function = place.value
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        held = Contents().read(cell)[1]
        if held and leads_to_user_code(held[0]):
            seen.enter(seen.reach(cell, f"{place.path}.<{name}>", place.depth))
    if leads_to_user_code(vars(function).get("__wrapped__")):
        seen.read(place, Attributes("__wrapped__"))
    if "registry" in vars(function) and "dispatch" in vars(function):  # `singledispatch`
        seen.read(place, Attributes("registry"))


def _import(seen: Inventory, name: str, origin: Place) -> None:
    with suppress(ImportError):
        name = importlib.util.resolve_name(name, origin.value.__globals__.get("__package__"))
    for key in dict.fromkeys((name.partition(".")[0], name)):
        module = seen.entry(seen.namespace(sys.modules, origin), key, key)
        if module.value is MISSING:
            seen.doubt(key, "importing a module for the first time runs its code")
        seen.use(module, ANY_USE)
