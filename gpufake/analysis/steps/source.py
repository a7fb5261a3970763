"""What the program's source says that its launches cannot: which loop a line is in, and what
holds on to the values that it makes."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from typing import Final, NamedTuple

from gpufake.sites import Site
from gpufake.syntax import covers, enclosing

_LOOPS: Final = (ast.For, ast.AsyncFor, ast.While)
_FUNCTIONS: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
_KEEPING: Final = {"append", "appendleft", "extend", "insert", "add", "put", "setdefault", "update"}
#: These give values that hold no GPU memory.
_TO_THE_HOST: Final = {"item", "cpu", "get", "tolist", "numpy", "asnumpy", "float", "int", "len"}


class Loop(NamedTuple):
    site: Site | None
    #: Whether an `if` stands between the loop and the line.
    is_conditional: bool
    #: How many calls lie between them. Those of a later time may have come from another loop.
    calls: int
    #: How many times a turn calls the function that leads to the line.
    repeats: int = 1
    #: Whether a comprehension makes the line repeat.
    collects: bool = False


class Keeper(NamedTuple):
    site: Site
    #: As the source spells it.
    name: str
    #: The most items that it takes, if the source says so with a number.
    bound: int | None


def loop_around(site: Site) -> Loop:
    """The innermost one, on the stack that first reached the line."""
    is_conditional = collects = False
    called: str | None = None
    for calls, (file, line) in enumerate(_stack(site)):
        nodes = enclosing(Site(file, line))
        if nodes and isinstance(nodes[-1], ast.Assign):
            collects |= isinstance(nodes[-1].value, ast.ListComp | ast.DictComp)
        for node in reversed(nodes):
            if isinstance(node, _LOOPS):
                may_skip, repeats = is_conditional or _may_skip(node, line), _calls_of(called, node)
                return Loop(Site(file, node.lineno), may_skip, calls, repeats or 1, collects)
            if isinstance(node, ast.If) and line > (node.test.end_lineno or 0):
                is_conditional = True
        # A call that warms a function up comes before the loop that repeats it.
        scope = next((each for each in reversed(nodes) if isinstance(each, _FUNCTIONS)), None)
        for later in _statements(scope) if scope and called else ():
            if isinstance(later, _LOOPS) and later.lineno > line and _calls_of(called, later):
                return Loop(Site(file, later.lineno), False, sys.maxsize, _calls_of(called, later))
        called = getattr(scope, "name", None)
    return Loop(None, False, sys.maxsize, collects=collects)


def operators_at(site: Site) -> int:
    """How many operators and calls the line's statement has."""
    nodes = (node for statement in enclosing(site)[-1:] for node in ast.walk(statement))
    return sum(isinstance(each, ast.BinOp | ast.Call) for each in nodes)


def _calls_of(name: str | None, loop: ast.For | ast.AsyncFor | ast.While) -> int:
    """In the statements that every turn runs once."""
    plain = (each for each in loop.body if not hasattr(each, "body"))
    calls = (node.func for each in plain for node in ast.walk(each) if isinstance(node, ast.Call))
    return sum(ast.unparse(each).rpartition(".")[2] == name for each in calls)


def _statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """In order, without those of the functions and classes that it defines."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.expr)):
            yield from _statements(node)


def _may_skip(loop: ast.AST, line: int) -> bool:
    tests = (each for each in ast.iter_child_nodes(loop) if isinstance(each, ast.If))
    return any(isinstance(t.body[-1], ast.Continue) and t.body[-1].lineno < line for t in tests)


def keeper_of(site: Site) -> Keeper | None:
    """The statement that puts this line's value, or a view of it, into something that lasts.

    With no container in sight it is a running sum, which keeps its terms' graphs.
    """
    running_sum = None
    for file, line in _stack(site):
        nodes = enclosing(Site(file, line))
        body = next((each for each in reversed(nodes) if isinstance(each, _FUNCTIONS)), None)
        names: set[str] = set()
        for statement in _statements(body) if body else ():
            if statement.lineno < line and not covers(statement, line):
                continue
            target, values, is_kept = _effect(statement)
            if target is None or not (covers(statement, line) or _carry(values, names)):
                continue
            name = ast.unparse(target)
            if is_kept:
                return Keeper(Site(file, statement.lineno), name, _bound(nodes[0], name))
            if running_sum is None and _adds_to_itself(statement):
                running_sum = Keeper(Site(file, statement.lineno), name, None)
            names |= {each.id for each in ast.walk(target) if isinstance(each, ast.Name)}
    return running_sum


def _effect(statement: ast.stmt) -> tuple[ast.expr | None, list[ast.expr], bool]:
    """Where it puts which values, and whether they join those that are there."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(target, method), values)) if method in _KEEPING:
            return target, values, True
        case ast.Assign([ast.Subscript(target)], value):
            return target, [value], True
        case ast.AugAssign(target, _, value):
            return target, [value], isinstance(value, ast.List | ast.Tuple | ast.ListComp)
        case ast.Assign([target], value):
            return target, [value], False
    return None, [], False


def _adds_to_itself(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign([target], ast.BinOp(left, ast.Add(), _)):
            return ast.unparse(target) == ast.unparse(left)
    return isinstance(statement, ast.AugAssign)


def _carry(values: list[ast.expr], names: set[str]) -> bool:
    return any(not names.isdisjoint(_names_on_the_gpu(each)) for each in values)


def _names_on_the_gpu(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if name in _TO_THE_HOST:
            return
        case ast.Name(name):
            yield name
    for child in ast.iter_child_nodes(node):
        yield from _names_on_the_gpu(child)


def _bound(module: ast.AST, name: str) -> int | None:
    """From `name = deque(maxlen=N)`, `name = name[-N:]` or an `if len(name) > N` that removes."""
    for node in ast.walk(module):
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                if ast.unparse(target) == name and (limit := _limit_in(value)):
                    return _number(module, limit)
            case ast.If(ast.Compare(left, [ast.Gt() | ast.GtE() | ast.Eq()], [limit]), body):
                text = ast.unparse(ast.Module(body, []))
                removals = (f"{name}.pop", f"{name}.clear", f"del {name}[", f"{name} = ")
                if ast.unparse(left) == f"len({name})" and any(map(text.__contains__, removals)):
                    return _number(module, limit)
            case ast.Subscript(target, ast.BinOp(_, ast.Mod(), limit), ast.Store()):
                if ast.unparse(target) == name:
                    return _number(module, limit)
    return None


def _limit_in(value: ast.expr) -> ast.expr | None:
    match value:
        case ast.Call(keywords=[ast.keyword("maxlen", limit)]):
            return limit
        case ast.Subscript(_, ast.Slice(ast.UnaryOp(ast.USub(), limit), None)):
            return limit
    return None


def _number(module: ast.AST, node: ast.expr) -> int | None:
    """A literal, or a name that is given one once."""
    if isinstance(node, ast.Name):
        assignments = (each for each in ast.walk(module) if isinstance(each, ast.Assign))
        given = [each.value for each in assignments if ast.unparse(each.targets[0]) == node.id]
        node = given[0] if len(given) == 1 else node
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


def _stack(site: Site) -> list[tuple[str, int]]:
    own = site.caller or site
    return [(own.file, own.line), *own.first_callers]
