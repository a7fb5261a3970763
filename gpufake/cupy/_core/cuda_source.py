"""The signatures of the `__global__` functions in CUDA source.

This is no C++ parser. It reads the declarations that people usually write, and says "not known"
of the rest, so that nothing is reported on a guess.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpufake.meta import dtypes
from gpufake.meta.dtypes import DType

_TYPE_NAMES = {
    dtypes.BOOL: "bool",
    dtypes.INT8: "char, int8_t",
    dtypes.UINT8: "unsigned char, uint8_t",
    dtypes.INT16: "short, short int, int16_t",
    dtypes.UINT16: "unsigned short, unsigned short int, uint16_t",
    dtypes.INT32: "int, int32_t",
    dtypes.UINT32: "unsigned, unsigned int, uint32_t",
    dtypes.INT64: "long, long int, long long, long long int, int64_t, ptrdiff_t",
    dtypes.UINT64: "unsigned long, unsigned long int, unsigned long long, unsigned long long int, "
    "uint64_t, size_t",
    dtypes.FLOAT16: "half, __half, float16",
    dtypes.BFLOAT16: "__nv_bfloat16, nv_bfloat16",
    dtypes.FLOAT32: "float",
    dtypes.FLOAT64: "double",
    dtypes.COMPLEX64: "complex < float >, cuComplex, cuFloatComplex",
    dtypes.COMPLEX128: "complex < double >, cuDoubleComplex",
}
# Keyed by sorted words, since C lets `unsigned long` be written `long unsigned`.
_PLAIN_TYPES = {
    tuple(sorted(name.split())): dtype
    for dtype, names in _TYPE_NAMES.items()
    for name in names.split(",")
}
_IGNORED = frozenset({"__restrict__", "__restrict", "volatile", "__grid_constant__", "signed"})
_TYPE_WORDS = frozenset({"char", "short", "int", "long", "unsigned", "float", "double", "bool"})
_MAX_ALIAS_DEPTH = 8

# Patterns stay uncompiled until a program has a kernel of its own.
_COMMENT_OR_LITERAL = r"""(?s)//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
_DIRECTIVE = r"(?m)^[ \t]*#.*$"
_ATTRIBUTE = r"\b(?:__launch_bounds__|__attribute__|__maxnreg__|__cluster_dims__)\s*\("
_HIDDEN_CAST = (
    r"\b(?:const_cast|asm|__asm|__asm__|union|decltype|typeof|__typeof__|bit_cast)\b"
    r"|memcpy\s*\(\s*&|\(\s*\*\s*\)\s*\["
)
_ENDS_IN_POINTER = r"[*&](?:\s|const|volatile|__restrict\w*)*"
# The types of casts, and the names for pointer types that a cast could use.
_POINTER_TYPE = (
    rf"(?m)(?<!sizeof)\(([\w\s:<>,*]+{_ENDS_IN_POINTER})\)"
    rf"|\w\s*<([\w\s:<>,*]+?{_ENDS_IN_POINTER})>\s*\("
    r"|\btypedef\b([^;{}]*\*[^;{}]*);|\btypedef\b[^;{}]*\{[^{}]*\}([^;]*\*[^;]*);"
    r"|\busing\s+\w+\s*=([^;]*\*[^;]*);"
    rf"|(?:define[ \t]+\w+|-D\s*\w+=)(.*{_ENDS_IN_POINTER})$"
    rf"|[(,]([\w\s:]+{_ENDS_IN_POINTER}),"
    rf"|,([\w\s:]+{_ENDS_IN_POINTER})\)"
)
_TOOLKIT_HEADER = (
    r"(cupy|cub|thrust|cuda|cooperative_groups)/.*|[a-z_]+|(cuda_\w+|curand\w*|cuComplex|mma"
    r"|cooperative_groups|math|math_constants|stdio|stdint|stdlib|float|limits|assert)\.h"
)


@dataclass(frozen=True)
class Parameter:
    #: As it was declared, for messages.
    text: str
    #: The type of the value or of what is pointed to; None unless it is a plain number.
    dtype: DType | None
    is_pointer: bool = False
    #: The kernel cannot write through this pointer.
    is_const: bool = False


@dataclass(frozen=True)
class KernelSignature:
    #: None where macros, overloads or a binary hide them.
    parameters: tuple[Parameter, ...] | None = None
    #: From `__launch_bounds__`.
    max_threads: int | None = None


@dataclass(frozen=True)
class _Declaration:
    name: str
    parameters: str
    template_parameters: tuple[str, ...]
    launch_bounds: str
    has_c_linkage: bool


