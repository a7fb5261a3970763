"""How Python and NumPy see an array: conversions, iteration, pickling and dispatch."""

from __future__ import annotations

import pickle
import sys
import warnings
from collections.abc import Iterator
from functools import reduce
from types import GenericAlias
from typing import Any

import numpy as np

from gpufake.cupy._core.operators import Operators
from gpufake.machine import reads, steering
from gpufake.machine.runtime import current
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import Symbolic, expect, guard_or_false

_COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
_UFUNC_OPERANDS = (Operators, np.ndarray, np.generic, int, float, complex, Symbolic)


class Protocols(Operators):
    __slots__ = ()

    def _read(self, reason: str) -> Any:
        """The values on the host. `reason` names the synchronisation for the report."""
        raise NotImplementedError

    def _read_scalar(self: Any, reason: str) -> Any:
        """A symbol, where one stands for the value; else what `_read` gives."""
        if current().runtime.name_value is not None and guard_or_false(self._layout.size == 1):
            value = reads.peek_scalar(self)
            if isinstance(value, Symbolic):
                self._transfer_to_host(reason)
                return value
        return self._read(reason)

    def item(self) -> Any:
        if not expect(self._layout.size == 1):
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        value = self._read_scalar("ndarray.item")
        return value if isinstance(value, Symbolic) else value.item()

    def tolist(self) -> Any:
        return self._read("ndarray.tolist").tolist()

    def tobytes(self, order: str = "C") -> bytes:
        return bytes(self._read("ndarray.tobytes").tobytes(order))

    def tofile(self, fid: Any, sep: str = "", format: str = "%s") -> None:
        self._read("ndarray.tofile").tofile(fid, sep, format)

    def dump(self, file: Any) -> None:
        pickle.dump(self, file, -1)

    def dumps(self) -> bytes:
        return pickle.dumps(self, -1)

    def __bool__(self) -> bool:
        if self._layout.is_empty:
            message = "The truth value of an empty array is ambiguous. Returning False."
            warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())
            return False
        if not expect(self._layout.size == 1):
            raise ValueError(
                "The truth value of an array with more than one element is ambiguous. "
                "Use a.any() or a.all()"
            )
        value = self._read_scalar("bool(array)")
        if not isinstance(value, Symbolic) and reads.is_stand_in(self):
            wanted = steering.asserted_truth(sys._getframe(1))
            if wanted is not None and reads.waive_assertion():
                return wanted
        return bool(value)

    def __int__(self) -> int:
        return int(self._read_scalar("int(array)"))

    def __float__(self) -> float:
        return float(self._read_scalar("float(array)"))

    def __complex__(self) -> complex:
        return complex(self._read("complex(array)"))

    def __bytes__(self) -> bytes:
        return bytes(self._read("bytes(array)"))

    def __repr__(self) -> str:
        return repr(self._read("printing an array"))

    def __str__(self) -> str:
        return str(self._read("printing an array"))

    def __format__(self, format_spec: str) -> str:
        return format(self._read("printing an array"), format_spec)

    def __len__(self) -> int:
        if not self._layout.ndim:
            raise TypeError("len() of unsized object")
        return int(self._layout.shape[0])

    def __iter__(self: Any) -> Iterator[Any]:
        if not self._layout.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[row] for row in range(len(self)))

    def __copy__(self: Any) -> Any:
        return self.copy()

    def __deepcopy__(self: Any, memo: Any) -> Any:
        with current().on_device(self._storage.device.index):
            return self.copy()

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return _namespace().array, (self.get(order="A"),)

    def __class_getitem__(cls, parameters: Any) -> GenericAlias:
        return GenericAlias(cls, parameters)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        outs = kwargs.get("out", ())
        if outs:
            if len(outs) != 1:
                raise ValueError("The 'out' parameter must have exactly one array value")
            kwargs["out"] = outs[0]
        if not all(map(_is_ufunc_operand, (*inputs, *outs))):
            return NotImplemented
        function = getattr(_namespace(), ufunc.__name__, None)
        if function is None and getattr(np, ufunc.__name__, None) is not ufunc:
            special = _namespace()._missing.load("gpufake.cupy._cupyx.scipy.special")
            function = getattr(special, ufunc.__name__, None)
        if function is None or not hasattr(function, method):
            return NotImplemented
        if ufunc.__name__ in _COMPARISONS:
            inputs = tuple(
                x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs
            )
        return getattr(function, method)(*inputs, **kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        try:
            function = reduce(
                getattr, [*func.__module__.split(".")[1:], func.__name__], _namespace()
            )
        except AttributeError:
            return NotImplemented
        if function is func or not all(issubclass(t, Operators | np.ndarray) for t in types):
            return NotImplemented
        return function(*args, **kwargs)


def _is_ufunc_operand(value: Any) -> bool:
    return isinstance(value, _UFUNC_OPERANDS) or any(
        hasattr(value, name) for name in ("__cuda_array_interface__", "__cupy_get_ndarray__")
    )


def _namespace() -> Any:
    """NumPy dispatches by name, to the package that holds this module."""
    return sys.modules["gpufake.cupy"]
