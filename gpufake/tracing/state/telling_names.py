"""Names whose use in code tells the walk that more, or less, can be reached."""

#: With one of these, code can read an attribute that it does not name.
READS_UNNAMED = frozenset({
    "vars", "locals", "__dict__", "__getattribute__", "attrgetter", "methodcaller", "getmembers",
    "getattr_static",
})  # fmt: skip
READS_WHOLE_OBJECTS = frozenset({
    "copy", "deepcopy", "asdict", "astuple", "replace", "__reduce__", "__reduce_ex__",
    "__getstate__", "__closure__",
})  # fmt: skip
#: Methods that libraries call on objects of any class.
PROTOCOLS = frozenset(["keys", "items", "values", "get", "read", "write", "flush", "close"])
#: These often read files and draw weights, but run only if an object is made.
INITIALISERS = ("__init__", "__post_init__")
COPIES_CLASS = frozenset({"__class__", "replace"})
