"""Compiles the runtime's subset of Python. Every value is a 64-bit integer that wraps."""

from __future__ import annotations

import ast
import ctypes
import inspect
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from gpufake.ptx.ir import Builder, Value

PREFIX = "gpufake_ptx_"
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.Mod: "srem",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def translate(modules: Iterable[ModuleType]) -> str:
    declared: dict[str, str] = {}
    defined = {}
    for module in modules:
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.FunctionDef):
                assert PREFIX + node.name not in defined, node.name
                defined[PREFIX + node.name] = _Function(node, vars(module), declared).text
    return "\n".join([*defined.values(), *(v for k, v in declared.items() if k not in defined)])


class _Function:
    def __init__(
        self, node: ast.FunctionDef, names: dict[str, Any], declared: dict[str, str]
    ) -> None:
        self.names = names
        self.ir = ir = Builder(declared)
        self.slots: dict[str, Value] = {}
        #: The class of each variable that holds a record.
        self.classes: dict[str, Any] = {}
        self.loops: list[tuple[str, str]] = []
        for argument in node.args.args:
            self.assign(argument.arg, Value(ir, "i64", f"%{argument.arg}.given", True))
            self.classes[argument.arg] = names.get(getattr(argument.annotation, "id", ""))
        self.statements(node.body)
        ir.line("ret i64 0")
        arguments = ", ".join(f"i64 %{each.arg}.given" for each in node.args.args)
        # By convention a private function is small or on the fast path.
        is_private = node.name.startswith("_")
        self.text = ir.function(
            f"{'internal' * is_private} i64 @{PREFIX}{node.name}({arguments}) nounwind "
            + ("alwaysinline" if is_private else "noinline")
        )

    def assign(self, name: str, value: Value) -> None:
        if name not in self.slots:
            self.slots[name] = self.ir.variable("i64")
        self.slots[name].store(value)

    def class_of(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.classes.get(name)
            case ast.IfExp(_, first):
                return self.class_of(first)
            case ast.Call(ast.Name("at"), [ast.Name(name), *_]):
                return self.names[name]
            case ast.Call(ast.Name(name)) if name in self.names:
                function = self.names[name]
                return function.__globals__.get(function.__annotations__["return"])
        return None

    def field(self, node: ast.Attribute) -> Value:
        offset = getattr(self.class_of(node.value), node.attr).offset
        return self.value(node.value).pointer().offset(offset)

    def store(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Attribute):
            self.field(target).store(value)
        else:
            assert isinstance(target, ast.Name)
            self.assign(target.id, value)

    def statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        ir = self.ir
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self.store(target, result)
                    if isinstance(target, ast.Name):
                        self.classes[target.id] = self.class_of(value)
            case ast.AugAssign(target, operator, value):
                self.store(target, self.value(ast.BinOp(target, operator, value)))
            case ast.Return(value):
                ir.leave(f"ret {self.value(value or ast.Constant(0))}")
            case ast.Break() | ast.Continue():
                ir.leave(f"br label %{self.loops[-1][isinstance(node, ast.Break)]}")
            case ast.If(test, body, otherwise):
                yes, no, end = ir.label(), ir.label(), ir.label()
                self.branch(test, yes, no)
                for label, statements in ((yes, body), (no, otherwise)):
                    ir.begin(label)
                    self.statements(statements)
                    ir.jump(end)
                ir.begin(end)
            case ast.While(test, body):
                self.loop(test, body, [])
            case ast.For(ast.Name(name) as counter, ast.Call(ast.Name("range"), bounds), body):
                self.assign(name, self.value(bounds[0] if bounds[1:] else ast.Constant(0)))
                step = bounds[2] if bounds[2:] else ast.Constant(1)
                test = ast.Compare(counter, [ast.Lt()], [bounds[min(1, len(bounds) - 1)]])
                self.loop(test, body, [ast.AugAssign(counter, ast.Add(), step)])
            case _:
                raise SyntaxError(f"not in the subset: {ast.unparse(node)}")

    def loop(self, test: ast.expr, body: list[ast.stmt], step: list[ast.stmt]) -> None:
        ir = self.ir
        head, inside, again, end = (ir.label() for _ in range(4))
        ir.fall_into(head)
        self.branch(test, inside, end)
        ir.begin(inside)
        self.loops.append((again, end))
        self.statements(body)
        self.loops.pop()
        ir.fall_into(again)
        self.statements(step)
        ir.jump(head)
        ir.begin(end)

    def branch(self, test: ast.expr, yes: str, no: str) -> None:
        if isinstance(test, ast.BoolOp):
            for operand in test.values[:-1]:
                more = self.ir.label()
                self.branch(operand, *((more, no) if isinstance(test.op, ast.And) else (yes, more)))
                self.ir.begin(more)
            self.branch(test.values[-1], yes, no)
        else:
            self.ir.branch(self.value(test).compare("ne", 0), yes, no)

    def value(self, node: ast.expr) -> Value:
        result = self.untyped(node)
        return (result if result.bits == 64 else result.unsigned.resized(64)).with_sign(True)

    def untyped(self, node: ast.expr) -> Value:
        ir = self.ir
        match node:
            case ast.Constant(int(value)):
                return ir.constant(int(value))
            case ast.Name(name):
                return (
                    self.slots[name].load("i64")
                    if name in self.slots
                    else ir.constant(self.names[name])
                )
            case ast.Attribute():
                return self.field(node).load("i64")
            case ast.BinOp(left, operator, right):
                return self.value(left).binary(_OPERATORS[type(operator)], self.value(right))
            case ast.Compare(left, [ast.In()], [ast.Tuple(options)]):
                tests: list[ast.expr] = [ast.Compare(left, [ast.Eq()], [each]) for each in options]
                return self.untyped(ast.BoolOp(ast.Or(), tests))
            case ast.Compare(left, [operator], [right]):
                return self.value(left).compare(_COMPARISONS[type(operator)], self.value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return self.value(operand).compare("eq", 0)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand)
            case ast.UnaryOp(ast.Invert(), operand):
                return ~self.value(operand)
            case ast.BoolOp():
                return self.untyped(ast.IfExp(node, ast.Constant(1), ast.Constant(0)))
            case ast.IfExp(test, first, second):
                result = ast.Name(ir.label())
                self.statement(
                    ast.If(test, [ast.Assign([result], first)], [ast.Assign([result], second)])
                )
                return self.value(result)
            case ast.Call(ast.Name("at"), [ast.Name(name), address, *index]):
                start = self.value(address)
                return (
                    start + self.value(index[0]) * ctypes.sizeof(self.names[name])
                    if index
                    else start
                )
            case ast.Call(ast.Name(name), arguments):
                return self.call(name, [self.value(each) for each in arguments])
        raise SyntaxError(f"not in the subset: {ast.unparse(node)}")

    def call(self, name: str, arguments: list[Value]) -> Value:
        ir, first = self.ir, arguments[0]
        match name, arguments[1:]:
            case "address_of", []:
                return first
            case "peek", [size]:
                return first.pointer().load(f"i{8 * int(size.text)}")
            case "poke", [size, value]:
                first.pointer().store(value.resized(8 * int(size.text)))
            case "fill", [value, size]:
                ir.call(
                    "void", "llvm.memset.p0.i64", first.pointer(), value.resized(8), size, ir.false
                )
            case "copy", [source, size]:
                ir.call(
                    "void",
                    "llvm.memmove.p0.p0.i64",
                    first.pointer(),
                    source.pointer(),
                    size,
                    ir.false,
                )
            case "below", [right]:
                return first.unsigned.compare("lt", right)
            case "min" | "max", [right]:
                return first.intrinsic(f"s{name}", right)
            case "lowest_bit" | "leading_zeros", []:
                return first.intrinsic("cttz" if name == "lowest_bit" else "ctlz", ir.false)
            case "fetch_add", [value]:
                return ir.emit("i64", f"atomicrmw add {first.pointer()}, {value} monotonic")
            case "call", rest:
                return ir.emit(
                    "i64", f"call i64 {first.pointer().text}({', '.join(map(str, rest))})"
                )
            case _:
                assert self.names[name].__code__.co_argcount == len(arguments), name
                return ir.call("i64", PREFIX + name, *arguments)
        return first
