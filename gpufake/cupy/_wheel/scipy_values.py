"""Runs one of the wheel's functions, then has SciPy fill in what its kernels left unknown."""

from __future__ import annotations

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from importlib import import_module
from keyword import iskeyword
from typing import Any

import numpy as np

from gpufake.cupy._core import ndarray, ufunc
from gpufake.cupy._wheel import host, host_functions, sources
from gpufake.errors import UnsupportedError
from gpufake.machine import computation
from gpufake.machine.runtime import current
from gpufake.machine.values import UndefinedValueError, known_values

#: Parameters that may be given an array to write.
_OUTPUTS = ("output", "distances", "indices")
_PLAIN = (str, int, float, complex, type, np.generic, np.ndarray, np.dtype, np.poly1d, range, ufunc)
#: SciPy repeats every step of these, and they read no value, so their steps need no values.
#: Its results are new arrays, which need no copy.
_COMPUTED_WHOLE = frozenset(
    {
        "ndimage.affine_transform",
        "ndimage.map_coordinates",
        "ndimage.shift",
        "ndimage.zoom",
        "signal.lfilter",
    }
)


class _NotOnHost(Exception):
    """An argument's values are unknown, or it is code or an object that SciPy cannot take."""


class _Nesting(threading.local):
    depth = 0
    skips_values = False


_nesting = _Nesting()


