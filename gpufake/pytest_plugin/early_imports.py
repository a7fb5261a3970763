"""Other plugins and warning filters can import CuPy before pytest has read `--gpufake`."""

from __future__ import annotations

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from gpufake.cli import children
from gpufake.machine.settings import Settings

_PACKAGES = ("cupy", "cupyx", "cupy_backends")
_IMPORT = re.compile(rb"^[ \t]*(?:import|from) cupyx?\b", re.MULTILINE)
_ADVICE = (
    "the real CuPy was imported before gpufake started, perhaps by a plugin. Run pytest as a "
    "command, with gpufake's plugin installed or given by -p; or call gpufake.install() before "
    "pytest.main(); or leave that plugin out with -p no:NAME"
)


def restart_if_too_late(config: pytest.Config, settings: Settings) -> None:
    """Become a new pytest, whose first `import cupy` gives gpufake's, as in xdist's workers.

    A plugin keeps what it imported, or that the import failed, so `sys.modules` cannot be mended.
    """
    if children.inheritance()[0] is not None or not _is_the_command(config):
        return
    if _has_real_cupy() or (find_spec("cupy") is None and _may_have_looked_for_cupy()):
        children.bequeath(settings)
        sys.stdout.flush()
        sys.stderr.flush()
        os.chdir(config.invocation_params.dir)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def forget_real_cupy(config: pytest.Config) -> None:
    """Only a filter's import can be undone: pytest looks each category up again for every test."""
    if not _has_real_cupy():
        return
    filters = [
        *config.getini("filterwarnings"),
        *(config.known_args_namespace.pythonwarnings or ()),
    ]
    categories = [each.split(":")[2].strip() for each in filters if each.count(":") >= 2]
    if not any(each.partition(".")[0] in _PACKAGES for each in categories):
        raise RuntimeError(_ADVICE)
    for name in [name for name in sys.modules if name.partition(".")[0] in _PACKAGES]:
        del sys.modules[name]


def _has_real_cupy() -> bool:
    return sys.modules.get("cupy") not in (None, sys.modules.get("gpufake.cupy"))


def _is_the_command(config: pytest.Config) -> bool:
    """A program that calls `pytest.main` must not be run twice."""
    script = Path(sys.argv[0])
    is_pytest = script.name in ("pytest", "py.test") or script.match("pytest/__main__.py")
    return is_pytest and list(config.invocation_params.args) == sys.argv[1:]


def _may_have_looked_for_cupy() -> bool:
    """A failed import leaves no trace, so this reads the sources. A false alarm costs a restart."""
    known = {*sys.stdlib_module_names, "_pytest", "gpufake", "gpufake_kernels"}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in known:
            continue
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if file.endswith(".py") and os.path.isfile(file):
            source = Path(file).read_bytes()
            if b"cupy" in source and _IMPORT.search(source):
                return True
    return False
