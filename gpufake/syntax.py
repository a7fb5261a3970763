"""The statements of the program's source that enclose a line."""

from __future__ import annotations

import ast
import linecache
import warnings
from functools import lru_cache

from gpufake.sites import Site


def enclosing(site: Site) -> list[ast.AST]:
    """The module first. Empty if the source cannot be read."""
    node = parsed_file(site.file) if site.source() else None
    found = []
    while node is not None and not isinstance(node, ast.expr):
        found.append(node)
        node = next((each for each in ast.iter_child_nodes(node) if covers(each, site.line)), None)
    return found


def parsed_file(file: str) -> ast.AST | None:
    return _parsed("".join(linecache.getlines(file)))


def covers(node: ast.AST, line: int) -> bool:
    return bool(getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0))


@lru_cache(maxsize=16)
def _parsed(text: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it ran the file.
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None
