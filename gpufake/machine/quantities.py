"""Sizes and rates as people write them."""

from __future__ import annotations

import re
from fractions import Fraction

_NUMBER = r"\+?((?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:e[-+]?[0-9]{1,2})?)"


def parse_quantity(text: str, unit: str) -> Fraction | None:
    """`unit` is a pattern. A prefix is binary if an i follows it, or if no unit does."""
    pattern = rf"{_NUMBER} ?(?:([KMGTP])(i)?)?({unit})"
    if (match := re.fullmatch(pattern, " ".join(text.split()), re.IGNORECASE | re.ASCII)) is None:
        return None
    digits, prefix, binary, written_unit = match.groups()
    base: int = 1000 if written_unit and not binary else 1024
    return Fraction(digits) * Fraction(base) ** " KMGTP".index((prefix or " ").upper())


def parse_size(text: str) -> int | None:
    """GB is decimal and GiB binary. A lone G is binary too, as it is for Docker and Slurm."""
    size = parse_quantity(text, "B?")
    is_part_of_a_byte = size and size.denominator > 1 and not re.search("[KMGTP]", text.upper())
    return None if size is None or is_part_of_a_byte else round(size)
