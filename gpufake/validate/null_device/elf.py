"""Shared libraries with no code, which give the loader symbols to link against."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import tempfile


def load_library(soname: str, symbols: dict[str, int]) -> None:
    """Load an ELF library that holds nothing but a name and absolute symbols."""
    strings = b"\0" + soname.encode() + b"\0"
    table = bytes(24)
    for name, address in symbols.items():  # A global function in section SHN_ABS.
        table += struct.pack("<IBBHQQ", len(strings), 0x12, 0, 0xFFF1, address, 0)
        strings += name.encode() + b"\0"
    count = len(symbols)  # One hash bucket, chained from the last symbol to the first.
    hashes = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))
    dynamic_at = 64 + 3 * 56
    table_at = dynamic_at + 7 * 16
    hashes_at = table_at + len(table)
    strings_at = hashes_at + len(hashes)
    size = strings_at + len(strings)
    with open(sys.executable, "rb") as interpreter:
        machine = interpreter.read(20)[18:]
    image = struct.pack(
        "<16sH2sIQQQIHHHHHH", b"\x7fELF\2\1\1", 3, machine, 1, 0, 64, 0, 0, 64, 56, 3, 0, 0, 0
    )
    for kind, at, length in [(1, 0, size), (2, dynamic_at, 7 * 16), (0x6474E551, 0, 0)]:
        # PT_LOAD, PT_DYNAMIC and PT_GNU_STACK, none of them executable.
        image += struct.pack(
            "<II6Q", kind, 6, at, at, at, length, length, 65536 if kind == 1 else 8
        )
    # DT_SONAME, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_NULL.
    image += struct.pack(
        "<14Q", 14, 1, 4, hashes_at, 5, strings_at, 6, table_at, 10, len(strings), 11, 24, 0, 0
    )
    with tempfile.NamedTemporaryFile(suffix=soname) as file:
        file.write(image + table + hashes + strings)
        file.flush()
        ctypes.CDLL(file.name, mode=os.RTLD_GLOBAL)
