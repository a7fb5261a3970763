"""Tracing a function with indexing or several reductions, which becomes several loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gpufake.cupy._core import copies
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.fusing import tracing
from gpufake.cupy._core.operands import describe
from gpufake.cupy._core.reduction import SimpleReductionKernel, as_axis
from gpufake.cupy._core.ufunc import ufunc
from gpufake.cupy._fusion.kernel import FusedKernel, ReductionStep
from gpufake.cupy._fusion.schedule import Extent, Pass, Variable, schedule
from gpufake.cupy._fusion.values import Traced, UfuncStep, scalar_dtype, scalar_type, split_operands
from gpufake.cupy._routines import reductions
from gpufake.cupy.cuda.compiler import CompileException
from gpufake.errors import UnsupportedError
from gpufake.machine.dispatcher import infer
from gpufake.meta.dtypes import DType
from gpufake.rules.cupy.layout import new_meta
from gpufake.rules.cupy.loops import Scalar, check_cast, pick_loop
from gpufake.rules.cupy.pointwise import check_out_shape, common_shape
from gpufake.rules.cupy.reduction import reduced_axes
from gpufake.symbolic.sizes import Shape, guard_or_false, guard_same


class _Proxy(Traced):
    def __init__(self, tracer: _Tracer, variable: Variable) -> None:
        super().__init__(variable.dtype, len(variable.shape), is_array=variable.scalar is None)
        self._tracer, self._variable = tracer, variable

    @property
    def shape(self) -> Shape:
        raise NotImplementedError("`shape` is not supported in cupy.fuse")

    def __getitem__(self, key: Any) -> _Proxy:
        if not self.is_array:
            raise TypeError("a scalar in cupy.fuse is not subscriptable")
        return self._tracer.index(self._variable, key if isinstance(key, tuple) else (key,))

    sum, prod = reductions.sum, reductions.prod
    max, min = reductions.amax, reductions.amin
    all, any = reductions.all, reductions.any


class _Tracer:
    def __init__(self) -> None:
        self.variables: list[Variable] = []
        self.passes: list[Pass] = []
        self._views: dict[Any, Variable] = {}
        self._one = Extent()

    def _add(self, variable: Variable) -> Variable:
        self.variables.append(variable)
        return variable

    def _scalar(self, value: Any, **origin: Any) -> Variable:
        dtype, scalar = scalar_dtype(value), describe(scalar_type(value)(0))
        assert isinstance(scalar, Scalar)
        return self._add(Variable(dtype, scalar=scalar, **origin))

    def parameters(self, args: Sequence[Any]) -> list[_Proxy | None]:
        made: list[Variable | None] = []
        for position, (arg, alias) in enumerate(zip(args, _aliases(args), strict=True)):
            first = None if alias is None else made[alias]
            if not isinstance(arg, ndarray):
                made.append(None if arg is None else self._scalar(arg, position=position))
            elif first is None:
                extents = tuple(Extent() for _ in arg.shape)
                made.append(self._add(Variable(arg._layout.dtype, arg.shape, extents, position)))
            elif (same := next(i for i, each in enumerate(args) if each is arg)) < position:
                made.append(made[same])
            elif (arg.shape, arg._layout.dtype) == (first.shape, first.dtype):
                view = Variable(first.dtype, first.shape, first.extents, position, owner=first)
                made.append(self._add(view))
            else:
                raise UnsupportedError(
                    "cupy.fuse of several loops over unlike views of one array",
                    "CuPy takes them to have the same shape and type",
                )
        return [None if each is None else _Proxy(self, each) for each in made]

    def _variable(self, value: Any) -> Variable:
        return value._variable if isinstance(value, _Proxy) else self._scalar(value, constant=value)

    def _view(
        self, parent: Variable, key: Any, shape: Shape, extents: Sequence[Extent], make: Any
    ) -> Variable:
        if (parent, key) not in self._views:
            view = Variable(parent.dtype, shape, tuple(extents), parent=parent, make_view=make)
            view.owner = parent.memory
            self._views[parent, key] = self._add(view)
        return self._views[parent, key]

    def index(self, array: Variable, key: tuple[Any, ...]) -> _Proxy:
        if not all(isinstance(item, int | slice | None) or item is Ellipsis for item in key):
            raise IndexError("cupy.fuse takes only integers, slices, `...` and None as indices")
        items = [(i.start, i.stop, i.step) if isinstance(i, slice) else i for i in key]
        skipped = len(array.shape) - sum(isinstance(item, int | tuple) for item in items)
        if skipped < 0:
            raise IndexError("Too many indices for array.")
        remaining, extents = list(array.extents), []
        for item in items:
            if isinstance(item, tuple) and item not in [(None, None, s) for s in (None, 1, -1)]:
                raise NotImplementedError("cupy.fuse takes only the slices `[::]` and `[::-1]`")
            count = skipped if item is Ellipsis else item is not None
            taken, remaining = remaining[:count], remaining[count:]
            extents += [self._one] if item is None else [] if isinstance(item, int) else taken
        shape = infer("cupy.index", new_meta(array.shape, array.dtype), *items)[0].shape
        # The ellipsis makes NumPy return a view of one element, and not a copy.
        whole_key = key if Ellipsis in key else (*key, ...)
        view = self._view(
            array, tuple(items), shape, extents + remaining, lambda _, a: a[whole_key]
        )
        return _Proxy(self, view)

    def call_ufunc(self, function: ufunc, /, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        inputs, outs = (
            list(map(self._variable, side)) for side in split_operands(function, args, kwargs)
        )
        if any(out.scalar for out in outs):
            raise TypeError("Return arrays must be of ArrayType")
        if len({out.memory for out in outs}) < len(outs):
            raise ValueError("Outputs of ufunc must not share memory")
        shape = common_shape(new_meta(each.shape, each.dtype) for each in (*inputs, *outs))
        for position, each in enumerate(inputs):
            if any(each.memory is out.memory and each is not out for out in outs):
                inputs[position] = copies.elementwise_copy(_Proxy(self, each))._variable
        extents = self._tie_extents([*inputs, *outs], shape)
        inputs = [self._broadcast(each, shape, extents) for each in inputs]

        types = [each.scalar or each.dtype for each in inputs]
        loop = pick_loop(function._table, _optional_dtype(dtype), *types)
        for result_type, out in zip(loop.outputs, outs, strict=False):
            check_out_shape(new_meta(out.shape, out.dtype), shape)
            check_cast(result_type, out.dtype, "same_kind", "output operand")
        outs += [self._add(Variable(each, shape, extents)) for each in loop.outputs[len(outs) :]]
        self.passes.append(Pass([UfuncStep(function, loop, inputs, outs)], inputs, outs, extents))
        results = tuple(_Proxy(self, out) for out in outs)
        return results[0] if len(results) == 1 else results

    def _tie_extents(self, operands: Sequence[Variable], shape: Shape) -> tuple[Extent, ...]:
        extents = tuple(Extent() for _ in shape)
        for operand in operands:
            for axis in range(-len(operand.shape), 0):
                is_whole = guard_or_false(operand.shape[axis] == shape[axis])
                (extents[axis] if is_whole else self._one).tie(operand.extents[axis])
        return extents

    def _broadcast(self, operand: Variable, shape: Shape, extents: Sequence[Extent]) -> Variable:
        if operand.scalar or guard_same(operand.shape, shape):
            return operand
        key = "broadcast", *(each.root() for each in extents)
        return self._view(operand, key, shape, extents, lambda xp, a: xp.broadcast_to(a, shape))

    def call_reduction(
        self, kernel: SimpleReductionKernel, a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any
    ) -> _Proxy:
        source = self._variable(a)
        if keepdims or source.scalar:
            raise NotImplementedError("cupy.fuse supports neither `keepdims` nor reducing a scalar")
        axes = reduced_axes(as_axis(axis), len(source.shape))
        kept = [each for each in range(len(source.shape)) if each not in axes]
        shape = tuple(source.shape[each] for each in kept)
        result_type = pick_loop(kernel._table, _optional_dtype(dtype), source.dtype).outputs[0]
        if out is None:
            extents = tuple(source.extents[each] for each in kept)
            result = self._add(Variable(result_type, shape, extents))
        else:
            result = self._variable(out)
            check_out_shape(new_meta(result.shape, result.dtype), shape)
        step = ReductionStep(kernel, axes, result_type, source, result)
        self.passes.append(Pass([step], [source], [result]))
        return _Proxy(self, result)


def _aliases(args: Sequence[Any]) -> list[int | None]:
    """For each array, the place of the first earlier argument that shares its base."""
    firsts: dict[int, int] = {}
    aliases: list[int | None] = []
    for position, arg in enumerate(args):
        first = position
        if isinstance(arg, ndarray):
            first = firsts.setdefault(id(arg if arg.base is None else arg.base), position)
        aliases.append(None if first == position else first)
    return aliases


def signature(args: Sequence[Any]) -> Any:
    """What a trace depends on, besides the arguments' types."""
    identities = list(map(id, args))
    arrays = [
        (new_meta(arg.shape, arg._layout.dtype), identities.index(id(arg)))
        for arg in args
        if isinstance(arg, ndarray)
    ]
    return *arrays, *_aliases(args)


def trace(func: Callable[..., Any], name: str, args: Sequence[Any]) -> FusedKernel:
    tracer = _Tracer()
    with tracing(tracer):
        returned = func(*tracer.parameters(args))
    items = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    if not all(isinstance(item, _Proxy) and item.is_array for item in items):
        raise ValueError("A fused function must return None, an array or a tuple of arrays.")
    if not name.isidentifier():
        message = f"{name!r} cannot name a CUDA kernel; give cupy.fuse a kernel_name"
        raise CompileException(message, "", name, ())
    results = [item._variable for item in items]
    passes = schedule(tracer.passes, results)
    return FusedKernel(name, tracer.variables, passes, results, isinstance(returned, tuple))


def _optional_dtype(spec: Any) -> DType | None:
    return None if spec is None else as_dtype(spec)
