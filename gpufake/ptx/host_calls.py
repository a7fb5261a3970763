"""`printf` and `assert`, which a thread leaves to Python."""

from __future__ import annotations

import ctypes
import math
import re
import struct
from collections.abc import Sequence

from gpufake.ptx.declarations import aligned
from gpufake.ptx.runtime.records import LOCAL_WINDOW, SHARED, SHARED_WINDOW, Block, Region, Thread

HOST_FUNCTIONS = ("vprintf", "__assertfail")
_CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|L)?([diouxXcspeEfFgGaA%])"
)
#: The longest string, width or precision.
_LONGEST = 1 << 16
#: Each argument of a call has so much room.
_SLOT = 16


class Caller:
    """A waiting thread's view of memory. What is not there reads as nothing."""

    def __init__(self, thread: Thread, block: Block, regions: Sequence[Region]) -> None:
        self._thread, self._block, self._regions = thread, block, regions

    def read(self, address: int, size: int) -> bytes:
        thread = self._thread
        if 0 <= (offset := address - LOCAL_WINDOW) < thread.local_top:
            return ctypes.string_at(thread.local + offset, min(size, thread.local_top - offset))
        for region in self._regions:
            if 0 <= (offset := address - region.address) < region.size:
                host = (
                    self._block.shared + region.address - SHARED_WINDOW
                    if region.space == SHARED
                    else region.host
                )
                if host:
                    return ctypes.string_at(host + offset, min(size, region.size - offset))
        return b""

    def number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def argument(self, slot: int, size: int = 8) -> int:
        return self.number(LOCAL_WINDOW + self._thread.value + _SLOT * slot, size)

    def string(self, address: int) -> str:
        return self.read(address, _LONGEST).partition(b"\0")[0].decode(errors="replace")

    def failed_assertion(self, block: Sequence[int], thread: Sequence[int]) -> str:
        condition, file, function = (self.string(self.argument(slot)) for slot in (0, 1, 3))
        where = f"block: [{','.join(map(str, block))}], thread: [{','.join(map(str, thread))}]"
        return f"{file}:{self.argument(2, 4)}: {function}: {where} Assertion `{condition}` failed."

    def printed(self) -> str:
        start, offset, count = self.argument(2), 0, 0

        def take(size: int, is_signed: bool = False) -> int:
            nonlocal offset, count
            offset, count = aligned(offset, size) + size, count + 1
            return int.from_bytes(
                self.read(start + offset - size, size), "little", signed=is_signed
            )

        def convert(match: re.Match[str]) -> str:
            flags, width_text, precision_text, length, kind = match.groups()
            if kind == "%":
                return "%"
            width = take(4, True) if width_text == "*" else int(width_text or 0)
            precision = (
                -1
                if precision_text is None
                else take(4, True)
                if precision_text == "*"
                else int(precision_text or 0)
            )
            form = f"%{flags}{'-' * (width < 0)}{min(abs(width), _LONGEST) or ''}"
            form += f".{min(precision, _LONGEST)}" * (precision >= 0)
            value: object
            if kind == "s":
                address = take(8)
                value = self.string(address).encode() if address else b"(null)"
            elif kind in "eEfFgGaA":
                (number,) = struct.unpack("<d", take(8).to_bytes(8, "little"))
                # A GPU's NaNs are positive.
                value = ctypes.c_double(math.nan if math.isnan(number) else number)
            elif kind == "p" or length in ("l", "ll", "z", "j", "t"):
                value, form = ctypes.c_uint64(take(8)), form + "ll" * (kind not in "pc")
            else:
                value, form = (
                    ctypes.c_uint32(take(4)),
                    form + (length if length in ("h", "hh") and kind != "c" else ""),
                )
            return _formatted(form + kind, value)

        text = _CONVERSION.sub(convert, self.string(self.argument(1)))
        # CUDA's printf returns the number of its arguments.
        ctypes.c_int32.from_address(self._thread.local + self._thread.value).value = count
        return text


def _formatted(form: str, value: object) -> str:
    """By the host's C library, as CUDA does it."""
    snprintf = ctypes.pythonapi.PyOS_snprintf
    snprintf.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]
    text = ctypes.create_string_buffer(3 * _LONGEST)
    snprintf(text, len(text), form.encode(), value)
    return text.value.decode(errors="replace")
