"""Compiles the shim for one build of PyTorch, and keeps the result."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_SOURCE = Path(__file__).with_name("shim.cpp")
_OLDEST_TORCH = (2, 11)
_DIGEST_BYTES = hashlib.sha256().digest_size


class ShimError(RuntimeError):
    """The shim cannot be built or loaded. The message says why."""


def built(torch_root: Path) -> Path:
    """The shim uses private interfaces, so each build of PyTorch gets its own."""
    sources = b"".join(each.read_bytes() for each in (_SOURCE, *sorted(_SOURCE.parent.glob("*.h"))))
    identity = sources + _describe_build(torch_root) + platform.machine().encode()
    name = f"shim-{hashlib.sha256(identity).hexdigest()[:16]}.so"
    failures = []
    for folder in _cache_folders():
        path = folder / name
        try:
            if not _is_intact(path):
                with _locked(path):
                    if not _is_intact(path):
                        _compile(torch_root, path)
        except OSError as error:
            failures.append(f"{folder}: {error.strerror}")
        else:
            return path
    raise ShimError(f"the shim cannot be stored ({'; '.join(failures)}); set XDG_CACHE_HOME")


def _describe_build(torch_root: Path) -> bytes:
    try:
        description = (torch_root / "version.py").read_bytes()
    except OSError:
        description = b""
    found = re.search(rb"__version__ = ['\"]((\d+)\.(\d+)[^'\"]*)", description)
    if found is None:
        raise ShimError(f"{torch_root} is not an installation of PyTorch")
    if (int(found[2]), int(found[3])) < _OLDEST_TORCH:
        oldest = ".".join(map(str, _OLDEST_TORCH))
        raise ShimError(f"gpufake needs PyTorch {oldest} or later, and this is {found[1].decode()}")
    return description


def _cache_folders() -> Iterator[Path]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if cache.is_absolute():
        yield cache / "gpufake"
    # Code is loaded from here, so nobody else may be able to write to it.
    spare = Path(tempfile.gettempdir(), f"gpufake-cache-{os.getuid()}")
    try:
        spare.mkdir(mode=0o700, exist_ok=True)
        status = spare.lstat()
    except OSError:
        return
    if status.st_uid == os.getuid() and not status.st_mode & 0o022:
        yield spare


def _is_intact(path: Path) -> bool:
    """Loading a damaged library can kill the process, so each ends with its own digest."""
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "w") as lock:
        with contextlib.suppress(OSError):  # The lock only saves work: the rename is atomic.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX is {chosen[0]}, which was not found" if chosen else "none was found"
    raise ShimError(
        f"PyTorch programs need a C++20 compiler once, and {missing}; install g++ or set CXX"
    )


def _compile(torch_root: Path, path: Path) -> None:
    compiler = _compiler()
    options = ["-std=c++20", "-O1", "-shared", "-fPIC", f"-I{torch_root}/include"]
    options.append("-DNDEBUG")  # As in the wheels. It changes the layout of some classes.
    libraries = [f"-L{torch_root}/lib", "-lc10", "-ltorch_cpu"]
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        print("gpufake: compiling the PyTorch shim, once for this PyTorch", file=sys.stderr)
        partial = Path(folder, path.name)
        command = [*compiler, *options, str(_SOURCE), "-o", str(partial), *libraries]
        try:
            done = subprocess.run(command, capture_output=True, errors="replace", check=False)
        except OSError as error:
            raise ShimError(f"{compiler[0]} cannot be run: {error.strerror}") from None
        if done.returncode or not partial.exists():
            raise ShimError(f"{compiler[0]} did not compile the shim:\n{done.stderr[-3000:]}")
        content = partial.read_bytes()
        partial.write_bytes(content + hashlib.sha256(content).digest())
        partial.replace(path)
