"""Arrays that are downloaded, for NumPy to write or format, and other text about arrays."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._routines.creation import asnumpy
from gpufake.cupy._runtime_info import RuntimeInfo

__all__ = [
    "array2string",
    "array_repr",
    "array_str",
    "format_float_positional",
    "format_float_scientific",
    "save",
    "savetxt",
    "savez",
    "savez_compressed",
    "show_config",
    "who",
]


def save(file: Any, arr: Any, allow_pickle: Any = None) -> None:
    np.save(file, asnumpy(arr), allow_pickle is None or allow_pickle)


def _downloaded(named: dict[str, Any]) -> dict[str, Any]:
    return {name: asnumpy(array) for name, array in named.items()}


def savez(file: Any, *args: Any, **kwds: Any) -> None:
    np.savez(file, *map(asnumpy, args), **_downloaded(kwds))


def savez_compressed(file: Any, *args: Any, **kwds: Any) -> None:
    np.savez_compressed(file, *map(asnumpy, args), **_downloaded(kwds))


def savetxt(fname: Any, X: Any, *args: Any, **kwargs: Any) -> None:
    np.savetxt(fname, asnumpy(X), *args, **kwargs)


def array_repr(
    arr: Any, max_line_width: Any = None, precision: Any = None, suppress_small: Any = None
) -> str:
    return np.array_repr(asnumpy(arr), max_line_width, precision, suppress_small)


def array_str(
    arr: Any, max_line_width: Any = None, precision: Any = None, suppress_small: Any = None
) -> str:
    return np.array_str(asnumpy(arr), max_line_width, precision, suppress_small)


def array2string(a: Any, *args: Any, **kwargs: Any) -> str:
    return np.array2string(asnumpy(a), *args, **kwargs)


def format_float_positional(x: Any, *args: Any, **kwargs: Any) -> str:
    number: Any = asnumpy(x)
    return np.format_float_positional(number, *args, **kwargs)


def format_float_scientific(x: Any, *args: Any, **kwargs: Any) -> str:
    number: Any = asnumpy(x)
    return np.format_float_scientific(number, *args, **kwargs)


def show_config(*, _full: bool = False) -> None:
    sys.stdout.write(str(RuntimeInfo()))
    sys.stdout.flush()


def who(vardict: Any = None) -> None:
    """Print a table of the arrays in a dictionary, or among the caller's globals."""
    variables = sys._getframe(1).f_globals if vardict is None else vardict
    first_names: dict[int, str] = {}
    rows, total = [], 0
    for name in sorted(variables):
        if isinstance(array := variables[name], ndarray):
            first = first_names.setdefault(id(array), name)
            total += array.nbytes if first == name else 0
            label = name if first == name else f"{name} ({first})"
            rows.append((label, " x ".join(map(str, array.shape)), str(array.nbytes), array.dtype))
    if rows:
        names, shapes, sizes = (max(10, *(len(str(row[at])) for row in rows)) for at in range(3))
        header = f"{'Name':{names + 6}}{'Shape':{shapes + 7}}{'Bytes':{sizes + 7}}Type"
        print(header, "=" * (len(header) + 5), "", sep="\n")
        for label, shape, size, dtype in rows:
            print(f"{label:{names + 6}}{shape:{shapes + 7}}{size:{sizes + 7}}{dtype.name}")
    print(f"\nUpper bound on total bytes  =       {total}")
