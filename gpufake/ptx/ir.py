"""Writes LLVM's IR as text. llvmlite's own builder takes several times as long as LLVM does."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

_FLOATS = {"float": 32, "double": 64}


class Value:
    """A value with operators. Whether it is signed decides comparisons, shifts and widening."""

    __slots__ = ("ir", "is_signed", "text", "type")

    def __init__(self, ir: Builder, type_: str, text: str, is_signed: bool = False) -> None:
        self.ir, self.type, self.text, self.is_signed = ir, type_, text, is_signed

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def is_float(self) -> bool:
        return self.type in _FLOATS

    @property
    def bits(self) -> int:
        return _FLOATS.get(self.type) or int(self.type[1:])

    def with_sign(self, is_signed: bool) -> Value:
        return Value(self.ir, self.type, self.text, is_signed)

    @property
    def unsigned(self) -> Value:
        return self.with_sign(False)

    def like(self, other: Value | float) -> Value:
        """A number as a constant of this type. A float must be exact in it."""
        if isinstance(other, Value):
            return other
        if self.is_float:
            return Value(self.ir, self.type, f"{other:.60e}")
        return self.ir.constant(int(other), self.bits).with_sign(self.is_signed)

    def binary(self, operation: str, other: Value | float) -> Value:
        text = f"{operation} {self}, {self.like(other).text}"
        return self.ir.emit(self.type, text, self.is_signed)

    def __add__(self, other: Value | float) -> Value:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __and__(self, other: Value | int) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        if isinstance(other, Value) and "0" in (self.text, other.text):
            return (other if self.text == "0" else self).with_sign(self.is_signed)
        return self.binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.binary("xor", other)

    def __lshift__(self, other: Value | int) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Value | int) -> Value:
        return self.binary("ashr" if self.is_signed else "lshr", other)

    def __neg__(self) -> Value:
        return self.ir.emit(self.type, f"fneg {self}") if self.is_float else self.like(0) - self

    def __invert__(self) -> Value:
        return self ^ -1

    def compare(self, relation: str, other: Value | float) -> Value:
        """Floats take LLVM's names, such as `olt`. Integers take `eq`, `lt` and so on."""
        if not self.is_float and relation not in ("eq", "ne"):
            relation = "us"[self.is_signed] + relation
        return self.ir.emit(
            "i1", f"{'if'[self.is_float]}cmp {relation} {self}, {self.like(other).text}"
        )

    def select(self, yes: Value, no: Value | float) -> Value:
        return self.ir.emit(yes.type, f"select {self}, {yes}, {yes.like(no)}", yes.is_signed)

    def cast(self, operation: str, type_: str) -> Value:
        if type_ == self.type:
            return self
        return self.ir.emit(type_, f"{operation} {self} to {type_}", self.is_signed)

    def resized(self, bits: int) -> Value:
        return self.cast(
            "trunc" if bits < self.bits else "sext" if self.is_signed else "zext", f"i{bits}"
        )

    def as_bits(self) -> Value:
        return self.cast("bitcast", f"i{self.bits}")

    def as_float(self) -> Value:
        return self.cast("bitcast", "float" if self.bits == 32 else "double")

    def intrinsic(self, name: str, *others: Value) -> Value:
        name = f"llvm.{name}.{'if'[self.is_float]}{self.bits}"
        return self.ir.call(self.type, name, self, *others).with_sign(self.is_signed)

    def least(self, other: Value | int) -> Value:
        return self.intrinsic("us"[self.is_signed] + "min", self.like(other))

    def greatest(self, other: Value | int) -> Value:
        return self.intrinsic("us"[self.is_signed] + "max", self.like(other))

    def pointer(self) -> Value:
        return self.cast("inttoptr", "ptr")

    def offset(self, count: int) -> Value:
        return self.ir.emit("ptr", f"getelementptr i8, {self}, i64 {count}") if count else self

    def load(self, type_: str, *, volatile: bool = False) -> Value:
        return self.ir.emit(type_, f"load {'volatile ' * volatile}{type_}, {self}, align 1")

    def store(self, value: Value, *, volatile: bool = False) -> None:
        self.ir.line(f"store {'volatile ' * volatile}{value}, {self}, align 1")


class Builder:
    """Builds one function."""

    def __init__(self, declared: dict[str, str]) -> None:
        #: Shared by the functions of a module: the declaration of each function that is called.
        self._declared = declared
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self.line = self._lines.append
        self.false = self.constant(0, 1)

    def label(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def constant(self, value: int, bits: int = 64) -> Value:
        half = 1 << bits - 1
        return Value(self, f"i{bits}", str((value + half) % (2 * half) - half))

    def emit(self, type_: str, text: str, is_signed: bool = False) -> Value:
        name = f"%{self.label()}"
        self.line(f"{name} = {text}")
        return Value(self, type_, name, is_signed)

    def early(self, text: str) -> Value:
        """A pointer that is computed on entry, and so is good everywhere."""
        name = f"%{self.label()}"
        self._prologue.append(f"{name} = {text}")
        return Value(self, "ptr", name)

    def variable(self, type_: str) -> Value:
        return self.early(f"alloca {type_}")

    def call(self, type_: str, name: str, *arguments: Value) -> Value:
        if name not in self._declared:
            types = ", ".join(each.type for each in arguments)
            self._declared[name] = f"declare {type_} @{name}({types}) nounwind"
        text = f"call {type_} @{name}({', '.join(map(str, arguments))})"
        if type_ != "void":
            return self.emit(type_, text)
        self.line(text)
        return self.false

    def begin(self, label: str) -> None:
        self.line(f"{label}:")

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}")

    def fall_into(self, label: str) -> None:
        self.jump(label)
        self.begin(label)

    def branch(self, condition: Value, yes: str, no: str) -> None:
        self.line(f"br {condition}, label %{yes}, label %{no}")

    def switch(self, value: Value, otherwise: str, cases: Mapping[int, str]) -> None:
        listed = " ".join(f"{value.like(case)}, label %{label}" for case, label in cases.items())
        self.line(f"switch {value}, label %{otherwise} [{listed}]")

    def leave(self, text: str) -> None:
        """End the block. What follows cannot be reached."""
        self.line(text)
        self.begin(self.label())

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.branch(condition, inside, after)
        self.begin(inside)
        yield
        self.fall_into(after)

    def function(self, head: str) -> str:
        return "\n".join([f"define {head} {{", *self._prologue, *self._lines, "}"])
