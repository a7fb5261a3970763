"""Keeps `numpy.int32(n)` a formula where the scalar goes to kernels and nowhere else.

NumPy's scalars cannot hold a symbol, so the program gets one with the symbol's present value. Its
source says where that goes. Unless a kernel then takes it at each such place, the symbol is fixed.
"""

from __future__ import annotations

import ast
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from gpufake.sites import is_own_file
from gpufake.syntax import parsed_file
from gpufake.tracing.graph.nodes import Formula
from gpufake.tracing.graph.values import formula

#: The line and column where a call ends, which no other call of the file shares.
_End = tuple[int | None, int | None]
#: A call, and the way to a scalar among its arguments: a position or keyword, then indices.
_Use = tuple[_End, tuple[int | str, ...]]
_Parents = dict[ast.AST, ast.AST]


@dataclass
class _Conversion:
    symbol: Any
    scalar: np.generic
    #: Only its id, since a frame would keep the function's arrays alive.
    frame: int
    unmet: list[_Use]


class _Thread(threading.local):
    pending: list[_Conversion] | None = None


_thread = _Thread()


@contextmanager
def following() -> Iterator[None]:
    pending: list[_Conversion] = []
    before, _thread.pending = _thread.pending, pending
    try:
        yield
    finally:
        _thread.pending = before
        for conversion in pending:
            if conversion.unmet:
                conversion.symbol._specialize()


def value_for_numpy(symbol: Any, frame: FrameType) -> Any:
    """The symbol's value, for the call that this frame is making. Most calls fix it."""
    tree = parsed_file(frame.f_code.co_filename)
    if _thread.pending is None or symbol.hint is None or tree is None:
        return symbol._specialize()
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    end = _current_call(frame)
    call = next((n for n in parents if isinstance(n, ast.Call) and _end(n) == end), None)
    if call is not None and len(call.args) == 1 and not call.keywords:
        kind = _global_value(call.func, frame)
        uses = _uses(call, (), parents) or _uses_by_name(call, parents, frame)
        if uses and _always_converts(symbol, kind):
            _thread.pending.append(_Conversion(symbol, kind(symbol.hint), id(frame), uses))
            return symbol.hint
    return symbol._specialize()


def with_formulas(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The arguments of the kernel that the program is calling, as a graph should hold them."""
    if not _thread.pending:
        return args, kwargs
    frame = sys._getframe()
    while is_own_file(frame.f_code.co_filename) and frame.f_back is not None:
        frame = frame.f_back
    end = _current_call(frame)
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    for conversion in _thread.pending:
        for use in conversion.unmet[:] if conversion.frame == id(frame) else ():
            first, *rest = use[1]
            if use[0] == end and (new := _replaced(given.get(first), rest, conversion)):
                given[first] = new
                conversion.unmet.remove(use)
    _thread.pending[:] = [each for each in _thread.pending if each.unmet]
    return tuple(given[at] for at in range(len(args))), {key: given[key] for key in kwargs}


def _replaced(argument: Any, path: list[Any], conversion: _Conversion) -> Any:
    """None if the scalar is not there, as when the source has changed since it was compiled."""
    if path:
        at, *rest = path
        if type(argument) not in (tuple, list) or at >= len(argument):
            return None
        new = _replaced(argument[at], rest, conversion)
        return new and type(argument)((*argument[:at], new, *argument[at + 1 :]))
    kind, inner = type(conversion.scalar), formula(conversion.symbol)
    if type(argument) is not kind or argument != conversion.scalar:
        return None
    if not isinstance(inner, Formula) or (evaluate := inner.evaluate) is None:
        return None
    return Formula(f"{kind.__name__}({inner.text})", lambda sizes: kind(evaluate(sizes)))


def _always_converts(symbol: Any, kind: Any) -> bool:
    """It guards the range, since NumPy raises outside it."""
    if not isinstance(kind, type) or kind.__module__ != "numpy":
        return False
    if issubclass(kind, np.integer) and symbol.python_type is int:
        limits = np.iinfo(kind)
        return bool(symbol >= limits.min) and bool(symbol <= limits.max)
    return issubclass(kind, np.floating)


def _current_call(frame: FrameType) -> _End:
    _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return line, column


def _end(call: ast.Call) -> _End:
    return call.end_lineno, call.end_col_offset


def _global_value(node: ast.expr, frame: FrameType) -> Any:
    if isinstance(node, ast.Attribute):
        owner = _global_value(node.value, frame)
        return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
    code = frame.f_code
    if isinstance(node, ast.Name):
        is_local = node.id in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        return None if is_local else frame.f_globals.get(node.id)
    return None


def _outermost(node: ast.AST, parents: _Parents) -> tuple[ast.AST, tuple[int, ...]]:
    """The tuple or list that is written around a node, and the node's place in it."""
    parent = parents[node]
    if (
        isinstance(parent, ast.Tuple | ast.List)
        and (at := _position(node, parent.elts)) is not None
    ):
        return parent, (at,)
    return node, ()


def _position(node: ast.AST, items: list[ast.expr]) -> int | None:
    for at, item in enumerate(items):
        if isinstance(item, ast.Starred):
            break
        if item is node:
            return at
    return None


def _uses(node: ast.AST, inner: tuple[int, ...], parents: _Parents) -> list[_Use]:
    """The call that is given this expression, if one is."""
    node, path = _outermost(node, parents)
    parent = parents[node]
    if isinstance(parent, ast.Call) and (at := _position(node, parent.args)) is not None:
        return [(_end(parent), (at, *path, *inner))]
    if isinstance(parent, ast.keyword) and parent.arg and isinstance(parents[parent], ast.Call):
        return [(_end(parents[parent]), (parent.arg, *path, *inner))]  # type: ignore[arg-type]
    return []


def _uses_by_name(call: ast.Call, parents: _Parents, frame: FrameType) -> list[_Use]:
    """For a local variable that is only passed on, by statements that are sure to follow once."""
    node, path = _outermost(call, parents)
    assignment = parents[node]
    if not isinstance(assignment, ast.Assign) or len(assignment.targets) != 1:
        return []
    target, code = assignment.targets[0], frame.f_code
    if not isinstance(target, ast.Name) or target.id not in code.co_varnames:
        return []
    if target.id in code.co_cellvars or {"locals", "vars", "eval", "exec"} & {*code.co_names}:
        return []
    block = getattr(parents[assignment], "body", [])
    function = parents[assignment]
    while function in parents and not isinstance(function, ast.FunctionDef):
        function = parents[function]
    sure: set[ast.AST] = set()
    for statement in block[block.index(assignment) + 1 :] if assignment in block else ():
        if not isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign | ast.Return):
            break
        if not any(isinstance(each, _UNSURE) for each in ast.walk(statement)):
            sure.update(ast.walk(statement))
    found = [
        _uses(name, path, parents) if name in sure else []
        for name in ast.walk(function)
        if isinstance(name, ast.Name) and name.id == target.id and name is not target
    ]
    return [uses[0] for uses in found] if all(found) else []


#: What is inside these may run any number of times.
_UNSURE = (ast.IfExp, ast.BoolOp, ast.comprehension, ast.Lambda)
