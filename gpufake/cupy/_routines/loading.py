"""Arrays that NumPy reads or builds on the host, and that are then uploaded."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from gpufake.cupy._core import transfers
from gpufake.cupy._core.array import ndarray

__all__ = [
    "frombuffer",
    "fromfile",
    "fromfunction",
    "fromiter",
    "fromstring",
    "genfromtxt",
    "load",
    "loadtxt",
]


def frombuffer(*args: Any, **kwargs: Any) -> ndarray:
    return transfers.array(np.frombuffer(*args, **kwargs))


def fromfile(*args: Any, **kwargs: Any) -> ndarray:
    return transfers.array(np.fromfile(*args, **kwargs))


def fromfunction(*args: Any, **kwargs: Any) -> ndarray:
    return transfers.array(np.fromfunction(*args, **kwargs))


def fromiter(*args: Any, **kwargs: Any) -> ndarray:
    return transfers.array(np.fromiter(*args, **kwargs))


def fromstring(*args: Any, **kwargs: Any) -> ndarray:
    return transfers.array(np.fromstring(*args, **kwargs))


def genfromtxt(*args: Any, **kwargs: Any) -> ndarray:
    return transfers.array(np.genfromtxt(*args, **kwargs))


def loadtxt(*args: Any, **kwargs: Any) -> ndarray:
    return transfers.array(np.loadtxt(*args, **kwargs))


class NpzFile:
    """An open archive. Each look-up uploads a new array."""

    def __init__(self, npz_file: Any) -> None:
        self.npz_file = npz_file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, key: str) -> ndarray:
        return transfers.array(self.npz_file[key])

    def close(self) -> None:
        self.npz_file.close()


def load(file: Any, mmap_mode: Any = None, allow_pickle: Any = None) -> Any:
    loaded = np.load(file, mmap_mode, bool(allow_pickle))
    if isinstance(loaded, np.ndarray):
        return transfers.array(loaded)
    return NpzFile(loaded) if isinstance(loaded, np.lib.npyio.NpzFile) else loaded
