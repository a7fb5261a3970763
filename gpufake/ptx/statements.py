"""A function's body as instructions, with every name resolved in its scope."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from gpufake.errors import UnsupportedError
from gpufake.ptx.declarations import (
    NAME,
    Declaration,
    Function,
    Source,
    bits_of,
    declaration,
    number,
)

_STATEMENT = re.compile(
    rf"""\s*(?:
        (?P<brace>[{{}}]) | ; | \.loc\s(?P<place>[^\n]*) | (?P<label>{NAME})\s*:(?!:)
      | (?P<directive>\.[^;]*);
      | (?:@(?P<guard>!?\s*{NAME})\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);
    )""",
    re.X,
)
_OPERAND = re.compile(r"\s*(\{[^}]*\}(?:\|[^,]*)?|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*)")
_OFFSET = re.compile(rf"({NAME})\s*(?:\+\s*(\S+)|(-\s*\S+)|\[(\d+)\])")
_TYPE = re.compile(
    r"(?:[bsu](?:8|16|32|64)|b128|f(?:16|32|64)|bf16|tf32)(?:x2)?|pred|e\dm\d(?:x2)?"
)
_NUMBERED = re.compile(r"(.*?)(\d+)")
_WITHOUT_RESULT = {"bra", "brx", "call", "bar", "barrier", "nanosleep", "pmevent"}


@dataclass(eq=False)
class Register:
    bits: int
    #: Its bit in sets of registers.
    index: int


@dataclass(eq=False)
class Label:
    #: For a table of branch targets.
    targets: list[str] = field(default_factory=list)


class Negated(NamedTuple):
    register: Register


class Address(NamedTuple):
    base: Operand
    offset: int


#: Text is a literal, a special register or `_`. A list is a vector, a pair or a call's arguments.
Operand: TypeAlias = (
    "Register | Label | Negated | Address | Declaration | Function | str | list[Operand]"
)
#: Files, lines and columns: the instruction's own, then those of the calls that inlined it.
Place = tuple[tuple[int, ...], ...]


@dataclass(eq=False)
class Instruction:
    opcode: str
    operands: list[Operand]
    guard: Register | Negated | None = None
    place: Place = ()
    reads: list[Register] = field(default_factory=list)
    writes: list[Register] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.name, *parts = self.opcode.split(".")
        self.types = [each for each in parts if _TYPE.fullmatch(each)]
        self.modifiers = [each for each in parts if each not in self.types]

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    @property
    def type(self) -> str:
        return self.types[0]

    def choice(self, *options: str) -> str:
        """The first of its modifiers that is among these, or ""."""
        return next((each for each in self.modifiers if each in options), "")

    @property
    def space(self) -> str:
        spaces = ("global", "shared", "local", "const", "param")
        return next((s for m in self.modifiers if (s := m.partition("::")[0]) in spaces), "generic")

    @property
    def address(self) -> Address:
        return next(each for each in self.operands if isinstance(each, Address))

    def lacking(self) -> UnsupportedError:
        return UnsupportedError(f"the PTX instruction {self.opcode}")


def leaves(operand: Operand) -> Iterator[Operand]:
    if isinstance(operand, list):
        for each in operand:
            yield from leaves(each)
    elif isinstance(operand, Address | Negated):
        yield from leaves(operand[0])
    else:
        yield operand


def is_clock(operand: Operand) -> bool:
    return operand in ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")


def registers_in(operand: Operand) -> list[Register]:
    return [each for each in leaves(operand) if isinstance(each, Register)]


class Body:
    def __init__(self, function: Function, source: Source) -> None:
        self.function = function
        self.registers: list[Register] = []
        #: Its local variables, and the parameters of its calls.
        self.variables: list[Declaration] = []
        self.carry = self._register(1)
        self.items: list[Instruction | Label] = []
        own = {each.name: each for each in (*function.results, *function.parameters)}
        if any(each.space == "reg" for each in own.values()):
            raise UnsupportedError(f"parameters in registers, in the PTX function {function.name}")
        outer: dict[str, Operand] = {**source.functions, **source.variables, **own}
        #: For each scope, the width of the registers declared as `%r<9>`, by their prefix.
        self._ranges: dict[int, dict[str, int]] = {}
        # Labels are used before they are declared, so operands wait for the end.
        for instruction, match, scope in list(self._scan(ChainMap({}, outer))):
            self._resolve(instruction, match, scope)

    def _register(self, bits: int) -> Register:
        self.registers.append(Register(bits, len(self.registers)))
        return self.registers[-1]

    def _scan(
        self, scope: ChainMap[str, Operand]
    ) -> Iterator[tuple[Instruction, re.Match[str], ChainMap[str, Operand]]]:
        text, position = (self.function.body or "").rstrip(), 0
        place: Place = ()
        places: dict[tuple[int, ...], Place] = {}
        label = Label()
        self._scopes = [scope]
        while position < len(text):
            match = _STATEMENT.match(text, position)
            if match is None:
                raise UnsupportedError(f"the PTX statement {text[position:].strip()[:60]!r}")
            position = match.end()
            if match["opcode"]:
                self.items.append(instruction := Instruction(match["opcode"], [], place=place))
                yield instruction, match, scope
            elif match["place"]:
                numbers = tuple(map(int, re.findall(r"(?<!\S)\d+", match["place"])))
                caller = numbers[3:]
                callers = places.get(caller, (caller,)) if caller else ()
                places[numbers[:3]] = found = (numbers[:3], *callers)
                # Line 0 is code that the compiler made up, which belongs with what went before.
                place = found if numbers[1] or callers else place
            elif match["brace"]:
                scope = scope.new_child() if match["brace"] == "{" else scope.parents
                self._scopes.append(scope)
            elif match["label"]:
                scope[match["label"]] = label = Label()
                self.items.append(label)
            elif directive := match["directive"]:
                if directive.startswith(".branchtargets"):
                    label.targets = directive.replace(",", " ").split()[1:]
                elif not directive.startswith((".pragma", ".callprototype", ".calltargets")):
                    self._declare(directive, scope)

    def _declare(self, text: str, scope: ChainMap[str, Operand]) -> None:
        first, *others = text.split(",")
        variable = declaration(first)
        if variable.space != "reg":
            scope[variable.name] = variable
            if variable.space in ("local", "param"):
                self.variables.append(variable)
            return
        if re.search(r"\.v\d", first):
            raise UnsupportedError("vector registers in PTX")
        for name in (variable.name + "<" * ("<" in first), *others):
            prefix, is_range, _ = name.strip().partition("<")
            if is_range:
                self._ranges.setdefault(id(scope.maps[0]), {})[prefix] = bits_of(variable.type)
            else:
                scope[prefix] = self._register(bits_of(variable.type))

    def _resolve(
        self, instruction: Instruction, match: re.Match[str], scope: ChainMap[str, Operand]
    ) -> None:
        operands = instruction.operands = self._operands(match["operands"], scope)
        if match["guard"]:
            guard = self._operand(match["guard"], scope)
            if not isinstance(guard, Register | Negated):
                raise instruction.lacking()
            instruction.guard = guard
        if instruction.name == "brx" and isinstance(table := operands[1], Label):
            operands[1] = [scope[each] for each in table.targets]
        has_result = instruction.name not in _WITHOUT_RESULT or "red" in instruction
        results = int(has_result and bool(operands) and not isinstance(operands[0], Address))
        instruction.writes = registers_in(operands[:results])
        instruction.reads = registers_in(operands[results:])
        if instruction.name in ("addc", "subc", "madc"):
            instruction.reads.append(self.carry)
        if "cc" in instruction:
            instruction.writes.append(self.carry)

    def _operands(self, text: str, scope: ChainMap[str, Operand]) -> list[Operand]:
        return [self._operand(each.strip(), scope) for each in _OPERAND.findall(text)]

    def _operand(self, text: str, scope: ChainMap[str, Operand]) -> Operand:
        if "|" in text:
            return [self._operand(each.strip(), scope) for each in text.split("|")]
        if text[0] in "{(" or (text[0] == "[" and "," in text):
            return self._operands(text[1:-1], scope)
        if text[0] == "[":
            inner = self._operand(text[1:-1].strip(), scope)
            return inner if isinstance(inner, Address) else Address(inner, 0)
        if text[0] == "!":
            negated = self._operand(text[1:].strip(), scope)
            return Negated(negated) if isinstance(negated, Register) else str(int(negated == "0"))
        numbered = _NUMBERED.fullmatch(text)
        for names in scope.maps:
            if text in names:
                return names[text]
            if numbered and (bits := self._ranges.get(id(names), {}).get(numbered[1])):
                names[text] = register = self._register(bits)
                return register
        if offset := _OFFSET.fullmatch(text):
            base = self._operand(offset[1], scope)
            scale = bits_of(base.type) // 8 if offset[4] and isinstance(base, Declaration) else 1
            return Address(base, scale * number(offset[2] or offset[3] or offset[4], "s64"))
        return text
