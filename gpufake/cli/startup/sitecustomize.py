"""Loaded by every Python that a program under `gpufake run` starts.

Most never import a GPU library, and some are other installations, so this imports nothing
until then.
"""

import os
import sys

_LIBRARIES = ("cupy", "cupyx", "cupy_backends", "torch", "numba.cuda", "cuda.bindings")


class _FirstImport:
    def __init__(self) -> None:
        self._has_fired = False

    def find_spec(
        self, name: str, path: "list[str] | None" = None, target: object = None
    ) -> object:
        if self._has_fired or name not in _LIBRARIES:
            return None
        self._has_fired = True
        from importlib.util import find_spec

        if find_spec("gpufake") is None:
            return None
        from gpufake.cli.child import inherit

        inherit()
        specs = (finder.find_spec(name, path) for finder in sys.meta_path)
        return next(filter(None, specs), None)


def _load_hidden_sitecustomize() -> None:
    """Run the module of this name that Python would have found without this one."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _join_trial() -> None:
    """Under `gpufake advise`, the edits must be in place before any of the program is read."""
    from importlib.util import find_spec

    if find_spec("gpufake") is not None:
        from gpufake.advise.trial import join

        join()


if "GPUFAKE_TRIAL" in os.environ:
    _join_trial()
sys.meta_path.insert(0, _FirstImport())  # type: ignore[arg-type]
_load_hidden_sitecustomize()
