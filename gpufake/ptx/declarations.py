"""The top level of a PTX file. Bodies stay text, so that a cached kernel is never parsed."""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass, field
from functools import cached_property

from gpufake.errors import UnsupportedError

NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.S)
_ITEM = re.compile(
    r"""\s*(?:
        \.file\s+(?P<number>\d+)\s+"(?P<file>[^\n]*?)"[^\n]*
      | \.(?P<setting>version|target|address_size)\s+(?P<value>[^\n]*)
      | \.section[^{]*\{[^}]*\}
      | (?:\.(?:visible|extern|weak)\s+)*\.(?P<kind>entry|func)\b(?P<head>[^{;]*)(?P<end>[{;])
      | (?P<statement>\.[^;]*);
    )""",
    re.X,
)
_HEAD = re.compile(rf"\s*(?:\(([^)]*)\))?\s*({NAME})\s*(?:\(([^)]*)\))?(.*)", re.S)
_DECLARATION = re.compile(
    rf"((?:\s*\.[\w:]+(?:\([^)]*\))?(?:\s+\d+)?)+)\s*({NAME})([^=]*)=?(.*)", re.S
)
_TYPE = re.compile(r"\.((?:[bsuf]|bf)\d+(?:x2)?|pred)\b")
_SPACE = re.compile(r"\.(global|const|shared|local|param|reg)\b")
_INNER = re.compile(r"(?<![\w.:])\.(?:shared|local)\s[^;]*")
_BRACE = re.compile(r"[{}]")
_WORD = re.compile(r"(?<![\w.%$])[A-Za-z_$][\w$]*")


def bits_of(type_name: str) -> int:
    if type_name == "pred":
        return 1
    digits, _, count = type_name.lstrip("bsuft").partition("x")
    return (8 if type_name[0] == "e" else int(digits)) * int(count or 1)


def aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def number(text: str, type_name: str) -> int:
    """The bits of a literal, when it is used as this type."""
    text = text.lower().replace(" ", "")
    value: float
    if text.startswith(("0f", "0d")):
        if type_name != ("f64" if text[1] == "f" else "f32"):
            return int(text[2:], 16)
        (value,) = struct.unpack(f">{text[1]}", bytes.fromhex(text[2:]))
    elif re.fullmatch(r"[-+]?(0x[\da-f]+|0b[01]+|\d+)u?", text):
        text = text.rstrip("u")
        value = int(text, 8 if re.fullmatch(r"[-+]?0\d+", text) else 0)
        if type_name not in ("f32", "f64"):
            return value
    else:
        try:
            value = float(text)
        except ValueError:
            raise UnsupportedError(f"the PTX operand {text}") from None
    return int.from_bytes(struct.pack(">d" if bits_of(type_name) == 64 else ">f", value))


@dataclass(eq=False)
class Declaration:
    """A variable or parameter."""

    name: str
    space: str
    type: str
    size: int
    alignment: int
    is_extern: bool
    initialiser: list[str]


def declaration(text: str) -> Declaration:
    match = _DECLARATION.match(text)
    if not match or not (typed := _TYPE.search(match[1])) or not (space := _SPACE.search(match[1])):
        raise UnsupportedError(f"the PTX declaration {' '.join(text.split())[:80]}")
    head, name, shape, values = match.groups()
    vector = re.search(r"\.v(\d)", head)
    element = max(bits_of(typed[1]) // 8, 1) * (int(vector[1]) if vector else 1)
    initialiser = values.replace("{", "").replace("}", "").split(",") if values.strip() else []
    count = math.prod(int(n or len(initialiser)) for n in re.findall(r"\[\s*(\d*)\s*\]", shape))
    # After `.ptr`, the alignment is that of what is pointed to.
    stated = re.search(r"\.align\s+(\d+)", head.partition(".ptr")[0])
    alignment = int(stated[1]) if stated else element
    return Declaration(
        name, space[1], typed[1], element * count, alignment, ".extern" in head, initialiser
    )


def declarations(text: str | None) -> list[Declaration]:
    return [declaration(each) for each in (text or "").split(",") if each.strip()]


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    results: list[Declaration]
    parameters: list[Declaration]
    directives: str
    #: None if it is only declared.
    body: str | None

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.body or ""))

    @cached_property
    def variables(self) -> list[Declaration]:
        """The shared and local ones that its body declares."""
        return [declaration(each) for each in _INNER.findall(self.body or "")]


@dataclass(eq=False)
class Source:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Declaration] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)

    @cached_property
    def words(self) -> set[str]:
        """Every name that code or an initial value uses."""
        values = " ".join(each for v in self.variables.values() for each in v.initialiser)
        return set(_WORD.findall(values)).union(*(each.words for each in self.functions.values()))

    def reached_from(self, kernel: Function) -> list[Function]:
        """The kernel, then each function with a body that it may call."""
        reached = [kernel]
        for function in reached:
            calls_any = ".callprototype" in (function.body or "")
            reached += [
                each
                for each in self.functions.values()
                if each.body is not None and not each.is_kernel and each not in reached
                if calls_any or each.name in function.words
            ]
        return reached

    def shared_of(self, kernel: Function) -> list[Declaration]:
        reached = self.reached_from(kernel)
        inner = [each for function in reached for each in function.variables]
        return [
            each
            for each in (*self.variables.values(), *inner)
            if each.space == "shared" and any(each.name in function.words for function in reached)
        ]


def parse(text: str) -> Source:
    text = _COMMENT.sub(lambda match: match[1] or "", text.strip("\0\ufeff")).rstrip()
    source, position = Source(), 0
    while position < len(text):
        item = _ITEM.match(text, position)
        if item is None:
            raise ValueError(f"this is not PTX: {text[position:].strip()[:60]!r}")
        position = item.end()
        if item["number"]:
            source.files[int(item["number"])] = item["file"]
        elif item["setting"] == "address_size" and item["value"].strip() != "64":
            raise UnsupportedError("PTX with 32-bit addresses")
        elif item["kind"]:
            body = None
            if item["end"] == "{":
                end = _closing_brace(text, position)
                body, position = text[position:end], end + 1
            _add_function(source, item["kind"], item["head"], body)
        elif all(each.search(item["statement"] or "") for each in (_SPACE, _TYPE)):
            variable = declaration(item["statement"])
            if not variable.is_extern or variable.name not in source.variables:
                source.variables[variable.name] = variable
    return source


def _add_function(source: Source, kind: str, head: str, body: str | None) -> None:
    match = _HEAD.match(head)
    if match is None:
        raise ValueError(f"this is not a PTX function: {head.strip()[:60]!r}")
    results, name, parameters, directives = match.groups()
    if body is not None or name not in source.functions:
        source.functions[name] = Function(
            name, kind == "entry", declarations(results), declarations(parameters), directives, body
        )


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise ValueError("the PTX ends inside a function")
