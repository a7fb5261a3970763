"""Finds the user's program, and runs it as `python` would."""

from __future__ import annotations

import builtins
import importlib.util
import io
import marshal
import os
import re
import runpy
import shutil
import sys
import zipimport
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from gpufake.cli.usage import UsageError

_BYTECODE_HEADER_BYTES = 16

# The interpreter itself calls runpy's private `_run_module_as_main`. The public functions would
# take `__main__` away again while the program's threads and exit handlers still need it.
_runpy: Any = runpy


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]
    #: What goes first on sys.path; None where Python is told to put nothing there.
    import_root: str | None

    def run(self) -> None:
        """Become the program: this takes over `__main__`, sys.argv and sys.path[0] for good."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        sys.argv[:] = self.argv
        if not sys.flags.safe_path:
            del sys.path[0]
        if self.import_root is not None:
            sys.path.insert(0, self.import_root)
        self._execute(main)

    def _execute(self, main: ModuleType) -> None:
        raise NotImplementedError

    def source(self) -> bytes:
        """Empty if it cannot be found without running anything."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Script(Program):
    path: str
    content: bytes

    def source(self) -> bytes:
        return self.content

    def _execute(self, main: ModuleType) -> None:
        is_compiled = self.content.startswith(importlib.util.MAGIC_NUMBER)
        loader = SourcelessFileLoader if is_compiled else SourceFileLoader
        vars(main).update(
            __file__=self.path, __cached__=None, __loader__=loader("__main__", self.path)
        )
        if is_compiled:
            code = marshal.loads(self.content[_BYTECODE_HEADER_BYTES:])
        else:
            code = compile(self.content, self.path, "exec", dont_inherit=True)
        exec(code, vars(main))


@dataclass(frozen=True)
class _Module(Program):
    name: str

    def source(self) -> bytes:
        for root in filter(None, (self.import_root, *sys.path)):
            place = Path(root, *self.name.split("."))
            for path in (place / "__main__.py", place.with_suffix(".py")):
                if path.is_file():
                    return path.read_bytes()
        return b""

    def _execute(self, main: ModuleType) -> None:
        # Finding a module runs its packages, so a wrong name cannot be caught any earlier.
        try:
            _runpy._run_module_as_main(self.name, alter_argv=self.argv[0] == "-m")
        except SystemExit as error:
            if isinstance(error.__context__, _runpy._Error):
                raise UsageError(str(error.__context__)) from None
            raise


def module_program(name: str, arguments: list[str]) -> Program:
    return _Module(("-m", *arguments), None if sys.flags.safe_path else os.getcwd(), name)


def path_program(path: str, arguments: list[str]) -> Program:
    """A script, or a directory or zip file that holds a `__main__.py`, or a command on PATH."""
    if not os.path.exists(path) and os.sep not in path:
        path = _python_command(path) or path
    argv = (path, *arguments)
    absolute = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    if path and (os.path.isdir(path) or _is_zip(path)):
        return _Module(argv, absolute, "__main__")
    try:
        with io.open_code(path) as file:
            content = file.read()
    except OSError as error:
        problem = f"cannot open the script {path!r}: {error.strerror}"
        raise UsageError(problem + _advice(path)) from None
    if content.startswith(b"\x7fELF"):
        raise UsageError(f"{path!r} is not a Python script{_advice(path)}")
    root = None if sys.flags.safe_path else os.path.dirname(os.path.realpath(path))
    return _Script(argv, root, absolute, content)


def _python_command(name: str) -> str | None:
    """This Python's own come first, since a version manager puts shell scripts on PATH."""
    for folders in (os.path.dirname(sys.executable), None):
        if (found := shutil.which(name, path=folders)) is not None:
            with open(found, "rb") as file:
                # pip names the interpreter on a second line if its path is long or has spaces.
                if re.match(rb"#!(/bin/sh\n'{3}exec')?[^\n]*python", file.read(4096)):
                    return found
    return None


def _advice(path: str) -> str:
    """For those who put gpufake in front of a command that they usually type."""
    name = os.path.basename(path)
    if re.fullmatch(r"python[0-9.]*", name):
        return f"; leave out {path!r}, and start with the script or -m"
    return ""


def _is_zip(path: str) -> bool:
    try:
        zipimport.zipimporter(path)
    except (ImportError, EOFError):
        return False
    return True
