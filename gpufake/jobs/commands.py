"""A gpufake command line as a job."""

from __future__ import annotations

import hashlib
import os
import site
import socket
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import gpufake
from gpufake.jobs.errors import PoolError
from gpufake.jobs.fork_servers import fork_command
from gpufake.jobs.processes import OwnedProcess, python_command
from gpufake.jobs.scope import POLL_SECONDS, Scope

#: An argument that stands for a temporary file, whose content comes back as `Finished.output`.
#: No real argument can hold a NUL.
OUTPUT = "\0output"
#: A second such file, for `Finished.attachment`.
ATTACHMENT = "\0attachment"
_TAIL_BYTES = 64 << 10
#: These change what the modelled GPU does, so a worker takes ours in place of its own.
_SETTINGS = (
    "CUBLASLT_WORKSPACE_SIZE",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUPY_ACCELERATORS",
    "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM",
    "CUPY_DEFAULT_PRECISION",
    "CUPY_EXPERIMENTAL_SLICE_COPY",
    "CUPY_GPU_MEMORY_LIMIT",
    "CUPY_SEED",
    "CUPY_TF32",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "TORCH_CUBLASLT_UNIFIED_WORKSPACE",
    "TORCH_CUDNN_SDPA_DEPRIORITIZED",
)


@dataclass(frozen=True)
class Finished:
    #: The exit status, or minus the signal that ended the command.
    status: int
    #: None if the command did not write `OUTPUT`.
    output: bytes | None
    #: The last 64 KiB of each.
    stdout: str
    stderr: str
    attachment: bytes | None = None


class Command:
    """`gpufake ARGUMENTS`, in the current folder.

    `needs` names files, such as the script, that a worker must have with the content they have now.
    The runs of one pool share the program's imports, where that changes no result.
    """

    def __init__(self, arguments: Sequence[str], needs: Sequence[str] = ()) -> None:
        self._arguments = list(arguments)
        self._folder = os.getcwd()
        self._digests = {os.path.abspath(path): _digest(path) for path in needs}
        self._settings = {name: os.environ[name] for name in _SETTINGS if name in os.environ}

    def __call__(self, scope: Scope) -> Finished:
        self._check_files()
        finished = self._attempt(scope, may_fork=True) or self._attempt(scope, may_fork=False)
        assert finished is not None
        return finished

    def _attempt(self, scope: Scope, *, may_fork: bool) -> Finished | None:
        """None if the process that it was forked from has died."""
        with (
            tempfile.TemporaryDirectory(prefix="gpufake-job-") as folder,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            files = {OUTPUT: Path(folder, "output.json"), ATTACHMENT: Path(folder, "attachment")}
            arguments = [str(files.get(each, each)) for each in self._arguments]
            place = self._folder, self._environment()
            forked = fork_command(scope, arguments, *place, (stdout, stderr)) if may_fork else None
            process = forked or OwnedProcess(
                [*python_command("gpufake.cli"), *arguments],
                cwd=self._folder,
                env=self._environment(),
                stdout=stdout,
                stderr=stderr,
            )
            try:
                while not process.ends_within(POLL_SECONDS):
                    scope.check()
            finally:
                process.end(gently=True)
            if forked is not None and forked.is_lost:
                return None
            written, attached = (f.read_bytes() if f.exists() else None for f in files.values())
            return Finished(process.returncode, written, _tail(stdout), _tail(stderr), attached)

    def _check_files(self) -> None:
        host = socket.gethostname()
        remedy = "workers need your files at the same paths, as on a shared file system"
        if not os.path.isdir(self._folder):
            raise PoolError(f"the working folder {self._folder} is not on {host}; {remedy}")
        for path, digest in self._digests.items():
            if (found := _digest(path)) == digest:
                continue
            if found is None:
                raise PoolError(f"{path} cannot be read on {host}; {remedy}")
            raise PoolError(f"{path} on {host} differs from the file that was submitted")

    def _environment(self) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if name not in _SETTINGS}
        # The command must import this same gpufake, from another folder.
        paths = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
        root = str(Path(gpufake.__file__).parents[1])
        if root not in (*site.getsitepackages(), site.getusersitepackages()):
            paths.append(root)
        if paths:
            environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(map(os.path.abspath, paths)))
        return environment | self._settings


def _digest(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    return file.read().decode(errors="replace")
