"""PTX as a GPU holds it once it is loaded: its kernels, and the memory of its variables."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from gpufake import ptx
from gpufake.machine.gpu import Gpu
from gpufake.machine.kernels.lines import SourceLines
from gpufake.machine.storage_bytes import hold
from gpufake.meta.storage import Storage, storage_ids

MAX_THREADS = 1024


class Usage(NamedTuple):
    registers: int
    local_bytes: int


class Module:
    """Each GPU of each machine needs its own, since variables keep their values."""

    def __init__(
        self, text: str, gpu: Gpu, lines: SourceLines | None = None, log: str = ""
    ) -> None:
        """Without `lines`, the PTX's line information must name the user's files itself."""
        self.code = ptx.load(text)
        self.gpu = gpu
        self.lines = lines or SourceLines("")
        self.log = log
        #: The variables that the machine follows like arrays: those that the program has asked
        #: for, and those that a kernel may have written while its values were unknown.
        self.storages: dict[str, Storage] = {}
        self._functions: dict[str, Function] = {}

    def function(self, symbol: str, name: str | None = None) -> Function:
        """`name` is what the report calls it. Raises KeyError."""
        if symbol not in self._functions:
            self._functions[symbol] = Function(self, self.code.kernels[symbol], name or symbol)
        return self._functions[symbol]

    def variable(self, name: str) -> Storage:
        """Raises KeyError."""
        if name not in self.storages:
            memory, storage = self.code.storage[name], Storage(next(storage_ids))
            storage.device, storage.nbytes = self.gpu, memory.size
            storage.address = storage.segment = self.gpu.next_address(memory.size)
            assert memory.data is not None
            hold(storage, memory.data.copy())
            self.storages[name] = storage
        return self.storages[name]


class Function:
    def __init__(self, module: Module, kernel: ptx.Kernel, name: str) -> None:
        self.module, self.kernel, self.name = module, kernel, name
        #: What `samples.py` remembers of its launches.
        self.samples: dict[Any, Any] = {}
        #: The first message for each fault, so that later ones are counted with it.
        self.messages: dict[Any, str] = {}

    def barriers(self) -> int:
        """From the assembler's log. Zero if it does not say."""
        heading = f"Function properties for {re.escape(self.kernel.name)}\n"
        figures = r".*?Used \d+ registers(?:, used (\d+) barriers)?"
        found = re.search(heading + figures, self.module.log, re.DOTALL)
        return int(found[1] or 0) if found else 0

    def usage(self) -> Usage | None:
        """From the assembler's log, if there is one."""
        heading = f"Function properties for {re.escape(self.kernel.name)}\n"
        figures = r".*?(\d+) bytes stack frame.*?Used (\d+) registers"
        found = re.search(heading + figures, self.module.log, re.DOTALL)
        return found and Usage(int(found[2]), int(found[1]))
