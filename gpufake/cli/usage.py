"""What the commands share: exit statuses, one-line complaints, and output that may be cut off."""

from __future__ import annotations

import argparse
import os
import sys
from typing import NoReturn, TextIO

from gpufake.report.formatting import plain_line

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_UNSUPPORTED = 3
#: Shells report death by a signal as this plus its number.
EXIT_SIGNAL_BASE = 128


class UsageError(Exception):
    """The command line asks for something impossible. The message is one line."""


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str, usage: str | None = None) -> None:
        # An abbreviation that works today would become ambiguous when a flag is added.
        super().__init__(
            name,
            usage,
            description,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def complain(message: str) -> None:
    emit(f"gpufake: error: {plain_line(message)}", sys.stderr)


def emit(text: str, stream: TextIO | None) -> None:
    """Print to a standard stream, unless nobody is reading it any more."""
    if stream is None or not text:
        return
    try:
        print(text, file=stream, flush=True)
    except OSError:
        # Python flushes the stream again as it exits, and would change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
