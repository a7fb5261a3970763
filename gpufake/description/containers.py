"""Everything in a tree that is not an array: containers, objects and plain values."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict, UserDict, deque
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufake.description.protocol import Declined, type_name
from gpufake.description.records import (
    MAX_TEXT,
    MappingRecord,
    Node,
    NodeId,
    ObjectRecord,
    OpaqueRecord,
    SequenceRecord,
    ValueRecord,
)
from gpufake.description.searching import parts_of
from gpufake.description.stand_ins import Omitted, StandIn

if TYPE_CHECKING:
    from gpufake.description.describing import Describer
    from gpufake.description.rebuilding import Rebuilder

_SEQUENCES: dict[Any, type] = {k.__name__: k for k in (list, tuple, deque, set, frozenset)}
_MAX_INTEGER_BITS = 64
#: The flag that every class written in Python has.
_HEAP_TYPE = 1 << 9
_BUILT_IN = frozenset({dict, *_SEQUENCES.values()})


def is_scalar(value: Any) -> bool:
    kind = type(value)
    if kind is str:
        return len(value) <= MAX_TEXT
    if kind is int:
        return bool(value.bit_length() <= _MAX_INTEGER_BITS)
    return value is None or kind is bool or kind is float


def describe(value: Any, walk: Describer) -> Node:
    kind = type(value)

    def with_fields(label: Any, name: str, fields: Iterable[tuple[str, Any]]) -> ObjectRecord:
        return ObjectRecord(label, name, tuple((key, walk.add(item)) for key, item in fields))

    if kind is Omitted:
        omitted: OpaqueRecord = value.record
        return omitted
    if kind is StandIn:
        return with_fields(value.__record__.kind, value.__record__.type_name, vars(value).items())
    if kind not in _BUILT_IN and isinstance(value, (Mapping, *_BUILT_IN)):
        _refuse_hidden_arrays(value, walk)
    if isinstance(value, Mapping):
        return _describe_mapping(value, walk)
    if _is_named_tuple(kind):
        return with_fields("namedtuple", type_name(kind), zip(value._fields, value, strict=True))
    for name, sequence in _SEQUENCES.items():
        if issubclass(kind, sequence):
            # A set's own order changes from one process to the next.
            items = sorted(value, key=_set_order) if name.endswith("set") else value
            return SequenceRecord(name, tuple([walk.add(item) for item in items]))
    if dataclasses.is_dataclass(kind) and _can_be_made_bare(kind):
        names = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
        fields = {name: getattr(value, name) for name in names} | _attributes(value)
        return with_fields("dataclass", type_name(kind), fields.items())
    if is_scalar(plain := _plain(value)):
        return ValueRecord(plain)
    if not issubclass(kind, SimpleNamespace):
        if not walk.finds_array(value, parts_of(value)):
            return OpaqueRecord(type_name(kind))
        if not _can_be_made_bare(kind):
            raise Declined(f"a {type_name(kind)} that holds arrays and cannot be copied safely")
    return with_fields("namespace", type_name(kind), _attributes(value).items())


def _plain(value: Any) -> Any:
    """A NumPy scalar as Python's. A time would lose its unit, so it stays as it is."""
    is_plain = isinstance(value, np.generic) and value.dtype.kind in "biufU"
    return value.item() if is_plain else value


def _set_order(item: Any) -> str:
    if isinstance(item, tuple):
        return f"({', '.join(map(_set_order, item))})"
    return repr(plain) if is_scalar(plain := _plain(item)) else ""


def _key_label(key: Any) -> str:
    """A marker or a stand-in has the label of what it stands for."""
    if type(key) is Omitted:
        return key.record.type_name.rpartition(".")[2]
    if type(key) is StandIn:
        return key.__record__.type_name.rpartition(".")[2]
    return type(key).__name__


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and isinstance(getattr(kind, "_fields", None), tuple)


def _describe_mapping(mapping: Mapping[Any, Any], walk: Describer) -> MappingRecord:
    keys, values, key_nodes = [], [], []
    for place, (key, value) in enumerate(mapping.items()):
        if type(key) is not str and not is_scalar(key := _plain(key)) and type(key) is not str:
            key_nodes.append((place, walk.add(key)))
            key = f"<{_key_label(key)} {place}>"
        keys.append(key)
        values.append(walk.add(value))
    kind: Any = "ordered_dict" if isinstance(mapping, OrderedDict) else "dict"
    return MappingRecord(kind, tuple(keys), tuple(values), tuple(key_nodes))


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, type | ModuleType | FunctionType):
        return {}
    state = object.__getstate__(value)  # The instance's dictionary, or that and its slots.
    parts = state if isinstance(state, tuple) else (state,)
    return {k: v for part in parts if isinstance(part, dict) for k, v in part.items()}


def _refuse_hidden_arrays(container: Any, walk: Describer) -> None:
    """A subclass's attributes are copied as they are, unless they show one of its items."""
    attributes = _attributes(container)
    if isinstance(container, UserDict):
        attributes.pop("data", None)
    if isinstance(container, Mapping):
        if not isinstance(container, dict | UserDict):
            return  # Its items are in its attributes, and it is made anew from them.
        shown = {key: item for key, item in container.items() if isinstance(key, str)}
        attributes = {k: v for k, v in attributes.items() if shown.get(k) is not v}
    for name, value in attributes.items():
        if walk.finds_array(container, [value]):
            raise Declined(f"a {type_name(type(container))} with arrays in its attribute {name}")


