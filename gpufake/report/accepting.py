"""Findings that the user has accepted, by a comment on the line or by an option."""

from __future__ import annotations

import contextlib
import itertools
import linecache
import os
import re
import tokenize
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final

from gpufake.analysis.findings import Finding
from gpufake.sites import Site

#: The others are never meant, or say that the report itself is incomplete.
KINDS: Final = (
    *("race", "reuse-race", "host-race", "kernel-race"),
    *("host-sync", "needless-sync", "memory-growth"),
)

_COMMENT = re.compile(r"#\s*gpufake:\s*accept\b([\w\s,-]*)", re.IGNORECASE)
_OPTION = re.compile(r"([\w-]+)(?:@(.+?)(?::([0-9]{1,9}))?)?", re.DOTALL)


@dataclass(frozen=True)
class Acceptance:
    kind: str
    #: The end of a path, in whole names.
    file: str | None = None
    line: int | None = None

    @classmethod
    def parse(cls, text: str) -> Acceptance:
        """From KIND, KIND@FILE or KIND@FILE:LINE."""
        match = _OPTION.fullmatch(text)
        if match is None or match[1].lower() not in KINDS:
            raise ValueError(
                f"cannot accept {text!r}: give KIND[@FILE[:LINE]], of {', '.join(KINDS)}"
            )
        return cls(match[1].lower(), match[2], int(match[3]) if match[3] else None)

    def covers(self, kind: str, site: Site) -> bool:
        if kind != self.kind or self.line not in (None, site.line):
            return False
        if self.file is None:
            return True
        path = os.path.abspath(site.file)
        return path == os.path.abspath(self.file) or path.endswith(
            os.sep + os.path.normpath(self.file)
        )


def accepted_by_options(
    findings: Iterable[Finding], options: Sequence[Acceptance]
) -> tuple[Finding, ...]:
    def is_covered(finding: Finding) -> bool:
        return any(
            each.covers(finding.kind, site) for each in options for site in _accesses(finding)
        )

    return tuple(_accepted(finding) if is_covered(finding) else finding for finding in findings)


def accepted_by_comments(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    files = {site.file for each in findings if each.kind in KINDS for site in _accesses(each)}
    return accepted_by_options(findings, [each for file in files for each in _comments(file)])


def _accesses(finding: Finding) -> tuple[Site, ...]:
    """Further locations only say where the memory came from."""
    return finding.locations[:2]


def _accepted(finding: Finding) -> Finding:
    return replace(finding, severity="note", accepted=True)


def _comments(file: str) -> list[Acceptance]:
    if os.path.exists(file) and not os.path.isfile(file):
        return []  # Reading a pipe again could wait for ever.
    lines = linecache.getlines(file)
    found: list[Acceptance] = []
    if any(map(_COMMENT.search, lines)):
        # Tokens, so that a string which looks like such a comment accepts nothing.
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(iter(lines).__next__):
                if token.type == tokenize.COMMENT and (match := _COMMENT.search(token.string)):
                    found += (Acceptance(kind, file, token.start[0]) for kind in _kinds(match[1]))
    return found


def _kinds(text: str) -> Iterable[str]:
    """Those that a comment starts with. The rest is its reason, which may mention any."""
    words = text.lower().replace(",", " ").split()
    if not words or words[0].startswith("-"):
        return KINDS
    return filter(KINDS.__contains__, itertools.takewhile({*KINDS, "and"}.__contains__, words))
