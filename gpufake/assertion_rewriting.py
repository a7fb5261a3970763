"""Importing this keeps pytest from rewriting gpufake's modules. PYTEST_DONT_REWRITE

pytest rewrites every module of a distribution that has a plugin. That is slow, and it leaves names
such as `@pytest_ar` in `dir(cupy)`. Another plugin may import us before ours is loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_PACKAGES = ("gpufake", "gpufake_kernels")


class _PlainFinder:
    @staticmethod
    def find_spec(
        fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_ours = fullname.partition(".")[0] in _PACKAGES
        return PathFinder.find_spec(fullname, path, target) if is_ours else None


def prevent() -> None:
    """Go just ahead of pytest's finder, if there is one."""
    for index, finder in enumerate(sys.meta_path):
        if finder is _PlainFinder:
            return
        if hasattr(finder, "mark_rewrite"):
            sys.meta_path.insert(index, _PlainFinder)
            return


prevent()
