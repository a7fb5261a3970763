"""A script that outlives a run, even one that is killed, and puts old checkpoints back.

Each line of its input is JSON: a path and its spare copy, `PLACEHOLDERS`, or `END`.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterable

#: The run has had placeholder values, so nothing that it wrote may replace a checkpoint.
PLACEHOLDERS = "placeholders"
#: Forked children may keep the input open.
END = "end"


def restore(lines: Iterable[str]) -> None:
    spares: list[list[str]] = []
    has_placeholders = False
    for message in map(json.loads, lines):
        if message == END:
            break
        if message == PLACEHOLDERS:
            has_placeholders = True
        else:
            spares.append(message)
    for path, spare in reversed(spares):  # Of two spares for one path, the older wins.
        try:
            if has_placeholders or not (os.path.exists(path) and os.path.getsize(path)):
                _put_back(spare, path)
            os.remove(spare)
        except OSError as error:
            print(f"gpufake: cannot put {path} back, so it is in {spare}: {error}", file=sys.stderr)
    for folder in {os.path.dirname(spare) for _, spare in spares}:
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _put_back(spare: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(FileNotFoundError, PermissionError):
        os.remove(path)
    try:
        os.link(spare, path)
    except OSError:
        shutil.copy2(spare, path)


if __name__ == "__main__":
    restore(sys.stdin)