class CudaSource:
    def __init__(self, code: str, options: Sequence[str] = ()) -> None:
        text = re.sub(_COMMENT_OR_LITERAL, _blank, code.replace("\\\n", ""))
        directives = re.findall(_DIRECTIVE, text)
        body = re.sub(_DIRECTIVE, "#", text)
        self._macros = _macros(directives, options)
        self._aliases = _aliases(self._macros, body)
        has_unseen_code = any(
            option.startswith(("-include", "--pre-include")) for option in options
        ) or any(
            not re.fullmatch(_TOOLKIT_HEADER, header)
            for header in re.findall(r'#\s*include\s*[<"]?([^>"\n]*)', code)
        )
        self._casts_away_const = has_unseen_code or _may_drop_const("\n".join([text, *options]))
        found = [_declaration(body, match.start()) for match in re.finditer("__global__", body)]
        self._declarations = [declaration for declaration in found if declaration is not None]
        self._may_hide_kernels = (
            None in found
            or any(declaration.name in self._macros for declaration in self._declarations)
            or any(re.search('__global__|"C"', line) for line in (*directives, *options))
            or has_unseen_code
        )

    def declares(self, name: str) -> bool:
        return any(declaration.name == name for declaration in self._declarations)

    def by_symbol(self, symbol: str) -> KernelSignature | None:
        """The kernel that the driver would find under this name; None if there is surely none."""
        named = [d for d in self._declarations if d.name == symbol]
        if any(d.has_c_linkage for d in named) or (named and self._may_hide_kernels):
            return self._signature(named, ())
        return KernelSignature() if self._may_hide_kernels or symbol.startswith("_Z") else None

    def by_expression(self, expression: str) -> KernelSignature | None:
        """The kernel that C++ such as `space::scale<float>` names; None if there is surely none."""
        match = re.fullmatch(r"[\s&]*(?:\w*::)*(\w+)\s*(?:<(.*)>)?\s*", expression)
        if match is None or match[1] in self._macros:
            return KernelSignature()
        if named := [d for d in self._declarations if d.name == match[1]]:
            return self._signature(named, _split(match[2] or ""))
        return KernelSignature() if self._may_hide_kernels else None

    def _signature(self, named: list[_Declaration], arguments: Sequence[str]) -> KernelSignature:
        """Several declarations may be overloads or branches of an `#if`, so they must agree."""
        first, *others = (self._read(declaration, arguments) for declaration in named)
        if any(_types(other) != _types(first) for other in others):
            return KernelSignature()
        same_bounds = all(other.max_threads == first.max_threads for other in others)
        return first if same_bounds else KernelSignature(first.parameters)

    def _read(self, declaration: _Declaration, arguments: Sequence[str]) -> KernelSignature:
        # A template's parameter hides any alias of the same name, even where it is not bound.
        names = declaration.template_parameters
        aliases = {name: text for name, text in self._aliases.items() if name not in names}
        bound = dict(zip(names, arguments, strict=False))
        aliases |= {name: "opaque" if "*" in text else text for name, text in bound.items()}
        bounds = _split(_expand(declaration.launch_bounds, aliases))
        max_threads = int(bounds[0]) if bounds and bounds[0].isdecimal() else None
        text = _expand(declaration.parameters, aliases)
        if re.search(r"[#(]|\.\.\.", text) or self._macros.keys() & set(_tokens(text)):
            return KernelSignature(None, max_threads)
        pieces = [] if text.strip() == "void" else _split(text)
        # A lone unknown word may be a header's macro for any number of parameters.
        if any(piece.isidentifier() and (piece,) not in _PLAIN_TYPES for piece in pieces):
            return KernelSignature(None, max_threads)
        parameters = tuple(_parameter(piece, not self._casts_away_const) for piece in pieces)
        return KernelSignature(parameters, max_threads)


def _types(signature: KernelSignature) -> object:
    parameters = signature.parameters
    return parameters and [(p.dtype, p.is_pointer, p.is_const) for p in parameters]


def _may_drop_const(text: str) -> bool:
    """Whether the source has any means of writing through a pointer to const.

    Pointers are not traced, so one such means makes every `const` in the source doubtful.
    """
    if re.search(_HIDDEN_CAST, text):
        return True
    for match in re.finditer(_POINTER_TYPE, text):
        levels = re.split(r"[*&]", re.sub(r"<.*>", "", match[match.lastindex or 0]))
        if not all("const" in _tokens(level) for level in levels[:-1]):
            return True
    return False


def _blank(match: re.Match[str]) -> str:
    return '"C"' if match[0] == '"C"' else " "


def _tokens(text: str) -> list[str]:
    return re.findall(r"\w+|\S", text)


def _macros(directives: Sequence[str], options: Sequence[str]) -> dict[str, list[str | None]]:
    """Every definition of each macro. None stands for an `#undef`, or one that takes arguments."""
    macros: defaultdict[str, list[str | None]] = defaultdict(list)
    for line in directives:
        if match := re.match(r"\s*#\s*(define|undef)\s+(\w+)(.*)", line):
            is_plain = match[1] == "define" and not match[3].startswith("(")
            macros[match[2]].append(match[3].strip() if is_plain else None)
    for name, value in re.findall(r"(?:-D|--define-macro=?)\s*(\w+)=?(.*)", "\n".join(options)):
        macros[name].append(value or "1")
    return dict(macros)


