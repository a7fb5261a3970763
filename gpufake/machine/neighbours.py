"""What the other processes of a run hold on each GPU, in a table that they all map."""

from __future__ import annotations

import fcntl
import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Final

_MAX_ROWS: Final = 4096
#: The first row holds only the count of rows. Each other has a process, a GPU and its bytes.
_COLUMNS: Final = 3
_NAME: Final = "gpus"


class Neighbours:
    """`physical` gives the number, across the job, of the GPU that has an index here."""

    def __init__(self, folder: str, physical: Callable[[int], int]) -> None:
        self._path, self._physical = Path(folder, _NAME), physical
        with self._path.open("r+b") as file:
            self._cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        #: By index: where its row starts.
        self._rows: dict[int, int] = {}
        #: By index, for the GPUs that this process has used.
        self.gpus: dict[int, int] = {}

    @staticmethod
    def prepare(folder: str) -> None:
        # Written in full, since a full disk would otherwise be a fault at some later write.
        Path(folder, _NAME).write_bytes(bytes(8 * _COLUMNS * _MAX_ROWS))

    def hold(self, index: int, nbytes: int) -> None:
        """Say what this process has on a GPU, with its context."""
        if index not in self._rows:
            self.gpus[index] = self._physical(index)
            self._rows[index] = self._claim(self.gpus[index])
        if row := self._rows[index]:
            self._cells[row + 2] = nbytes

    def held_by_others(self, index: int) -> int:
        cells, own, total = self._cells, self._rows.get(index), 0
        for row in range(_COLUMNS, _COLUMNS * (cells[0] + 1), _COLUMNS):
            if row != own and cells[row + 2]:
                gpu = self.gpus[index] if index in self.gpus else self._physical(index)
                total += cells[row + 2] if cells[row + 1] == gpu and _is_alive(cells[row]) else 0
        return total

    def leave(self) -> None:
        for index in self._rows:
            self.hold(index, 0)

    def _claim(self, gpu: int) -> int:
        """0 if there is no row to be had."""
        cells = self._cells
        try:
            with self._path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                rows = range(_COLUMNS, _COLUMNS * _MAX_ROWS, _COLUMNS)
                row = next((at for at in rows if not (cells[at] and _is_alive(cells[at]))), 0)
                if row:
                    cells[row + 2], cells[row + 1], cells[row] = 0, gpu, os.getpid()
                    cells[0] = max(cells[0], row // _COLUMNS)
                return row
        except OSError:  # The run has ended, and this process has outlived it.
            return 0


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True
