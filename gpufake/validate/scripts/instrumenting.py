"""Routes the calls that a program makes into CuPy, real or fake, through one function.

Classes are changed in place rather than replaced, so that types and identities stay as they were.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeAlias

from gpufake.errors import UnsupportedError
from gpufake.validate.oracles.base import OracleUnavailableError

#: Takes an operation's name, function, arguments and keywords, and makes the call.
Watcher: TypeAlias = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

_LIBRARIES = frozenset({"cupy", "cupyx", "gpufake"})
_MODULES = ("cupy", "cupy.random", "cupy.linalg", "cupy.fft", "cupy.lib.stride_tricks", "cupyx")
_BINARY = "add sub mul truediv floordiv mod divmod pow matmul lshift rshift and or xor"
_SPECIAL = (
    "lt le gt ge eq ne neg pos abs invert getitem setitem iter bool int float complex bytes "
    "repr str format copy deepcopy reduce new array_ufunc array_function"
)
_PROPERTIES = ("T", "mT", "real", "imag", "shape")
_GENERATORS = ("RandomState", "Generator", "XORWOW", "MRG32k3a", "Philox4x3210")
_GRIDS = ("r_", "c_", "mgrid", "ogrid")
_IMMUTABLE_TYPE = 1 << 8
_WORDS_BEFORE_TYPE_FLAGS = 21


def find_targets() -> list[tuple[str, str]]:
    """Asked of real CuPy alone, so that both sides record the same calls."""
    targets = [
        (module, name)
        for module in _MODULES
        for name, value in sorted(vars(pkgutil.resolve_name(module)).items())
        if not name.startswith("_") and _is_library_function(value)
    ]
    special = [f"{form}{name}" for name in _BINARY.split() for form in ("", "r", "i")]
    members = {
        "cupy:ndarray": [f"__{name}__" for name in (*special, *_SPECIAL.split())],
        "cupy:ufunc": ["__call__"],
        **{f"cupy.random:{name}": ["__init__"] for name in _GENERATORS},
    }
    for owner, names in members.items():
        cls = pkgutil.resolve_name(owner)
        names += [name for name in dir(cls) if name[0] != "_" and callable(getattr(cls, name))]
        targets += [(owner, name) for name in names if hasattr(cls, name)]
    targets += [("cupy:ndarray", name) for name in _PROPERTIES]
    targets += [(f"cupy:{kind}Kernel", "__call__") for kind in ("Elementwise", "Reduction", "Raw")]
    return targets + [(f"cupy:{name}", "__getitem__") for name in _GRIDS]


def _is_library_function(value: object) -> bool:
    if not callable(value) or isinstance(value, type):
        return False
    return _in_library((value if inspect.isroutine(value) else type(value)).__module__)


def _in_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


class Instrumenter:
    def __init__(self, watch: Watcher) -> None:
        self._watch = watch
        # By id. The modules keep these objects alive, or the wrappers do.
        self._wrappers: dict[int, Callable[..., Any]] = {}
        self._names: dict[int, str] = {}
        self._changed: set[tuple[type, str]] = set()

    def install(self, targets: list[tuple[str, str]]) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for path, name in targets:
                # What gpufake lacks ends the comparison if the program uses it.
                with contextlib.suppress(UnsupportedError):
                    self._wrap(pkgutil.resolve_name(path), path.replace(":", "."), name)

    def _wrap(self, owner: object, label: str, name: str) -> None:
        if isinstance(owner, ModuleType):
            self._wrap_function(owner, label, name)
        elif isinstance(owner, type):
            self._wrap_member(owner, label, name)
        else:
            self._wrap_instance(owner, label, name)

    def _wrap_function(self, module: ModuleType, label: str, name: str) -> None:
        function = getattr(module, name, None)
        if function is None:
            return
        if not inspect.isroutine(function) and _is_library_function(function):
            self._wrap_instance(function, f"{label}.{name}", "__call__")
            return
        if id(function) not in self._wrappers:
            wrapper = self._wrapper(function, lambda _: f"{label}.{name}")
            wrapper.__module__, wrapper.__qualname__ = label, name  # Where pickle will look.
            self._wrappers[id(function)] = wrapper
        setattr(module, name, self._wrappers[id(function)])

    def _wrap_instance(self, instance: object, label: str, method: str) -> None:
        if getattr(instance, "__name__", None) == label.rpartition(".")[2]:
            self._names[id(instance)] = label  # Its own name is better than an alias.
        self._names.setdefault(id(instance), label)
        self._wrap_member(type(instance), label.partition(".")[0] + ".ufunc", method)

    def _wrap_member(self, cls: type, label: str, name: str) -> None:
        original = inspect.getattr_static(cls, name, None)
        if original is None or (cls, name) in self._changed:
            return
        self._changed.add((cls, name))

        def name_call(args: tuple[Any, ...]) -> str:
            if name in ("__array_ufunc__", "__array_function__"):
                return f"numpy.{getattr(args[1], '__name__', name)}"
            subject = self._names.get(id(args[0]), label) if args else label
            return subject if name in ("__call__", "__init__", "__new__") else f"{subject}.{name}"

        replacement: Any
        if name in _PROPERTIES:
            replacement = self._property(original, name, name_call)
        elif name == "__iter__":
            replacement = self._iteration(original, f"iterating over a {label}")
        elif name == "__reduce__":
            replacement = self._wrapper(_rebuilt_publicly(original), name_call)
        elif isinstance(original, staticmethod):
            replacement = staticmethod(self._wrapper(original.__func__, name_call))
        else:
            replacement = self._wrapper(original, name_call)
        with _mutable(cls):
            setattr(cls, name, replacement)

    def _wrapper(
        self, function: Callable[..., Any], name_call: Callable[[tuple[Any, ...]], str]
    ) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe().f_back
            if caller is None or _in_library(caller.f_globals.get("__name__")):
                return function(*args, **kwargs)
            return self._watch(name_call(args), function, args, kwargs)

        return wrapper

    def _property(
        self, original: Any, name: str, name_call: Callable[[tuple[Any, ...]], str]
    ) -> property:
        def assign(array: Any, value: Any) -> Any:
            if not hasattr(original, "__set__"):
                raise AttributeError(f"attribute {name!r} is not writable")
            original.__set__(array, value)
            return array  # Python drops it, but the watcher sees what became of the array.

        read = original.__get__ if name == "shape" else self._wrapper(original.__get__, name_call)
        return property(read, self._wrapper(assign, name_call), doc=original.__doc__)

    def _iteration(self, original: Callable[..., Any], name: str) -> Callable[..., Any]:
        def rows(source: Iterator[Any], count: int) -> Iterator[Any]:
            for _ in range(count):
                yield self._watch(name, next, (source,), {})

        def iterate(array: Any) -> Any:
            source = original(array)
            if _in_library(sys._getframe(1).f_globals.get("__name__")):
                return source
            return rows(source, len(array))

        return iterate


def _rebuilt_publicly(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """Real CuPy unpickles through a private twin of `cupy.array`, which would go unrecorded."""
    return lambda array: (sys.modules["cupy"].array, *reduce(array)[1:])


@contextlib.contextmanager
def _mutable(cls: type) -> Iterator[None]:
    """Real CuPy's ufuncs and kernels are extension types, which refuse new attributes."""
    if not cls.__flags__ & _IMMUTABLE_TYPE:
        yield
        return
    offset = _WORDS_BEFORE_TYPE_FLAGS * ctypes.sizeof(ctypes.c_void_p)
    flags = ctypes.c_ulong.from_address(id(cls) + offset)
    if flags.value != cls.__flags__:
        raise OracleUnavailableError("this build of Python does not let CuPy's calls be recorded")
    flags.value &= ~_IMMUTABLE_TYPE
    try:
        yield
    finally:
        flags.value |= _IMMUTABLE_TYPE