def _aliases(macros: Mapping[str, list[str | None]], body: str) -> dict[str, str]:
    """The macros and names of types that have just one meaning."""
    meanings = defaultdict(set, {name: set(texts) for name, texts in macros.items()})
    typedefs = [(n, text) for text, n in re.findall(r"\btypedef\s+([^;{}]*?)(\b\w+)\s*;", body)]
    for name, text in typedefs + re.findall(r"\busing\s+(\w+)\s*=([^;]*);", body):
        # Pasting a pointer's typedef in as text would change what a `const` before it applies to.
        meanings[name].add(None if "*" in text else text.strip())
    single = {name: texts.pop() for name, texts in meanings.items() if len(texts) == 1}
    return {name: text for name, text in single.items() if text is not None}


def _expand(text: str, aliases: Mapping[str, str]) -> str:
    for _ in range(_MAX_ALIAS_DEPTH):
        text = re.sub(r"\w+", lambda word: aliases.get(word[0], word[0]), text)
    return text


def _depths(text: str, opening: str, closing: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """Each position from `start`, with the depth of brackets just after it."""
    depth = 0
    for position in range(start, len(text)):
        depth += (text[position] in opening) - (text[position] in closing)
        yield position, depth


def _closer(text: str, start: int, brackets: str = "()") -> int:
    """Where the bracket at `start` closes."""
    opening, closing = brackets[0], brackets[1]
    return next(
        (at for at, depth in _depths(text, opening, closing, start) if not depth), len(text)
    )


def _split(text: str) -> list[str]:
    """At the commas outside any brackets."""
    cuts = [at for at, depth in _depths(text, "(<[{", ")>]}") if not depth and text[at] == ","]
    spans = zip([-1, *cuts], [*cuts, len(text)], strict=True)
    return [text[start + 1 : end].strip() for start, end in spans] if text.strip() else []


def _declaration(body: str, keyword: int) -> _Declaration | None:
    """The declaration around the `__global__` at a position; None if it cannot be read."""
    start = max(body.rfind(mark, 0, keyword) for mark in ";{}") + 1
    end = re.compile(r"[;{]|\Z").search(body, keyword)
    assert end is not None
    text, bounds = body[start : end.start()], ""
    while attribute := re.search(_ATTRIBUTE, text):
        close = _closer(text, attribute.end() - 1)
        if "launch_bounds" in attribute[0]:
            bounds = text[attribute.end() : close]
        text = f"{text[: attribute.start()]} {text[close + 1 :]}"
    match = re.search(r"(?s)__global__[\w\s]*?(\b\w+)\s*(<[^()]*>)?\s*\((.*)\)[\s#]*\Z", text)
    if match is None:
        return None
    template_parameters: list[str] = []
    if template := re.search(r"\btemplate\s*<", text):
        inside = text[template.end() : _closer(text, template.end() - 1, "<>")]
        template_parameters = ["".join(_tokens(p.partition("=")[0])[-1:]) for p in _split(inside)]
    in_c_block = any(
        _closer(body, block.end() - 1, "{}") > keyword
        for block in re.finditer(r'"C"[\s#]*\{', body[:keyword])
    )
    has_c_linkage = in_c_block or '"C"' in text
    return _Declaration(match[1], match[3], tuple(template_parameters), bounds, has_c_linkage)


def _parameter(text: str, trusts_const: bool) -> Parameter:
    declared = " ".join(text.partition("=")[0].split())
    bare, arrays = re.subn(r"\[[^]]*\]", "", re.sub(r"\b\w+::", "", declared))
    tokens = [token for token in _tokens(bare) if token not in _IGNORED]
    if re.search(r"<.*\*.*>", bare):
        return Parameter(declared, None)
    levels = [level.split() for level in " ".join(tokens).split("*")]
    words = [word for word in levels[0] if word != "const"]
    if len(levels) == 1 and len(words) > 1 and words[-1] not in _TYPE_WORDS | {">"}:
        words.pop()  # The parameter's name.
    dtype = _PLAIN_TYPES.get(tuple(sorted(words)))
    if len(levels) == 1 and not arrays:
        return Parameter(declared, dtype)
    pointee = levels[-1] if arrays else levels[-2]
    is_direct = len(levels) == (1 if arrays else 2)
    # A const inside a template's arguments says nothing of the object itself.
    is_const = "const" in re.sub("<.*>", "", " ".join(pointee)).split() and trusts_const
    return Parameter(declared, dtype if is_direct else None, True, is_const)
