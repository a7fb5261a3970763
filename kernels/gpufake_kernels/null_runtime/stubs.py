"""Writes a null form of each function in the headers of NVIDIA's libraries.

It succeeds, does nothing, and asks for no workspace. Going by the installed headers means that a
PyTorch which calls more of a library needs no change here.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_PROTOTYPE = re.compile(
    r"\b(?:cu(?:blas|solver|sparse|dnn)Status_t|(?:cufft|nvrtc)Result)\s+(?:\w*API\s+)?"
    r"(\w+)\s*\(([^;{]*)\)\s*;"
)
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
#: These travel in registers of their own, so they have no place among the others.
_FLOATING = re.compile(r"(const\s+)?(float|double)\s+\w+")
_WORKSPACE = re.compile(r"(size_t)\s*\*\s*\w+|(int)\s*\*\s*(?:[lL]work|pBufferSize\w*)")
_ASKS_FOR_SIZE = re.compile(r"[bB]ufferSize|[sS]paceSize|StatesSize|MakePlan")


def source(headers: Iterable[Path]) -> str:
    text = "".join(_COMMENT.sub("", each.read_text(errors="replace")) for each in headers)
    stubs = dict(_stubs(text))
    return "#include <stddef.h>\n" + "".join(stubs.values())


def _stubs(text: str) -> Iterator[tuple[str, str]]:
    for name, listed in _PROTOTYPE.findall(text):
        # cuDNN's descriptors need no device, and PyTorch reads them back.
        is_local = name.startswith("cudnn") and "cudnnHandle_t" not in listed
        if is_local or name.endswith("GetProperty"):
            continue
        parameters = [p.strip() for p in listed.split(",") if not _FLOATING.fullmatch(p.strip())]
        outputs = enumerate(map(_WORKSPACE.fullmatch, parameters))
        body = "".join(
            f"*({found[1] or found[2]} *)p{position} = 0; "
            for position, found in outputs
            if found and _ASKS_FOR_SIZE.search(name)
        )
        taken = ", ".join(f"void *p{position}" for position in range(len(parameters)))
        yield name, f"__attribute__((weak)) int {name}({taken}) {{ {body}return 0; }}\n"
