"""What a line of the program does with a value that it reads, as far as its source shows."""

from __future__ import annotations

import ast
import dis
import functools
import re
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from gpufake.sites import Site, is_user_file, site_at
from gpufake.syntax import covers, enclosing

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
_SHOWS = re.compile(
    r"print|log|log_\w+|debug|info|warning|write|add_scalars?|set_postfix\w*|format"
)
_MAKES_INTEGERS = ("int", "range", "ceil", "floor")
_TEST_RUNNERS = ("_pytest", "unittest")
#: Within an assertion, these take the truth of their parts for a purpose of their own.
_BRANCHES = (ast.BoolOp, ast.Not, ast.IfExp, ast.comprehension)
_TESTS_TRUTH = re.compile(r"JUMP\w*_IF_(TRUE|FALSE)|TO_BOOL")
_PASSES_TRUTH_ON = ("bool", "all", "any")


class Use(NamedTuple):
    #: It decides a branch, a loop or an integer.
    steers: bool = True
    #: What it decides is whether a loop goes on.
    ends_loop: bool = False
    #: The line only prints or logs it, or adds it to a tally that steers nothing.
    is_only_shown: bool = False
    is_returned: bool = False
    #: Whether each loop around the line ends by itself. None if the function has none there.
    is_bounded: bool | None = False


def current_use() -> Use:
    """Of a value read at the running line, followed into each caller that it is returned to."""
    uses = _running_uses()
    use = next(uses, Use())
    while use.is_returned and (outer := next(uses, None)) is not None:
        steers = use.steers or outer.steers
        is_only_shown = outer.is_only_shown and not steers
        use = Use(steers, use.ends_loop or outer.ends_loop, is_only_shown, outer.is_returned)
    return use


def is_in_endless_loop() -> bool:
    """Whether the nearest loops around the running line, in any function, lack a bound."""
    for use in _running_uses():
        if use.is_bounded is False:
            return True
        if use.is_bounded and not use.is_returned:
            break
    return False


def asserted_truth(frame: FrameType) -> bool | None:
    """What a truth value that `frame` asks for must be, if it decides a plain `assert`."""
    code = frame.f_code
    return _asserted_at(code.co_filename, code, frame.f_lasti)


@functools.lru_cache(maxsize=4096)
def _asserted_at(file: str, code: CodeType, offset: int) -> bool | None:
    if not is_user_file(file):
        return None
    *_, running = (each for each in dis.get_instructions(code) if each.offset <= offset)
    if (place := running.positions) is None or place.lineno is None:
        return None
    statements = enclosing(site_at(file, place.lineno))
    statement = next((each for each in reversed(statements) if isinstance(each, ast.stmt)), None)
    if not isinstance(statement, ast.Assert) or not _spans(statement, place):
        return None
    match statement.test:
        case ast.UnaryOp(ast.Not(), test):
            wanted = False
        case test:
            wanted = True
    parts = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
    if any(isinstance(node, _BRANCHES) for part in parts for node in ast.walk(part)):
        return None
    if _TESTS_TRUTH.search(running.opname):
        return wanted
    # Other calls, such as `max`, and the operator `in`, take truth values for their own purposes.
    passers = [part for part in parts if _callee(part) in _PASSES_TRUTH_ON]
    if running.argrepr.startswith("bool("):  # Python 3.13 compares and tests in one instruction.
        passers = [part for part in parts if _compares_no_lists(part)]
    ends = ((part.end_lineno, part.end_col_offset) for part in passers)
    return wanted if (place.end_lineno, place.end_col_offset) in ends else None


def _compares_no_lists(node: ast.expr) -> bool:
    sides = (node.left, *node.comparators) if isinstance(node, ast.Compare) else ()
    return bool(sides) and not any(isinstance(each, ast.List | ast.Tuple) for each in sides)


def _spans(node: ast.stmt, place: dis.Positions) -> bool:
    """Another statement may share its line."""
    start = place.lineno, place.col_offset or 0
    return (node.lineno, node.col_offset) <= start <= (node.end_lineno, node.end_col_offset)


