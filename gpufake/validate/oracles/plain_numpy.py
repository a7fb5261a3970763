"""NumPy as an oracle, for what it shares with CuPy: the shapes and values of valid calls."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from gpufake.validate.cases import Case, evaluate, flatten
from gpufake.validate.observing import Observation
from gpufake.validate.operations import all_operations
from gpufake.validate.oracles.base import Provenance

NOT_SHARED = "NumPy does not share this operation"
REFUSED = "one library refuses a call, and the two do not share their errors"
_VALUE_TYPES = (np.ndarray, np.generic, int, float, complex, bytes)


class NumpyBackend:
    provenance = Provenance("numpy", f"NumPy {np.__version__}")

    def observe(self, case: Case) -> Observation:
        if not all_operations()[case.operation].in_numpy:
            return {"skipped": NOT_SHARED}
        inputs = {array.number: array.on_host() for array in case.inputs()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                result = evaluate(case.call, np, inputs)
            except Exception:
                return {"skipped": REFUSED}
        leaves = flatten([result, *inputs.values()])
        # Other objects, such as a `broadcast`, have no values to compare and may not pickle.
        values = [leaf if isinstance(leaf, _VALUE_TYPES) else None for leaf in leaves]
        return {"result": _describe(result), "values": values}


def _describe(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_describe, value))
    if isinstance(
        value, np.ndarray | np.generic
    ):  # Where NumPy has a scalar, CuPy has a 0-d array.
        return {"shape": list(value.shape), "dtype": value.dtype.name}
    return {"type": type(value).__name__}
