"""Runs the validator's cases with symbols for sizes, and compares them with concrete runs."""

import itertools
import random
import warnings
from dataclasses import replace

import gpufake
import gpufake.cupy as cp
from gpufake.machine.profiles import load_profile
from gpufake.meta.tensor import FakeTensor
from gpufake.symbolic import AssumptionWarning, GuardError
from gpufake.validate.cases import Array, evaluate, flatten, map_leaves, walk, without_values
from gpufake.validate.observing import make_input

BOUNDLESS = replace(load_profile("h100"), memory_bytes=2**62)


def sizes_in(case):
    return sorted(
        {n for node in walk(case.call) if isinstance(node, Array) for n in node.shape} - {0, 1}
    )


def resized(case, sizes, also_arguments):
    """Equal sizes stay equal. With `also_arguments`, so do integer arguments that equal one."""

    def change(leaf):
        if isinstance(leaf, Array):
            return replace(
                leaf, axes=tuple(a._replace(size=sizes.get(a.size, a.size)) for a in leaf.axes)
            )
        return sizes.get(leaf, leaf) if also_arguments and type(leaf) is int else leaf

    return case._replace(call=map_leaves(case.call, change))


class Run:
    """What a case gives: the type of its exception, or its arrays' layouts and its memory."""

    def __init__(self, make_case, choose_size=None):
        self.error = None
        with (
            gpufake.Machine(BOUNDLESS, gpus=2, values="symbolic") as machine,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            self.machine = machine
            machine._runtime.choose_size = choose_size or machine._runtime.choose_size
            case = make_case(machine)
            try:
                inputs = {a.number: make_input(a, cp, cp.empty) for a in case.inputs()}
                result = evaluate(case.call, cp, inputs)
            except Exception as error:
                self.error = error
                return
            arrays = [leaf for leaf in flatten(result) if isinstance(leaf, FakeTensor)]
            owners = [array._storage for array in [*inputs.values(), *arrays]]
            self.types = [array.dtype for array in arrays]
            self.shapes = [array.shape for array in arrays]
            self.layouts = [(array.strides, array._offset) for array in arrays]
            self.aliasing = [owners.index(array._storage) for array in arrays]
            self.memory = (machine.live_bytes(), machine.peak_bytes())


def symbolic_run(case, *, hinted, also_arguments):
    def make_case(machine):
        dim = machine.shape_env.dim
        sizes = {n: dim(f"s{n}", min=2, hint=n if hinted else None) for n in sizes_in(case)}
        return resized(without_values(case), sizes, also_arguments)

    return Run(make_case)


def trial_sizes(case, count):
    """The case's own sizes, then others."""
    sizes, generator = sizes_in(case), random.Random(repr(case))
    yield {n: n for n in sizes}
    rank = max((array.ndim for array in case.inputs()), default=0)
    large = 600 if rank < 4 else 20
    for _ in range(count if sizes else 0):
        yield {n: generator.choice([n, n + 1, 2 * n, max(n - 1, 2), 3, 8, large]) for n in sizes}


def compare(case, run, sizes, also_arguments):
    """Asserts that the runs agree. Returns how far they could be compared."""
    env = run.machine.shape_env
    values = {f"s{old}": new for old, new in sizes.items()}
    unknowns = (name for name, info in env.symbols.items() if info.origin and "size" in info.origin)
    answers = {}

    def choose_size(size):
        """The same data-dependent sizes for both: midway between the bounds."""
        key = (size.quantity, size.source._storage.id, size.source._meta, size.source._offset)
        if key not in answers:
            answers[key] = (size.low + (size.low + 6 if size.high is None else size.high) + 1) // 2
            values[next(unknowns, "spare")] = answers[key]
        return answers[key]

    concrete = Run(lambda _: resized(without_values(case), sizes, also_arguments), choose_size)
    values.pop("spare", None)
    for name in itertools.filterfalse(values.__contains__, list(unknowns)):
        values[name] = env.range_of(env.symbol(name)).low  # The concrete run knew this one.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AssumptionWarning)
        try:
            figures = run.error or (run.shapes, run.layouts, run.memory)
            evaluated = env.evaluate(0 if run.error else figures, **values)
        except GuardError:
            return "outside the guards"
    where = f"at {values}, under {[f'{guard.kind} {guard}' for guard in env.guards]}"
    if run.error or concrete.error:
        if caught or (
            run.error and concrete.error and any(g.kind == "assertion" for g in env.guards)
        ):
            return "shapes"
        assert type(run.error) is type(concrete.error), f"{run.error!r}, {concrete.error!r} {where}"
        return "everything"
    assert (evaluated[0], run.types) == (concrete.shapes, concrete.types), where
    if caught:
        return "shapes"
    assert (*evaluated[1:], run.aliasing) == (
        concrete.layouts,
        concrete.memory,
        concrete.aliasing,
    ), where
    return "everything"