def _can_be_made_bare(kind: Any) -> bool:
    """Whether its attributes are all its state, and a copy that dies does no harm."""
    makers = (vars(ancestor).get("__new__") for ancestor in kind.__mro__[:-1])
    is_compiled = any(isinstance(maker, BuiltinFunctionType) for maker in makers)
    is_compiled |= not kind.__flags__ & _HEAP_TYPE
    return not (is_compiled or issubclass(kind, Enum) or hasattr(kind, "__del__"))


def rebuild(node: NodeId, record: Node, walk: Rebuilder) -> Any:
    source = walk.sources[node]
    if isinstance(record, SequenceRecord):
        return _rebuild_sequence(node, record, source, walk)
    if isinstance(record, MappingRecord):
        return _rebuild_mapping(node, record, source, walk)
    if isinstance(record, ObjectRecord):
        return _rebuild_object(node, record, source, walk)
    if isinstance(source, MethodType):
        owner = walk.copy_of(source.__self__)
        return source if owner is source.__self__ else MethodType(source.__func__, owner)
    if source is not None:
        return source
    assert isinstance(record, ValueRecord | OpaqueRecord)
    return record.value if isinstance(record, ValueRecord) else Omitted(record)


def _rebuild_sequence(node: NodeId, record: SequenceRecord, source: Any, walk: Rebuilder) -> Any:
    kind = _SEQUENCES[record.kind]
    if kind in (list, deque):
        made: Any = walk.begin(node, kind() if source is None else copy.copy(source))
        made.clear()
        made.extend([walk.build(item) for item in record.items])
        return made
    items = [walk.build(item) for item in record.items]
    if source is None:
        return _hashing(kind, items)
    try:
        return tuple.__new__(type(source), items) if kind is tuple else type(source)(items)
    except TypeError:  # A tuple type of compiled code, such as `torch.Size`.
        return type(source)(items)


def _hashing(kind: Callable[[Any], Any], items: list[Any]) -> Any:
    try:
        return kind(items)
    except TypeError as error:
        raise ValueError(f"fakeify: a key or a member of a set cannot be one: {error}") from None


def _rebuild_mapping(node: NodeId, record: MappingRecord, source: Any, walk: Rebuilder) -> Any:
    # A shallow copy of any other mapping might share its contents with the original.
    is_copied = isinstance(source, dict | UserDict)
    empty = OrderedDict if record.kind == "ordered_dict" else dict
    made: Any = walk.begin(node, copy.copy(source) if is_copied else empty())
    keys: list[Any] = list(record.keys if source is None else source)
    for place, key in record.key_nodes:
        keys[place] = walk.build(key)
    items = _hashing(dict, list(zip(keys, map(walk.build, record.values), strict=True)))
    if source is not None and (made is source or not is_copied):
        return _like(source, items)
    try:
        made.clear()
        for key, value in items.items():
            made[key] = value
    except TypeError:  # It is frozen.
        return _like(source, items)
    if is_copied:  # Some mappings show their items as attributes too.
        for name, value in _attributes(made).items():
            if name in items and value is source.get(name):
                object.__setattr__(made, name, items[name])
    return made


def _like(source: Any, items: dict[Any, Any]) -> Any:
    try:
        return type(source)(items)
    except TypeError:
        return items


def _rebuild_object(node: NodeId, record: ObjectRecord, source: Any, walk: Rebuilder) -> Any:
    kind = type(source) if source is not None else _vouched_type(record, walk.types)
    fields = ((name, walk.build(child)) for name, child in record.fields)
    if kind is StandIn:
        made: Any = walk.begin(node, StandIn(record, {}))
        vars(made).update(fields)
        return made
    if record.kind == "namedtuple":
        return tuple.__new__(kind, [value for _, value in fields])
    bare: Any = SimpleNamespace if issubclass(kind, SimpleNamespace) else object
    made = walk.begin(node, bare.__new__(kind))
    for name, value in fields:
        if hasattr(made, "__dict__") and not hasattr(getattr(kind, name, None), "__objclass__"):
            vars(made)[name] = value  # Not through a property, which is the program's code.
        else:
            object.__setattr__(made, name, value)
    return made


def _vouched_type(record: ObjectRecord, types: dict[str, type]) -> Any:
    if (record.kind, record.type_name) == ("namespace", type_name(SimpleNamespace)):
        return SimpleNamespace
    kind: Any = types.get(record.type_name)
    if kind is None or record.kind == "module":
        return StandIn
    names = [name for name, _ in record.fields]
    if record.kind == "namedtuple":
        fits = _is_named_tuple(kind) and list(kind._fields) == names
    elif record.kind == "dataclass":
        fits = dataclasses.is_dataclass(kind) and all(
            field.name in names or not field.init for field in dataclasses.fields(kind)
        )
    else:
        fits = _can_be_made_bare(kind)
    if not fits or any(name.startswith("__") for name in names):
        raise ValueError(f"fakeify: {record.type_name} is not a {record.kind} with fields {names}")
    return kind