def with_values(function: Callable[..., Any], name: str | None) -> Callable[..., Any]:
    """`name` is its dotted name under both `cupyx.scipy` and `scipy`; None to run its kernels."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs)
        except TypeError:
            return function(*args, **kwargs)  # It raises, in Python's usual words.
        given.apply_defaults()
        context, outputs = current(), _given_outputs(given.arguments)
        # CuPy's filter state is not SciPy's, so only the steps can compute with it.
        has_state = name == "signal.lfilter" and given.arguments["zi"] is not None
        is_plain = context.capturing or has_state or _nesting.skips_values
        is_plain = is_plain or bool(
            given.arguments.get("texture_memory")
        )  # Its weights are coarse.
        is_plain = is_plain or name is None or not _has_substitute(name)
        try:
            arguments = None if is_plain else _host_arguments(given.arguments)
        except _NotOnHost:
            arguments = None
        hand_over = _handing_over(len(args), tuple(kwargs))
        pending = [*args, *kwargs.values()][::-1]
        del given, args, kwargs
        if arguments is None or name is None:
            with sources.left_to_scipy(name is not None and sources.is_left_to_scipy()):
                return hand_over(function, pending.pop)

        _nesting.depth += 1
        _nesting.skips_values = name in _COMPUTED_WHOLE
        try:
            skipping = computation.skipping_large_results if _nesting.skips_values else nullcontext
            with sources.left_to_scipy(True), skipping():
                result = hand_over(function, pending.pop)
        finally:
            _nesting.depth -= 1
            _nesting.skips_values = False
        obstacle = _fill(name, signature, arguments, _all_outputs(result, outputs, arguments))
        # An inner function's caller may yet get its own values from SciPy.
        if obstacle and not _nesting.depth and context.runtime.limits.is_real:
            raise UnsupportedError(f"the values of this call of cupyx.scipy.{name}", obstacle)
        return result

    return call


@functools.cache
def _has_substitute(name: str) -> bool:
    module, _, function = name.rpartition(".")
    try:
        return hasattr(import_module(f"scipy.{module}"), function) or name in host_functions.FORMS
    except ImportError:
        return False


@functools.lru_cache(maxsize=512)
def _handing_over(count: int, keywords: tuple[str, ...]) -> Any:
    """Makes a call that keeps no argument alive, as `function(*args)` would.

    A temporary array is then freed as soon as the wheel's function lets go of it, as in CuPy.
    """
    listed = ["take()"] * count + [
        f"{name}=take()"
        if name.isidentifier() and not iskeyword(name)
        else f"**{{{name!r}: take()}}"
        for name in keywords
    ]
    return eval(compile(f"lambda call, take: call({', '.join(listed)})", __file__, "eval"))


def _host_arguments(given: dict[str, Any]) -> dict[str, Any]:
    outputs = _given_outputs(given)
    overwrites = any(value is True for name, value in given.items() if name.startswith("overwrite"))

    def may_change(array: ndarray) -> bool:
        return overwrites or any(array._storage is out._storage for out in outputs.values())

    arguments = {
        name: _on_host(value, may_change) for name, value in given.items() if name not in outputs
    }
    # SciPy makes new outputs. Of these parameters, only `output` sets their type.
    arguments |= {name: out.dtype if name == "output" else None for name, out in outputs.items()}
    if arguments.get("output") is not None and np.dtype(arguments["output"]) == np.float16:
        arguments["output"] = np.float32
    return arguments


def _given_outputs(given: dict[str, Any]) -> dict[str, ndarray]:
    return {name: given[name] for name in _OUTPUTS if isinstance(given.get(name), ndarray)}


def _on_host(value: Any, may_change: Callable[[ndarray], bool]) -> Any:
    if isinstance(value, ndarray):
        if (known := known_values(value)) is None:
            raise _NotOnHost
        return known.copy() if may_change(value) else known
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_on_host(v, may_change) for v in value)
    if isinstance(value, dict):
        return {key: _on_host(item, may_change) for key, item in value.items()}
    if value is None or isinstance(value, _PLAIN):
        return value
    raise _NotOnHost


def _fill(
    name: str, signature: inspect.Signature, arguments: dict[str, Any], made: Any
) -> str | None:
    """Returns why the values could not be had, or None."""
    if not any(map(host.lacks_values, _arrays_in(made))):
        return None
    arguments = {key: host.widened(value) for key, value in arguments.items()}
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # The wheel has given CuPy's own.
            if form := host_functions.FORMS.get(name):
                answer = form(**arguments)
            else:
                theirs = host.scipy_function(name)
                answer = theirs(**_scipy_keywords(signature, theirs, arguments))
        pairs = list(_paired(made, answer))
    except UnsupportedError:
        raise
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        return f"SciPy cannot give them: {error}"
    for array, values in pairs:
        if host.lacks_values(array) and not (
            name in _COMPUTED_WHOLE and computation.adopt(array, np.asarray(values))
        ):
            host.supply(array, values)
    return None


def _all_outputs(result: Any, outputs: dict[str, ndarray], given: dict[str, Any]) -> Any:
    """What the function would have returned had it been given no arrays to write."""
    if "distances" in given:
        returned = list(result) if isinstance(result, tuple) else [result]
        wanted = [name for name in ("distances", "indices") if given[f"return_{name}"]]
        returned = [array for array in returned if all(array is not o for o in outputs.values())]
        made = [outputs[name] if name in outputs else returned.pop(0) for name in wanted]
        return made[0] if len(made) == 1 else made
    return outputs["output"] if outputs and result is None else result


def _scipy_keywords(ours: inspect.Signature, function: Any, arguments: dict[str, Any]) -> Any:
    """CuPy's defaults are passed too, since SciPy's may differ."""
    theirs = list(inspect.signature(function).parameters)
    keywords = {}
    for place, (name, parameter) in enumerate(ours.parameters.items()):
        value = arguments[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords.update(value)
        elif name in theirs:
            keywords[name] = value
        elif value is parameter.default:
            continue
        elif place < len(theirs) and theirs[place] not in ours.parameters:
            keywords[theirs[place]] = value
        else:
            raise UndefinedValueError(f"it has no parameter {name}")
    return keywords


def _arrays_in(result: Any) -> Iterator[ndarray]:
    if isinstance(result, ndarray):
        yield result
    elif isinstance(result, list | tuple | dict):
        for item in result.values() if isinstance(result, dict) else result:
            yield from _arrays_in(item)


def _paired(made: Any, answer: Any) -> Iterator[tuple[ndarray, Any]]:
    if isinstance(made, ndarray):
        if np.shape(answer) != made.shape:
            raise ValueError(f"its result has shape {np.shape(answer)}, and CuPy's {made.shape}")
        yield made, answer
    elif isinstance(made, dict):
        for key, item in made.items():
            yield from _paired(item, answer[key])
    elif isinstance(made, list | tuple):
        for item, part in zip(made, answer, strict=True):
            yield from _paired(item, part)
