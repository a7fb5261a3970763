"""Whatever a call gives with no finding must not depend on the inputs whose values are unknown.

Each call runs on known inputs, and again with each of them made unknown in turn.
"""

import importlib
import math
import re
import warnings

import numpy as np
import pytest
from support.scipy_calls import CALLS, INPUTS
from support.scipy_oracle import OURS

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._core.elementwise import UncompiledKernel
from gpufake.cupy._wheel import loader
from gpufake.machine.storage_bytes import forget_storage
from gpufake.machine.values import known_values
from gpufake.meta.storage import Cause
from gpufake.validate.cases import evaluate, flatten, with_values
from gpufake.validate.observing import make_input
from gpufake.validate.operations import all_operations

needs_wheel = pytest.mark.skipif(loader.obstacle() is not None, reason="needs the CuPy wheel")
in_both_modes = pytest.mark.parametrize("mode", ["real", "placeholder"])
MASK = np.array([[1, 0, 1], [1, 0, 0], [0, 0, 1]], "f")


def through_a_kernel(values):
    return UncompiledKernel("T a", "T b", "b = a", "copy_it")(cp.asarray(values))


def kinds(machine):
    return {finding.kind for finding in machine.report().findings}


def outcome(call, inputs):
    """The shape of each result and input, and its values if they are known."""
    cp.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        leaves = flatten([call(inputs), *inputs.values()])
    return [
        (leaf.shape, known_values(leaf)) if isinstance(leaf, cp.ndarray) else ((), leaf)
        for leaf in leaves
        if isinstance(leaf, cp.ndarray | np.ndarray | np.number | int | float)
    ]


def count_comparisons(name, mode, make_inputs, call):
    with gpufake.Machine(values=mode, gpus=2) as machine:
        runtime, count = machine._runtime, 0
        try:
            truth = outcome(call, make_inputs())
        except Exception:  # Some of the generated calls are invalid on purpose.
            return 0
        for key in () if runtime.placeholder_read else make_inputs():
            inputs, runtime.placeholder_read = make_inputs(), None
            forget_storage(inputs[key]._storage, Cause("a test", ""))
            try:
                results = outcome(call, inputs)
            except Exception as error:
                assert isinstance(error, gpufake.UnsupportedError) or runtime.placeholder_read, name
                continue
            if runtime.placeholder_read is None:
                count += 1
                for (shape, values), (true_shape, true) in zip(results, truth, strict=True):
                    assert shape == true_shape, name
                    if values is not None and true is not None:
                        assert np.allclose(values, true, 1e-3, 1e-5, equal_nan=True), name
    return count


@needs_wheel
@in_both_modes
@pytest.mark.parametrize("module", CALLS)
def test_the_wheels_functions(module, mode):
    pytest.importorskip("scipy")
    functions = importlib.import_module(f"{OURS}.{module}")
    count = 0
    for call in CALLS[module]:
        words = set(re.findall(r"(?<![\w.'])[A-Za-z]\w*\b(?!=)", call))
        names = {w: getattr(functions, w) for w in words - INPUTS.keys() if hasattr(functions, w)}
        count += count_comparisons(
            call,
            mode,
            lambda words=words: {w: cp.array(INPUTS[w]) for w in sorted(words & INPUTS.keys())},
            lambda inputs, call=call, names=names: eval(call, {"xp": cp, **names, **inputs}),
        )
    assert count or not any(INPUTS.keys() & set(re.findall(r"\w+", c)) for c in CALLS[module])


@in_both_modes
def test_cupys_own_functions(mode):
    count = 0
    # The results of these are not repeatable.
    steady = [op for name, op in all_operations().items() if not re.search("empty|Generator", name)]
    for case in (with_values(op.case(1, number)) for op in steady for number in range(3)):
        arrays = case.inputs()
        if all(math.prod(array.stored_shape) <= 3000 for array in arrays):
            count += count_comparisons(
                case,
                mode,
                lambda arrays=arrays: {a.number: make_input(a, cp, cp.empty) for a in arrays},
                lambda inputs, case=case: evaluate(case.call, cp, inputs),
            )
    assert count > len(steady)


@needs_wheel
def test_the_count_of_labels():
    expected = pytest.importorskip("scipy.ndimage").label(MASK)[1]
    label = importlib.import_module(f"{OURS}.ndimage").label
    with gpufake.Machine(values="real"):
        assert label(cp.asarray(MASK) > 0)[1] == expected
        with pytest.raises(gpufake.UnsupportedError, match="the kernel copy_it"):
            label(through_a_kernel(MASK) > 0)
    with gpufake.Machine() as machine:
        label(through_a_kernel(MASK) > 0)
    assert "placeholder" in kinds(machine)


def test_the_count_of_entries_under_an_unknown_indptr():
    sparse = importlib.import_module(f"{OURS}.sparse")

    def build():
        indptr = through_a_kernel(np.array([0, 2], "i"))
        return sparse.csr_matrix((cp.ones(3), cp.arange(3, dtype="i"), indptr), shape=(1, 3))

    with gpufake.Machine(values="real"), pytest.raises(gpufake.UnsupportedError, match="copy_it"):
        build()
    with gpufake.Machine() as machine:
        build()
    assert "taken to span all of its data" in str(machine.report())


def test_what_a_kernel_leaves_unknown_is_not_taken_for_new_memory():
    with gpufake.Machine():
        unknown = through_a_kernel(MASK)
        total = cp.empty(MASK.shape, "f") + unknown
        assert total._storage.cause == unknown._storage.cause
