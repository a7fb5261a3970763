"""The command line. Each command is a module with a `main(arguments)` that returns a status."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence

from gpufake import __version__
from gpufake.cli.usage import EXIT_USAGE, Parser, UsageError, complain

_COMMANDS = {
    "run": "run a program on a modelled GPU, and report what the GPU would have done",
    "fit": "find the largest value of an argument with which a program fits each GPU",
    "advise": "try changes to a program, and rank them by step time and peak memory",
    "diff": "compare two reports of `run`, and say what grew",
    "validate": "check the rules, or one program, against real execution",
    "bench": "measure a real GPU, and write a profile that calibrates the predictions",
    "describe": "list the arrays in a description, or in a .npy, .npz or .safetensors file",
    "gpus": "list the built-in GPUs",
    "ops": "list the CuPy names and PyTorch operators that are implemented",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        command = importlib.import_module(f"gpufake.cli.{_choose_command(arguments[:1])}")
        status: int = command.main(arguments[1:])
    except UsageError as error:
        complain(str(error))
        return EXIT_USAGE
    return status


def _choose_command(first: list[str]) -> str:
    if first and first[0] in _COMMANDS:
        return first[0]
    parser = Parser(
        "gpufake",
        "Run CUDA programs with no GPU, and learn what the GPU would have done.\n\ncommands:\n"
        + "\n".join(f"  {name:10}{purpose}" for name, purpose in _COMMANDS.items()),
        usage="gpufake [--version] COMMAND ...",
    )
    parser.add_argument("--version", action="version", version=f"gpufake {__version__}")
    parser.parse_known_args(first)
    problem = f"unknown command {first[0]!r}" if first else "no command was given"
    raise UsageError(f"{problem}; choose from {', '.join(_COMMANDS)}")
