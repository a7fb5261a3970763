"""A NumPy array over pinned memory, which tells of the host's reads and writes.

Only operations that surely use the elements are told of, since a miss is better than a false alarm.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from gpufake.machine.host_access import has_pending_copies, note_access, note_partial_access
from gpufake.machine.values import HostArray

# Finding the elements that an index array selects takes 8 bytes for each place on an axis.
_LONGEST_INDEXED_AXIS: Final = 1 << 22

_READING_METHODS: Final = """
    __bool__ __complex__ __contains__ __copy__ __deepcopy__ __float__ __format__ __index__ __int__
    __reduce__ __reduce_ex__ __repr__ __str__ argmax argmin argpartition argsort copy dot dump dumps
    flatten nonzero repeat tobytes tofile tolist
""".split()  # noqa: SIM905
_WRITING_METHODS: Final = ("fill", "partition", "sort")
#: Each reads all of its arrays. Other functions are seen through the methods that they call.
_READING_FUNCTIONS: Final = frozenset(
    """
    allclose append argsort argwhere array2string array_equal array_equiv array_repr array_str
    average bincount concatenate convolve copy copyto corrcoef correlate count_nonzero cov det diff
    dot dstack fft flatnonzero histogram hstack ifft inner inv isclose isin mean median nanmax
    nanmean nanmin nansum norm outer pad percentile quantile rfft roll save savetxt savez
    savez_compressed solve sort stack std svd tensordot tile unique var vdot vstack
    """.split()  # noqa: SIM905
)


class PinnedArray(np.ndarray[Any, Any]):
    """Its views are of this class too. What is computed from it is a plain array."""

    def __getitem__(self, key: Any) -> Any:
        plain = np.asarray(self)
        result = plain[_unwrapped(key, writes=False)]
        if isinstance(result, np.ndarray) and _is_basic(key):
            return super().__getitem__(key)
        if has_pending_copies() and not isinstance(result, np.void):  # A record is a view.
            _note_selection(plain, key, writes=False)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        plain = np.asarray(self)
        plain[_unwrapped(key, writes=False)] = _unwrapped(value, writes=False)
        if has_pending_copies():
            _note_selection(plain, key, writes=True)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        is_whole = method not in ("at", "reduceat") and options.get("where", True) is True
        outs = options.get("out", ())
        options = {
            name: _unwrapped(value, writes=name == "out" if is_whole else None)
            for name, value in options.items()
        }
        inputs = _unwrapped(inputs, writes=False if is_whole else None)
        results = getattr(ufunc, method)(*inputs, **options)
        if not outs:
            return results
        if len(outs) == 1:
            return outs[0]
        return tuple(new if out is None else out for out, new in zip(outs, results, strict=True))

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func.__name__ not in _READING_FUNCTIONS or "where" in kwargs:
            result = super().__array_function__(func, types, args, kwargs)
            is_new = isinstance(result, PinnedArray) and result.flags.owndata
            return np.asarray(result) if is_new and func.__name__.endswith("_like") else result
        if not all(issubclass(each, np.ndarray) for each in types):
            return NotImplemented
        plain_args = [
            _unwrapped(value, writes=func is np.copyto and not position)
            for position, value in enumerate(args)
        ]
        options = {
            name: _unwrapped(value, writes=name in ("out", "dst")) for name, value in kwargs.items()
        }
        # Not `func`, which would come back here for arrays in containers of other kinds.
        result = super().__array_function__(func, types, tuple(plain_args), options)
        return result if kwargs.get("out") is None else kwargs["out"]

    def astype(self, *args: Any, **options: Any) -> Any:
        plain = np.asarray(self)
        result = plain.astype(*args, **options)
        if result is plain:
            return self
        note_access(plain, writes=False)
        return result

    def item(self, *index: Any) -> Any:
        plain = np.asarray(self)
        value = plain.item(*index)
        if has_pending_copies():
            key = index[0] if len(index) == 1 else index or 0
            if not isinstance(key, tuple):
                key = np.unravel_index(key % plain.size, plain.shape)
            _note_selection(plain, key, writes=False)
        return value


def _unwrapped(value: Any, *, writes: bool | None) -> Any:
    """With plain arrays for pinned ones, whose use is told of unless `writes` is None."""
    if isinstance(value, PinnedArray):
        value = np.asarray(value)
        if writes is not None:
            note_access(value, writes=writes)
    elif type(value) in (tuple, list) and any(isinstance(each, PinnedArray) for each in value):
        return type(value)(_unwrapped(each, writes=writes) for each in value)
    return value


def _is_basic(key: Any) -> bool:
    """Whether indexing with it gives a view, or one element."""
    if isinstance(key, tuple):
        return all(not isinstance(each, tuple) and _is_basic(each) for each in key)
    if isinstance(key, list):
        return bool(key) and isinstance(key[0], str)  # Fields.
    is_simple = isinstance(key, int | np.integer | slice | str) and not isinstance(key, bool)
    return is_simple or key is None or key is Ellipsis


def _note_selection(plain: HostArray, key: Any, *, writes: bool) -> None:
    def meets(low: int, high: int) -> bool:
        addresses = np.int64(plain.ctypes.data)
        axes: tuple[HostArray, ...] = np.indices(plain.shape, sparse=True)
        for places, stride in zip(axes, plain.strides, strict=True):
            addresses = addresses + np.broadcast_to(places, plain.shape)[key] * stride
        return bool(np.any((addresses < high) & (addresses + plain.itemsize > low)))

    if _is_basic(key):
        view = plain[key]
        if not isinstance(view, np.ndarray):
            view = plain[(*key, ...) if isinstance(key, tuple) else (key, ...)]
        note_access(view, writes=writes)
    elif max(plain.shape, default=0) <= _LONGEST_INDEXED_AXIS:
        note_partial_access(plain, meets, writes=writes)


def _telling(name: str, *, writes: bool) -> Callable[..., Any]:
    @functools.wraps(getattr(np.ndarray, name))
    def method(self: PinnedArray, *args: Any, **options: Any) -> Any:
        return getattr(_unwrapped(self, writes=writes), name)(*args, **options)

    return method


for _name in (*_READING_METHODS, *_WRITING_METHODS):
    setattr(PinnedArray, _name, _telling(_name, writes=_name in _WRITING_METHODS))
