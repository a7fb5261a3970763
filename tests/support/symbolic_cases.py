"""Runs the validator's cases with symbols for sizes, and compares them with concrete runs."""

import random
import re
import warnings
from dataclasses import replace
from typing import NamedTuple

import gpufake
import gpufake.cupy as cp
from gpufake.machine.profiles import load_profile
from gpufake.meta.tensor import FakeTensor
from gpufake.symbolic import AssumptionWarning, GuardError
from gpufake.validate.cases import (
    Array,
    Call,
    children,
    evaluate,
    flatten,
    map_leaves,
    with_children,
    without_values,
)
from gpufake.validate.observing import make_input

BOUNDLESS = replace(load_profile("h100"), memory_bytes=2**62)
OUTSIDE, SHAPES, EVERYTHING = "outside the guards", "shapes", "everything"
# Larger integers are there to overflow a type, and a symbol is not checked for that.
_LARGEST_ARGUMENT = 127
_MAKES_GENERATOR = re.compile(r"\.([A-Z]\w*|default_rng|seed)$")
_NOT_SIZES = {"axis", "axes", "axis1", "axis2", "ndmin"}


class Mode(NamedTuple):
    hinted: bool
    #: Integer arguments that equal a size are that symbol too.
    arguments: bool = False
    #: The least that a symbol may be. Sizes of 0 and 1 take paths of their own.
    least: int = 2


def _map_arguments(node, change):
    """Applies `change` to the integers that could be sizes, which seeds and axes are not."""
    if isinstance(node, Call):
        if node.target.startswith("cupy.random.") and _MAKES_GENERATOR.search(node.target):
            return node
        args = [_map_arguments(arg, change) for arg in node.args]
        kwargs = {
            name: value if name in _NOT_SIZES else _map_arguments(value, change)
            for name, value in node.kwargs
        }
        return Call(node.target, *args, **kwargs)
    if isinstance(node, slice | tuple | list):
        return with_children(node, [_map_arguments(child, change) for child in children(node)])
    return change(node) if type(node) is int and 2 <= node <= _LARGEST_ARGUMENT else node


def sizes_in(case):
    """Those of the input arrays. A call with none, such as `zeros`, has them in its arguments."""
    sizes = {n for array in case.inputs() for n in array.shape} - {0, 1}
    if not case.inputs():
        _map_arguments(case.call, sizes.add)
    return sorted(sizes)


def resized(case, sizes, mode):
    """Equal sizes stay equal."""
    call = without_values(case).call
    if mode.arguments or not case.inputs():
        call = _map_arguments(call, lambda n: sizes.get(n, n))

    def change(leaf):
        if isinstance(leaf, Array):
            return replace(
                leaf, axes=tuple(a._replace(size=sizes.get(a.size, a.size)) for a in leaf.axes)
            )
        return leaf

    return case._replace(call=map_leaves(call, change))


class Run:
    """What a program gives: its exception, or its arrays' layouts and its memory."""

    def __init__(self, program, choose_size=None):
        """`program(machine)` returns its inputs and its results."""
        self.error = None
        with (
            gpufake.Machine(BOUNDLESS, gpus=2, values="symbolic") as machine,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            self.machine = machine
            runtime = machine._runtime
            self.unknown_sizes, self.unknown_names = [], []
            choose = choose_size or runtime.choose_size

            def choose_and_list(size):
                self.unknown_sizes.append(choose(size))
                # Now, since a later equality may replace the symbol.
                self.unknown_names.append(repr(self.unknown_sizes[-1]))
                return self.unknown_sizes[-1]

            runtime.choose_size = choose_and_list
            try:
                inputs, result = program(machine)
            except Exception as error:
                self.error = error
                return
            arrays = [leaf for leaf in flatten(result) if isinstance(leaf, FakeTensor)]
            owners = [array._storage for array in [*inputs, *arrays]]
            self.types = [array.dtype for array in arrays]
            self.shapes = [array.shape for array in arrays]
            self.layouts = [(array.strides, array._offset) for array in arrays]
            self.aliasing = [owners.index(array._storage) for array in arrays]
            self.memory = (machine.live_bytes(), machine.peak_bytes())


def _carry_out(case):
    inputs = {array.number: make_input(array, cp, cp.empty) for array in case.inputs()}
    return list(inputs.values()), evaluate(case.call, cp, inputs)


def symbolic_run(case, mode):
    def program(machine):
        sizes = {
            n: machine.shape_env.dim(f"s{n}", min=mode.least, hint=n if mode.hinted else None)
            for n in sizes_in(case)
        }
        return _carry_out(resized(case, sizes, mode))

    return Run(program)


def trial_sizes(case, mode, count):
    """The case's own sizes, then others."""
    sizes, generator = sizes_in(case), random.Random(repr(case))
    yield {n: n for n in sizes}
    rank = max((array.ndim for array in case.inputs()), default=4)
    large = 600 if rank < 4 and not mode.arguments else 20
    for _ in range(count if sizes else 0):
        yield {
            n: generator.choice([n, n + 1, 3, 8, large, mode.least, max(mode.least, 1)])
            for n in sizes
        }


def concrete_run(program, run, values):
    """Adds to `values` the data-dependent sizes that it took: midway between their bounds."""
    names = run.unknown_names
    answers = {}

    def choose_size(size):
        source = size.source
        key = (size.quantity, source._storage.id, source._storage.version, source._offset)
        middle = (size.low + (size.low + 6 if size.high is None else size.high) + 1) // 2
        return answers.setdefault((*key, source._layout), middle)

    concrete = Run(program, choose_size)
    if len(names) != len(concrete.unknown_sizes):
        return None  # One of the two knew values that the other did not.
    symbols = run.machine.shape_env.symbols
    for name, size in zip(names, concrete.unknown_sizes, strict=True):
        if name in symbols and symbols[name].origin:
            values[name] = size
    return concrete


def compare(case, run, sizes, mode):
    """Asserts that the runs agree. Returns how far they could be compared."""
    values = {f"s{old}": new for old, new in sizes.items()}
    concrete = concrete_run(lambda _: _carry_out(resized(case, sizes, mode)), run, values)
    return OUTSIDE if concrete is None else compare_runs(run, concrete, values)


def compare_runs(run, concrete, values):
    env = run.machine.shape_env
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AssumptionWarning)
        try:
            env.evaluate(0, **values)
            where = f"at {values}, under {[f'{guard.kind} {guard}' for guard in env.guards]}"
            if caught and isinstance(run.error, cp.cuda.compiler.CompileException):
                return OUTSIDE  # An array that was assumed not to be empty needs no kernel.
            if run.error or concrete.error:
                assert type(run.error) is type(concrete.error), (
                    f"{run.error!r}, {concrete.error!r} {where}"
                )
                return EVERYTHING
            shapes = env.evaluate(run.shapes, **values)
        except GuardError:
            return OUTSIDE
    assert (shapes, run.types) == (concrete.shapes, concrete.types), f"{shapes} {where}"
    # cuFFT's work area depends on a length's prime factors, so no formula gives it.
    if caught or any("cuFFT" in finding.message for finding in run.machine.report().findings):
        return SHAPES
    ours = (*env.evaluate((run.layouts, run.memory), **values), run.aliasing)
    theirs = (concrete.layouts, concrete.memory, concrete.aliasing)
    assert ours == theirs, f"{ours} is not {theirs} {where}"
    return EVERYTHING
