"""CuPy's warning about its experimental features."""

from __future__ import annotations

import sys
import warnings

from gpufake.sites import program_stack_level


def warn_experimental(name: str) -> None:
    if not vars(sys.modules["gpufake.cupy"]).get("disable_experimental_feature_warning"):
        message = f"{name} is experimental. The interface can change in the future."
        warnings.warn(message, FutureWarning, stacklevel=program_stack_level())
