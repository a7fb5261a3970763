"""Checkpoints from before the run get a spare copy before the program can destroy them.

Programs truncate or delete the old one first, when nobody can know yet that the new one will hold
placeholders. So they are left to do it, and see what they expect; `_restorer` undoes it afterwards.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import ACTIVE, Runtime
from gpufake.torch import _restorer

_WEIGHTS = re.compile(r"\.(pt|pth|ckpt|safetensors|bin|distcp|pkl|npz|onnx)(\.\w+)?$")
#: The start of a pickle, or of PyTorch's archive.
_SAVED_OBJECT = re.compile(rb"\x80[\x02-\x05]|PK\x03\x04.*/data\.pkl", re.DOTALL)
#: What describes the weights beside it, and is of no use with others.
_COMPANION = re.compile(r"(config|\.index|_state|tokenizer)\.json$|^\.metadata$")
_NOTE = "it is put back when the run ends, unless a run with no placeholders has replaced it"


class _Keeper:
    def __init__(self) -> None:
        self.has_placeholders = False
        self.lock = threading.RLock()
        self.is_busy = False
        self._started = time.time()
        #: By device and inode. A link changes the time by which a file counts as old.
        self._kept: set[tuple[int, int]] = set()
        self._has_weights: dict[Path, bool] = {}
        self._vaults: dict[int, Path] = {}
        self._restorer: subprocess.Popen[bytes] | None = None

    def keep(self, path: Path, runtime: Runtime, *, rewrites: bool, empties_folder: bool) -> None:
        try:
            status = os.lstat(path)
        except OSError:
            return
        identity = status.st_dev, status.st_ino
        if not (stat.S_ISREG(status.st_mode) and status.st_size):
            return
        if identity not in self._kept and not (
            status.st_ctime < self._started and self._is_checkpoint(path, empties_folder)
        ):
            return
        try:
            spare = self._vault(path, status.st_dev) / f"{uuid.uuid4().hex}-{path.name[-100:]}"
            is_linked = os.access(path.parent, os.W_OK) and _link(path, spare)
            if not is_linked:
                spare = self._vault(path, None) / spare.name
                shutil.copy2(path, spare)
            self._tell([str(path), str(spare)], runtime)
        except OSError as error:
            reason = f"no spare copy of it can be made: {error}"
            raise UnsupportedError(f"destroying the checkpoint {path}", reason) from None
        runtime.note("kept", "warning", _NOTE)
        if is_linked:
            self._kept.add(identity)
            if rewrites:  # The write must go to another inode than the spare's.
                path.unlink()
                path.touch()
                path.chmod(stat.S_IMODE(status.st_mode))

    def _is_checkpoint(self, path: Path, empties_folder: bool) -> bool:
        if path.suffix in (".nbi", ".nbc"):  # Numba's caches are pickles too.
            return False
        with contextlib.suppress(OSError):
            # Remembered, since the weights may be the first to go.
            if path.parent not in self._has_weights:
                self._has_weights[path.parent] = any(map(_WEIGHTS.search, os.listdir(path.parent)))
            if self._has_weights[path.parent] and (empties_folder or _COMPANION.search(path.name)):
                return True
            with path.open("rb") as file:
                return bool(_WEIGHTS.search(path.name) or _SAVED_OBJECT.match(file.read(512)))
        return False

    def _vault(self, path: Path, device: int | None) -> Path:
        """A folder on the given device, far from those that the program lists and removes."""
        places = [Path(tempfile.gettempdir()), *reversed(path.parents)]
        fitting = (p for p in places if p.stat().st_dev == device and os.access(p, os.W_OK))
        place = next(fitting, places[0])
        if (found := place.stat().st_dev) not in self._vaults:
            self._vaults[found] = Path(tempfile.mkdtemp(prefix=".gpufake-kept-", dir=place))
        return self._vaults[found]

    def _tell(self, message: object, runtime: Runtime) -> None:
        if self._restorer is None:
            # In a session of its own, so that a signal to the program's group misses it.
            self._restorer = subprocess.Popen(
                [sys.executable, "-I", "-S", _restorer.__file__],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            atexit.register(self._finish, os.getpid(), runtime)
        self._send(message)
        self.report_placeholders(runtime)

    def report_placeholders(self, runtime: Runtime) -> None:
        if self.has_placeholders or runtime.placeholder_read is not None:
            self._send(_restorer.PLACEHOLDERS)

    def _send(self, message: object) -> None:
        if self._restorer is not None and self._restorer.stdin is not None:
            self._restorer.stdin.write(json.dumps(message).encode() + b"\n")

    def _finish(self, owner: int, runtime: Runtime) -> None:
        if os.getpid() == owner and self._restorer is not None:
            self.report_placeholders(runtime)
            self._send(_restorer.END)
            self._restorer.communicate()
            self._restorer = None
            self._vaults.clear()


_keeper = _Keeper()


def note_placeholder_checkpoint(runtime: Runtime) -> None:
    _keeper.has_placeholders = True
    _keeper.report_placeholders(runtime)


def before_writing(path: Any, dir_fd: int | None = None) -> None:
    """Call it before a file is truncated. Anything but a path is ignored."""
    if (named := _locate(path, dir_fd)) is not None and os.access(named, os.W_OK):
        _keep(Path(os.path.realpath(named)), rewrites=True)


def before_removing(path: Any, dir_fd: int | None = None) -> None:
    """Call it before a file or a folder loses its name."""
    if (named := _locate(path, dir_fd)) is None:
        return
    named = Path(os.path.realpath(named.parent), named.name)
    # `shutil.rmtree` names each file by a descriptor of its folder.
    _keep(named, empties_folder=dir_fd is not None)


def before_moving(path: Any, dir_fd: int | None = None) -> None:
    before_removing(path, dir_fd)
    if (named := _locate(path, dir_fd)) is not None and not os.path.islink(named):
        for folder, _, names in os.walk(os.path.realpath(named)):
            for name in names:
                _keep(Path(folder, name), empties_folder=True)


def _locate(path: Any, dir_fd: int | None) -> Path | None:
    if ACTIVE.runtime is None or not isinstance(path, str | bytes | os.PathLike):
        return None
    return Path("" if dir_fd is None else f"/proc/self/fd/{dir_fd}", os.fsdecode(path))


def _keep(path: Path, *, rewrites: bool = False, empties_folder: bool = False) -> None:
    with _keeper.lock:
        if _keeper.is_busy or (runtime := ACTIVE.runtime) is None:
            return
        _keeper.is_busy = True
        try:
            _keeper.keep(path, runtime, rewrites=rewrites, empties_folder=empties_folder)
        finally:
            _keeper.is_busy = False


def _link(path: Path, spare: Path) -> bool:
    try:
        os.link(path, spare)
    except OSError:
        return False
    return True
