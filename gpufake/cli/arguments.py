"""The parts of a command line that `run` and `fit` share: the program, and the files to write."""

from __future__ import annotations

import argparse
import os

from gpufake.cli.program import Program, module_program, path_program
from gpufake.cli.usage import UsageError
from gpufake.report.files import check_writable

_PYTHON_SUFFIXES = (".py", ".pyc", ".pyw", ".pyz")


def is_option(word: str) -> bool:
    return word.startswith("-") and word not in ("-", "--") and not word.startswith("-m")


def find_program(words: list[str]) -> Program:
    if words[:1] == ["--"]:
        words = words[1:]
    elif words and words[0].startswith("-m"):
        words = words[1:] if words[0] == "-m" else [words[0].removeprefix("-m"), *words[1:]]
        if not words or not words[0]:
            raise UsageError("-m needs the name of a module")
        return module_program(words[0], words[1:])
    if not words:
        raise UsageError("give a script, or -m and a module; see `gpufake run --help`")
    return path_program(words[0], words[1:])


def add_write_flag(parser: argparse._ActionsContainer) -> argparse.Action:
    return parser.add_argument(
        "--write",
        type=_writable_path,
        action="append",
        default=[],
        metavar="PATH",
        help="let the program change the real files under PATH; may be repeated",
    )


def add_no_weights_flag(parser: argparse._ActionsContainer) -> argparse.Action:
    return parser.add_argument(
        "--no-weights",
        action="store_true",
        help="let from_pretrained load a model from its configuration alone",
    )


def _writable_path(text: str) -> str:
    if not text:  # An unset shell variable must not come to mean the working folder.
        raise argparse.ArgumentTypeError("give the path of a file or a folder")
    return text


def check_output_path(name: str, path: str, inputs: tuple[str, ...]) -> None:
    if not path:
        raise UsageError(f"--{name} needs the name of a file")
    if os.path.isfile(path):
        is_input = any(os.path.exists(each) and os.path.samefile(each, path) for each in inputs)
        # The file of a module is not known before the program starts, so all code is spared.
        if is_input or os.path.realpath(path).endswith(_PYTHON_SUFFIXES):
            raise UsageError(f"the {name} would overwrite {path!r}; give --{name} another name")
    try:
        check_writable(path)
    except OSError as error:
        raise UsageError(cannot_write(name, path, error)) from None


def cannot_write(name: str, path: str, error: OSError) -> str:
    return f"cannot write the {name} to {path!r}: {error.strerror}"
