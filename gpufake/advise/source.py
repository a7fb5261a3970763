"""One file of the program, and edits to it that keep its layout and comments."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from gpufake.advise.trial import Splice, read_source
from gpufake.torch._survey.notes import Place

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# The order of insertions at one place.
_IMPORT, LINES, LAST_LINES, _HEADER, _INDENT, _EXPRESSION = range(6)


class NotApplicableError(Exception):
    """The message says why a change is not tried."""


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    block: list[ast.stmt]
    parent: Statement | None

    @property
    def index(self) -> int:
        return self.block.index(self.node)

    def lineage(self) -> list[Statement]:
        """From the top level down to this."""
        return [*(self.parent.lineage() if self.parent else ()), self]

    def scope(self) -> Statement | None:
        holders = self.lineage()[-2::-1]
        return next((each for each in holders if isinstance(each.node, _SCOPES)), None)

    def meeting(self, other: Statement) -> tuple[Statement, Statement] | None:
        """The statements that hold the two, in the innermost block that has both."""
        pairs = zip(self.lineage(), other.lineage(), strict=False)
        shared = [(one, two) for one, two in pairs if one.block is two.block]
        return shared[-1] if shared else None


class Source:
    def __init__(self, file: str) -> None:
        try:
            self.file, self.text = file, read_source(file)
            self._tree = ast.parse(self.text)
        except (OSError, SyntaxError, ValueError) as error:
            raise NotApplicableError(f"{file} cannot be read as Python: {error}") from None
        self._lines = self.text.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self._lines)]
        self.statements = list(_statements(self._tree, None))

    def statement_at(self, place: Place) -> Statement:
        end = place.end_line, place.end_column
        holders = [each for each in self.statements if _first(each.node) < end <= _last(each.node)]
        if not holders:
            raise NotApplicableError(f"{self.file} has no statement at line {place.line}")
        return holders[-1]

    def call_at(self, place: Place) -> ast.Call:
        """It is found by its end, since Python starts a method's call at the method's name."""
        for node in ast.walk(self.statement_at(place).node):
            if isinstance(node, ast.Call) and _last(node) == (place.end_line, place.end_column):
                return node
        raise NotApplicableError(f"{self.file} has no call at line {place.line}")

    def span(self, node: ast.stmt | ast.expr | ast.keyword) -> tuple[int, int]:
        start = self._offset(*_first(node))
        if getattr(node, "decorator_list", None):
            start = self.text.rindex("@", 0, start)
        return start, self._offset(*_last(node))

    def unused_name(self, name: str) -> str:
        taken = {
            getattr(node, field, None)
            for node in ast.walk(self._tree)
            for field in ("id", "arg", "name", "asname")
        }
        names = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        return next(each for each in names if each not in taken)

    def replace(self, start: int, end: int, text: str) -> list[Splice]:
        return [Splice(self.file, start, end, _EXPRESSION, text)]

    def before(self, statement: Statement, lines: Sequence[str], rank: int = LINES) -> list[Splice]:
        start, indent = self.span(statement.node)[0], self._indent(statement)
        text = "".join(f"{line}\n{indent}" for line in lines)
        return [*self._apart(statement), Splice(self.file, start, start, rank, text)]

    def after(self, statement: Statement, line: str, rank: int = LINES) -> list[Splice]:
        end, following = self.span(statement.node)[1], statement.block[statement.index + 1 :]
        if not following or following[0].lineno != statement.node.end_lineno:
            end = self._starts[_last(statement.node)[0]] - 1  # Its comment stays with it.
        text = f"\n{self._indent(statement)}{line}"
        return [*self._apart(statement), Splice(self.file, end, end, rank, text)]

    def importing(self, module: str, user: Statement) -> list[Splice]:
        """Nothing if the file has imported it by then."""
        top = user.lineage()[0]
        earlier = [each for each in self.statements if each.parent is None][: top.index]
        imports = [each for each in earlier if isinstance(each.node, ast.Import | ast.ImportFrom)]
        for node in (each.node for each in imports if isinstance(each.node, ast.Import)):
            if any(not e.asname and f"{e.name}.".startswith(f"{module}.") for e in node.names):
                return []
        if imports:
            return self.after(imports[-1], f"import {module}", _IMPORT)
        return self.before(top, [f"import {module}"], _IMPORT)

    def wrap(self, first: Statement, last: Statement, header: str) -> list[Splice]:
        """Make a run of one block's statements the body of `header`."""
        unit, start = self.indent_unit(first), self.span(first.node)[0]
        nodes = first.block[first.index : last.index + 1]
        splices = [*self._apart(first), *self._apart(last)]
        opening = f"{header}\n{self._indent(first)}{unit}"
        splices.append(Splice(self.file, start, start, _HEADER, opening))
        gap_ends = {each.end for each in splices if each.end > each.start}
        starts = [at for node in nodes[1:] if (at := self.span(node)[0]) in gap_ends]
        within_strings = {
            line
            for node in itertools.chain(*map(ast.walk, nodes))
            if isinstance(node, ast.Constant | ast.JoinedStr)
            for line in range(node.lineno, _last(node)[0])
        }
        starts += (
            self._starts[line]
            for line in range(_first(first.node)[0], _last(last.node)[0])
            if self._lines[line].strip() and line not in within_strings
        )
        return splices + [Splice(self.file, at, at, _INDENT, unit) for at in starts]

    def with_keywords(
        self, call: ast.Call, settings: dict[str, str], without: Collection[str] = ()
    ) -> list[Splice]:
        splices, given = [], {each.arg: each for each in call.keywords}
        arguments = _arguments(call)
        for keyword in (given[name] for name in without if name in given):
            start, end = self.span(keyword)
            if keyword is arguments[0]:
                end += len(re.match(r"\s*,?\s*", self.text[end:])[0])  # type: ignore[index]
            else:
                start = self.text.rindex(",", 0, start)
            splices += self.replace(start, end, "")
        for name, value in settings.items():
            if name in given:
                splices += self.replace(*self.span(given[name].value), value)
            else:
                splices += self._adding(call, f"{name}={value}")
        return splices

    def indent_unit(self, statement: Statement) -> str:
        return "\t" if "\t" in self._indent(statement) else "    "

    def _adding(self, call: ast.Call, keyword: str) -> list[Splice]:
        closing = self.span(call)[1] - 1
        if not (arguments := _arguments(call)):
            return self.replace(closing, closing, f"{keyword},")
        start, end = self.span(arguments[-1])
        if end > closing:  # A lone generator shares the call's parentheses.
            return self.replace(start, start, "(") + self.replace(end, end, f", {keyword})")
        # The argument's own closing parentheses are not part of its node.
        end += len(re.match(r"(\s*\))*", self.text[end:closing])[0])  # type: ignore[index]
        return self.replace(end, end, f", {keyword}")

    def _offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

    def _lead(self, node: ast.stmt) -> str:
        return self.text[self._starts[_first(node)[0] - 1] : self.span(node)[0]]

    def _indent(self, statement: Statement) -> str:
        lead = self._lead(statement.block[0])
        if statement.parent is None or not lead.strip():
            return lead
        return self._indent(statement.parent) + self.indent_unit(statement.parent)

    def _apart(self, statement: Statement) -> list[Splice]:
        """Give a line each to the statements that share one with this, or with its header."""
        block, gaps = statement.block, []
        is_inline = bool(self._lead(block[0]).strip())
        if is_inline:
            start = self.span(block[0])[0]
            gaps.append((len(self.text[:start].rstrip()), start))
        lines = statement.node.lineno, statement.node.end_lineno
        for one, other in itertools.pairwise(block):
            if one.end_lineno == other.lineno and (is_inline or other.lineno in lines):
                gaps.append((self.span(one)[1], self.span(other)[0]))
        text = f"\n{self._indent(statement)}"
        return [Splice(self.file, start, end, _EXPRESSION, text) for start, end in gaps]


def _statements(holder: ast.AST, parent: Statement | None) -> Iterator[Statement]:
    for _, block in ast.iter_fields(holder):
        for node in block if isinstance(block, list) else ():
            if isinstance(node, ast.stmt):
                yield (statement := Statement(node, block, parent))
                yield from _statements(node, statement)
            elif isinstance(node, ast.ExceptHandler | ast.match_case):
                yield from _statements(node, parent)


def _arguments(call: ast.Call) -> list[ast.expr | ast.keyword]:
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    return sorted(arguments, key=_first)


def _first(node: ast.stmt | ast.expr | ast.keyword) -> tuple[int, int]:
    first = next(iter(getattr(node, "decorator_list", ())), node)
    return first.lineno, first.col_offset


def _last(node: ast.stmt | ast.expr | ast.keyword) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
