"""Compiles gpufake's C and C++ on the user's machine, and keeps the results."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_DIGEST_BYTES = hashlib.sha256().digest_size


class BuildError(RuntimeError):
    """A library cannot be built or loaded. The message says why."""


@dataclass(frozen=True)
class Compiler:
    #: As in "a C compiler".
    language: str
    #: The environment variable that chooses one.
    variable: str
    #: The first is the one to recommend.
    commands: Sequence[str]

    def command(self, purpose: str) -> list[str]:
        chosen = shlex.split(os.environ.get(self.variable, ""))
        for command in [chosen] if chosen else [[each] for each in self.commands]:
            if shutil.which(command[0]):
                return command
        missing = f"{self.variable} is {chosen[0]}, which was not" if chosen else "none was"
        raise BuildError(
            f"{purpose} needs a {self.language} compiler once, and {missing} found; "
            f"install {self.commands[0]} or set {self.variable}"
        )


C_COMPILER = Compiler("C", "CC", ("gcc", "cc", "clang"))
CXX_COMPILER = Compiler("C++20", "CXX", ("g++", "c++", "clang++"))


@dataclass(frozen=True)
class Library:
    name: str
    #: As in "the PyTorch shim".
    title: str
    compiler: Compiler
    #: The sources among them are compiled, and all of them decide the name in the cache.
    files: Sequence[Path]
    options: Sequence[str]
    #: Whatever else a build depends on.
    identity: bytes = b""
    #: What to print first, if the build takes long enough to need an explanation.
    announcement: str = ""

    def built(self) -> Path:
        content = b"".join(each.read_bytes() for each in self.files)
        digest = hashlib.sha256(content + self.identity + os.uname().machine.encode())
        failures = []
        for folder in cache_folders():
            path = folder / f"{self.name}-{digest.hexdigest()[:16]}.so"
            try:
                if not _is_intact(path):
                    with _locked(path):
                        if not _is_intact(path):
                            self._compile(path)
            except OSError as error:
                failures.append(f"{folder}: {error.strerror}")
            else:
                return path
        places = "; ".join(failures)
        raise BuildError(f"{self.title} cannot be stored ({places}); set XDG_CACHE_HOME")

    def _compile(self, path: Path) -> None:
        compiler = self.compiler.command(self.title)
        sources = [str(each) for each in self.files if each.suffix != ".h"]
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            if self.announcement:
                print(f"gpufake: {self.announcement}", file=sys.stderr)
            partial = Path(folder, path.name)
            command = [*compiler, "-shared", "-fPIC", *sources, "-o", str(partial), *self.options]
            try:
                done = subprocess.run(command, capture_output=True, errors="replace", check=False)
            except OSError as error:
                raise BuildError(f"{compiler[0]} cannot be run: {error.strerror}") from None
            if done.returncode or not partial.exists():
                raise BuildError(
                    f"{compiler[0]} did not compile {self.title}:\n{done.stderr[-3000:]}"
                )
            content = partial.read_bytes()
            partial.write_bytes(content + hashlib.sha256(content).digest())
            partial.replace(path)


def declare(library: ctypes.CDLL, signatures: Mapping[str, Sequence[Any]]) -> None:
    """A signature is the type of the result of `gpufake_NAME`, then those of its arguments."""
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, f"gpufake_{name}")
        function.restype, function.argtypes = result, arguments


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def spare_cache() -> Path:
    return Path(tempfile.gettempdir(), f"gpufake-cache-{os.getuid()}")


def cache_folders() -> Iterator[Path]:
    # LD_PRELOAD has no way to quote these.
    if user_cache().is_absolute() and not {" ", ":"} & set(str(user_cache())):
        yield user_cache() / "gpufake"
    # Code is loaded from here, so nobody else may be able to write to it.
    try:
        (spare := spare_cache()).mkdir(mode=0o700, exist_ok=True)
        status = spare.lstat()
    except OSError:
        return
    if status.st_uid == os.getuid() and not status.st_mode & 0o022:
        yield spare


def writable_cache(*names: str) -> Path | None:
    """This folder, made in the first cache that allows it."""
    for parent in cache_folders():
        try:
            (folder := parent.joinpath(*names)).mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            return folder
    return None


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