def is_in_test() -> bool:
    """Whether a test runner would count an assertion that holds here as something checked."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _TEST_RUNNERS:
            return True
        frame = frame.f_back
    return False


def _running_uses() -> Iterator[Use]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_user_file(frame.f_code.co_filename):
            yield _use_at(site_at(frame.f_code.co_filename, frame.f_lineno or 0))
        frame = frame.f_back


@functools.lru_cache(maxsize=4096)
def _use_at(site: Site) -> Use:
    """Without the source, the value may do anything."""
    path = enclosing(site)
    statement = next((each for each in reversed(path) if isinstance(each, ast.stmt)), None)
    if statement is None:
        return Use()
    start = max(i for i, each in enumerate(path) if isinstance(each, _FUNCTIONS))
    function, holders = path[start], _holders(path[start], statement)

    def gets_it(node: ast.AST) -> bool:
        return covers(node, site.line) or bool(_names(node) & holders)

    steers = any(map(gets_it, _deciders(function)))
    is_shown = isinstance(statement, ast.AugAssign) or (
        isinstance(statement, ast.Expr) and bool(_SHOWS.fullmatch(_callee(statement.value)))
    )
    loops = [each for each in path[start:] if isinstance(each, ast.For | ast.While)]
    return Use(
        steers,
        any(gets_it(test) for loop in loops for test in _exits(loop)),
        is_shown and not steers,
        any(gets_it(each) for each in ast.walk(function) if isinstance(each, ast.Return)),
        all(map(_is_bounded, loops)) if loops else None,
    )


def _deciders(function: ast.AST) -> Iterator[ast.AST]:
    """The expressions whose values choose what happens."""
    for node in ast.walk(function):
        if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert):
            yield node.test
        elif isinstance(node, ast.Compare) or _callee(node) in _MAKES_INTEGERS:
            yield node


def _holders(function: ast.AST, statement: ast.stmt) -> set[str]:
    """The variables that the statement's value may reach."""
    flows = [(_names(each), made) for each in ast.walk(function) if (made := _targets(each))]
    found = _targets(statement)
    while more := {name for used, made in flows if used & found for name in made} - found:
        found |= more
    return found


def _targets(node: ast.AST) -> set[str]:
    match node:
        case ast.Assign(targets):
            return set().union(*map(_stored, targets))
        case ast.AugAssign(target) | ast.AnnAssign(target) | ast.NamedExpr(target):
            return _stored(target)
        case ast.Expr(ast.Call(ast.Attribute(holder, "append" | "extend"))):
            return _stored(holder)
    return set()


def _stored(target: ast.expr) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return set().union(*map(_stored, target.elts))
    return _stored(target.value) if isinstance(target, ast.Subscript) else {ast.unparse(target)}


def _names(node: ast.AST) -> set[str]:
    """Those that are read."""
    found = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
    return {ast.unparse(each) for each in found if isinstance(each.ctx, ast.Load)}


def _callee(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


def _exits(loop: ast.For | ast.While) -> Iterator[ast.expr]:
    """The tests that decide whether it goes on."""
    if isinstance(loop, ast.While):
        yield loop.test
    for node in ast.walk(loop):
        if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Break | ast.Return):
            yield node.test


def _is_bounded(loop: ast.For | ast.While) -> bool:
    """A `while` is if it tests a counter, in its condition or before leaving."""
    if isinstance(loop, ast.For):
        return _callee(loop.iter) not in ("count", "cycle")
    counters = {name for node in ast.walk(loop) if _counts(node) for name in _targets(node)}
    tests = (node for each in _exits(loop) for node in ast.walk(each))
    sides = ((each.left, *each.comparators) for each in tests if isinstance(each, ast.Compare))
    return any(ast.unparse(side) in counters for pair in sides for side in pair)


def _counts(node: ast.AST) -> bool:
    match node:
        case ast.AugAssign(_, ast.Add() | ast.Sub(), ast.Constant()):
            return True
        case ast.Assign([target], ast.BinOp(left, ast.Add() | ast.Sub(), ast.Constant())):
            return ast.unparse(target) == ast.unparse(left)
    return False
