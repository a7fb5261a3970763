"""Where addresses come from: which arrays a kernel may read and write, on any path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gpufake.ptx.declarations import Declaration, bits_of
from gpufake.ptx.flow import Flow, set_of
from gpufake.ptx.statements import Instruction, Operand, Register, leaves, registers_in

#: A root is the offset of a parameter's word, as text, or the name of a variable, or one of these.
ANYWHERE, _ON_CHIP = "*", ""
#: The root of a texture's texels: any buffer that no parameter points at.
INDIRECT = "**"
#: The instructions through which a pointer stays a pointer into the same array.
_KEEP_ORIGIN = {"mov", "cvta", "cvt", "add", "sub", "neg", "mad", "selp", "and", "or"}
#: The atomics on integers that give the same total in any order.
COMMUTING = ("add", "and", "or", "xor", "min", "max")
_ACCESSES = ("ld", "ldu", "st", "atom", "red", "cp")


def access_bytes(instruction: Instruction) -> int:
    count = int((instruction.choice("v2", "v4", "v8") or "v1")[1])
    return bits_of(instruction.type) // 8 * count if instruction.types else 4


def with_origin(flow: Flow) -> int:
    """The registers that may become an address, and so must carry the array they came from."""
    wanted = 0
    steps = []
    for each in flow.instructions():
        if each.name in _ACCESSES:
            wanted |= set_of(
                r for o in each.operands if isinstance(o, tuple) for r in registers_in(o)
            )
        if (
            each.name == "st"
            and each.space in ("local", "param", "generic")
            and each.type in ("u64", "b64")
        ):
            wanted |= set_of(each.reads)
        if each.name in _KEEP_ORIGIN:
            sources = registers_in(each.operands[3]) if each.name == "mad" else each.reads
            steps.append((set_of(each.writes), set_of(r for r in sources if r.bits >= 32)))
    before = None
    while wanted != before:
        before = wanted
        for results, sources_set in reversed(steps):
            if wanted & results:
                wanted |= sources_set
    return wanted


class Reach:
    """Follows pointers without regard to order, so it holds for every path."""

    def __init__(self, flows: Sequence[Flow], parameters: Mapping[Declaration, int]) -> None:
        self._parameters = parameters
        self._roots: defaultdict[Register, set[str]] = defaultdict(set)
        #: The pointers that were put into memory or passed to a function.
        self._stored: set[str] = set()
        self._converted: set[Register] = set()
        instructions = [each for flow in flows for each in flow.instructions()]
        self._settle(instructions)
        self.read: set[str] = set()
        #: For each root, the size of the smallest store.
        self.written: dict[str, int] = {}
        #: By "read", or by atomic operation and type: the roots that it is applied to.
        self.uses: defaultdict[str, set[str]] = defaultdict(set)
        self.smallest_shared_store = 16
        for each in instructions:
            if each.name in _ACCESSES:
                self._note(each)
            elif each.name == "tex" and isinstance(source := each.operands[1], list):
                self.read |= {INDIRECT, *(self._of(source[0]) or {ANYWHERE})}

    def _settle(self, instructions: list[Instruction]) -> None:
        # Only a pointer is converted between spaces.
        writers = defaultdict(list)
        for each in instructions:
            for register in each.writes:
                writers[register].append(each.name)
        self._converted = {r for r, names in writers.items() if set(names) == {"cvta"}}
        before = None
        while before != (size := len(self._stored) + sum(map(len, self._roots.values()))):
            before = size
            for each in instructions:
                if each.name in ("st", "atom"):
                    self._stored |= self._of(
                        each.operands[1:] if each.name == "st" else each.operands[2:]
                    )
                if each.writes and (roots := self._produced(each)):
                    for register in each.writes:
                        if register.bits >= 32:
                            self._roots[register] |= roots

    def _of(self, operand: Operand) -> set[str]:
        roots: set[str] = set()
        for leaf in leaves(operand):
            if isinstance(leaf, Register):
                roots |= self._roots.get(leaf, set())
            elif isinstance(leaf, str) and leaf.startswith(("%envreg", "%reserved")):
                roots.add(_ON_CHIP)
            elif isinstance(leaf, Declaration):
                if leaf in self._parameters:
                    roots.add(f"&{leaf.name}")
                else:
                    roots.add(leaf.name if leaf.space in ("global", "const") else _ON_CHIP)
        return roots

    def _produced(self, instruction: Instruction) -> set[str]:
        name, operands = instruction.name, instruction.operands
        if any(each[0] == "f" for each in instruction.types):
            return set()
        if name in ("ld", "ldu", "atom"):
            return self._loaded(instruction)
        if name == "mad":
            return self._of(operands[3])
        if name == "mul":
            return set()
        roots = self._of(operands[1:])
        # A loaded number that is shifted left, or added to a pointer, is an index.
        if name == "add" and (pointers := [r for r in instruction.reads if r in self._converted]):
            return roots - {ANYWHERE} | self._of(list(pointers))
        return roots - {ANYWHERE} if name == "shl" else roots

    def _loaded(self, instruction: Instruction) -> set[str]:
        base, offset = instruction.address
        if isinstance(base, Declaration) and base in self._parameters:
            start = self._parameters[base] + offset
            return {str(each) for each in range(start & ~7, start + access_bytes(instruction), 8)}
        if bits_of(instruction.type) < 64:
            return set()
        sources = self._of(base)
        roots = set(self._stored)
        for parameter, start in self._parameters.items():
            if f"&{parameter.name}" in sources:
                roots |= {str(each) for each in range(start & ~7, start + parameter.size, 8)}
        is_on_chip = instruction.space in ("local", "param", "shared") or (
            sources and all(each == _ON_CHIP or each[0] == "&" for each in sources)
        )
        return roots if is_on_chip else roots | {ANYWHERE}

    def _note(self, instruction: Instruction) -> None:
        if instruction.name == "cp":
            self.smallest_shared_store = min(self.smallest_shared_store, 4)
            self.read |= self._of(instruction.operands[1:2])
            return
        size = access_bytes(instruction)
        writes = instruction.name not in ("ld", "ldu")
        if writes and instruction.space in ("shared", "generic"):
            self.smallest_shared_store = min(self.smallest_shared_store, size)
        if instruction.space in ("global", "generic", "const"):
            roots = self._of(instruction.address) or {ANYWHERE}
            if instruction.name != "st":
                self.read |= roots
                operation = instruction.choice(*COMMUTING) + instruction.type if writes else "read"
                self.uses[operation] |= roots
            for root in roots if writes else ():
                self.written[root] = min(self.written.get(root, 16), size)
