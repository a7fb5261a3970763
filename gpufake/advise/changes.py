"""The changes that are tried. Each gives the edit for a program, or says why there is none."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Final

from gpufake.advise import regions
from gpufake.advise.program import Program
from gpufake.advise.source import LAST_LINES, LINES, NotApplicableError
from gpufake.advise.trial import Splice
from gpufake.torch._survey.notes import Forward, Habit, Model, Optimizer

_AMPERE, _VOLTA = (8, 0), (7, 0)
_CHECKPOINT = "torch.utils.checkpoint"
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


class Numerics(IntEnum):
    SAME = 0
    #: The same precision, with sums in another order.
    ROUNDING = 1
    PRECISION = 2


@dataclass(frozen=True)
class Edit:
    """All that the user would do."""

    splices: tuple[Splice, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    #: To add to the program's command line.
    arguments: tuple[str, ...] = ()
    #: As `--gpu` takes it.
    gpu: str | None = None
    remarks: tuple[str, ...] = ()
    numerics: Numerics = Numerics.SAME

    def __add__(self, other: Edit) -> Edit:
        return Edit(
            self.splices + other.splices,
            {**self.environment, **other.environment},
            self.arguments + other.arguments,
            other.gpu or self.gpu,
            tuple(dict.fromkeys(self.remarks + other.remarks)),
            max(self.numerics, other.numerics),
        )


@dataclass(frozen=True)
class Change:
    name: str
    edit_for: Callable[[Program], Edit]
    numerics: Numerics
    remark: str
    saves_memory: bool = False
    #: Changes of one group exclude each other.
    group: str | None = None
    is_for_cupy: bool = False

    def plan(self, program: Program) -> Edit:
        if not (self.is_for_cupy or program.has(Habit.PYTORCH)):
            raise NotApplicableError("the program does not use PyTorch")
        return Edit(remarks=(self.remark,), numerics=self.numerics) + self.edit_for(program)


def _refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise NotApplicableError(reason)


def _spliced(splices: Iterable[Splice]) -> Edit:
    return Edit(tuple(splices))


def _trainer_flag(program: Program, library: str, name: str, value: str | bool) -> Edit | None:
    """None if that library's trainer is not in use."""
    if not (trainers := program.trainers(library)):
        return None
    edit = Edit()
    for trainer in trainers:
        if trainer.place is not None:
            source = program.source(trainer.place.file)
            text = f'"{value}"' if isinstance(value, str) else str(value)
            edit += _spliced(source.with_keywords(source.call_at(trainer.place), {name: text}))
        elif trainer.is_from_command_line:
            edit = replace(edit, arguments=(f"--{name}", str(value).lower()))
        else:
            raise NotApplicableError(
                f"the trainer's settings come from a file or a library; try {name}={value} there"
            )
    return edit


def _to_each_model(
    program: Program,
    models: Iterable[Model],
    lines_for: Callable[[Model, str, str], list[str]],
    imports: Iterable[str] = (),
    *,
    unwrapped: bool = False,
    is_last: bool = False,
) -> Edit:
    """`lines_for` gets the model, its name, and a name that is free for a loop's variable.

    With `is_last`, the lines follow those that other changes put at the same place.
    """
    splices: list[Splice] = []
    done: set[tuple[str, str, tuple[str, ...]]] = set()
    for model in models:
        source, statement, name = program.set_up_of(model, unwrapped=unwrapped)
        lines = lines_for(model, name, source.unused_name("block"))
        # Parts that are first called at different lines must not get the same edit twice.
        if (key := (source.file, name, tuple(lines))) not in done:
            done.add(key)
            unit = source.indent_unit(statement)
            lines = [line.replace("\t", unit) for line in lines]
            splices += source.before(statement, lines, LAST_LINES if is_last else LINES)
            splices += (each for module in imports for each in source.importing(module, statement))
    return _spliced(splices)


def _tf32(program: Program) -> Edit:
    _refuse_if(program.gpu.compute_capability < _AMPERE, f"{program.gpu.key} has no TF32")
    if not program.has(Habit.FLOAT32_PRODUCT):
        _refuse_if(program.has(Habit.TF32_PRODUCT), "the program already uses it")
        raise NotApplicableError("the program multiplies no float32 matrices")
    edit = Edit(environment={"CUPY_TF32": "1"} if program.has(Habit.CUPY) else {})
    if flag := _trainer_flag(program, "transformers", "tf32", True):
        return edit + flag
    if stack := next((each.stack for each in program.all(Forward) if each.stack), None):
        source, statement = program.locate(stack[0])
        line = 'torch.set_float32_matmul_precision("high")'
        top = statement.lineage()[0]
        return edit + _spliced(source.importing("torch", top) + source.before(top, [line]))
    _refuse_if(not edit.environment, "no file of yours leads to the products")
    return edit


def _uses_autocast(program: Program) -> bool:
    return program.has(Habit.AUTOCAST_IN_TRAINING) or (
        program.has(Habit.AUTOCAST_IN_INFERENCE) and not program.trains
    )


def _autocast(program: Program) -> Edit:
    _refuse_if(_uses_autocast(program), "the program already uses it")
    models = program.all(Model)
    _refuse_if(models and not any(e.is_float32 for e in models), "the weights are not float32")
    has_products = program.has(Habit.FLOAT32_PRODUCT) or program.has(Habit.TF32_PRODUCT)
    _refuse_if(not has_products, "the program multiplies no float32 matrices")
    _refuse_if(program.gpu.compute_capability < _VOLTA, f"{program.gpu.key} has no tensor cores")
    is_bfloat = program.gpu.compute_capability >= _AMPERE
    context = f'torch.autocast("cuda", dtype=torch.{"bfloat16" if is_bfloat else "float16"})'
    return (
        _trainer_flag(program, "transformers", "bf16" if is_bfloat else "fp16", True)
        or _trainer_flag(
            program, "lightning", "precision", "bf16-mixed" if is_bfloat else "16-mixed"
        )
        or _spliced(regions.within(program, context, scales_loss=program.trains and not is_bfloat))
    )


def _no_grad(program: Program) -> Edit:
    _refuse_if(program.trains, "the program needs its gradients")
    records = any(each.records_gradients for each in program.all(Forward))
    _refuse_if(
        not records or not any(each.is_trained for each in program.all(Model)),
        "the program already records no gradients",
    )
    # Unlike a `with` block, this cannot be in the way of the one that autocast adds.
    return _to_each_model(
        program, program.models(), lambda _, name, __: [f"{name}.requires_grad_(False)"]
    )


def _compile(program: Program) -> Edit:
    is_done = program.has(Habit.COMPILING) and not program.has(Habit.EAGER_PRODUCT)
    _refuse_if(is_done, "the program already uses it")
    _refuse_if(program.gpu.compute_capability < _VOLTA, f"Triton does not serve {program.gpu.key}")

    flag = _trainer_flag(program, "transformers", "torch_compile", True)
    if flag is not None:
        is_full_precision = program.has(Habit.FLOAT32_PRODUCT) and not _uses_autocast(program)
        if is_full_precision and program.gpu.compute_capability >= _AMPERE:
            remark = "With this flag, the Trainer also turns TF32 on."
            flag += Edit(remarks=(remark,), numerics=Numerics.PRECISION)
        return flag
    models = program.models()
    imports = ["torch"] * any(each.is_built_in for each in models)
    return _to_each_model(program, models, _compiling_lines, imports, is_last=True)


def _compiling_lines(model: Model, name: str, block: str) -> list[str]:
    """In place, so the keys of `state_dict` stay, and `generate` calls the compiled form."""

    def line(part: str) -> str:
        if model.is_built_in:  # `Module.compile` would leave PyTorch's own code as it is.
            return f"{part}.forward = torch.compile({part}.forward)"
        return f"{part}.compile()"

    if listed := re.fullmatch(r"(.*)\[\d+\]", model.called):
        return [f"for {block} in {name}{listed[1]}:", f"\t{line(block)}"]
    return [line(name + model.called)]


def _checkpointing(program: Program) -> Edit:
    _refuse_if(not program.trains, "the program makes no backward pass")
    _refuse_if(program.has(Habit.CHECKPOINTING), "the program already uses it")
    models = [each for each in program.models() if each.is_trained]
    own = [each for each in models if each.checkpointing_method is not None]
    if own and (trainers := program.trainers("transformers")):
        return (
            _trainer_flag(program, "transformers", trainers[0].checkpointing_flag, True) or Edit()
        )
    others = [e for e in models if e not in own and (e.block_lists or e.blocks or e.chains)]
    _refuse_if(not own and not others, "the model has no repeated blocks")
    edit = _to_each_model(
        program, own, lambda one, name, _: [f"{name}{one.checkpointing_method}()"]
    )
    edit += _to_each_model(program, others, _checkpointing_lines, ("functools", _CHECKPOINT))
    if any(each.has_batch_norm for each in own + others):
        edit += Edit(remarks=("BatchNorm's running statistics are then updated twice a step.",))
    return edit


def _checkpointing_lines(model: Model, name: str, block: str) -> list[str]:
    def assignment(part: str, call: str, indent: str = "") -> list[str]:
        lines = f"{part}.forward = functools.partial(", f"\t{call}, use_reentrant=False", ")"
        return [indent + line for line in lines]

    if not (model.block_lists or model.blocks):
        path, length = max(model.chains, key=lambda chain: chain[1])
        segments = round(math.sqrt(length))
        return assignment(
            name + path, f"{_CHECKPOINT}.checkpoint_sequential, {name}{path}, {segments}"
        )
    parts = [f"*{name}{each}" for each in model.block_lists] + [name + e for e in model.blocks]
    blocks = parts[0].removeprefix("*") if len(parts) == 1 else f"({', '.join(parts)})"
    body = assignment(block, f"{_CHECKPOINT}.checkpoint, {block}.forward", "\t")
    return [f"for {block} in {blocks}:", *body]


def _channels_last(program: Program) -> Edit:
    models = [each for each in program.models() if each.memory_format]
    _refuse_if(not models, "the model has no 2-D or 3-D convolutions")
    models = [each for each in models if not each.has_memory_format]
    _refuse_if(not models, "the program already uses it")
    return _to_each_model(
        program,
        models,
        lambda model, name, _: [f"{name}.to(memory_format=torch.{model.memory_format})"],
        ["torch"],
        unwrapped=True,
    )


def _to_each_optimizer(
    program: Program,
    optimizers: list[Optimizer],
    trainers_choice: str,
    splices_for: Callable[[Optimizer], list[Splice]],
) -> Edit:
    if made_by_user := [each for each in optimizers if each.place is not None]:
        return _spliced(splice for each in made_by_user for splice in splices_for(each))
    is_adamw = any(each.name == "AdamW" for each in optimizers)
    if is_adamw and (flag := _trainer_flag(program, "transformers", "optim", trainers_choice)):
        return flag
    raise NotApplicableError("a library makes the optimizer")


def _optimizers(program: Program) -> tuple[list[Optimizer], str]:
    optimizers = program.all(Optimizer)
    _refuse_if(not optimizers, "the program has no optimizer")
    return optimizers, " and ".join(dict.fromkeys(each.name for each in optimizers))


def _fused_optimizer(program: Program) -> Edit:
    optimizers, names = _optimizers(program)
    unfused = [e for e in optimizers if e.package == "torch" and e.can_fuse and not e.is_fused]
    if not unfused:
        _refuse_if(any(each.is_fused for each in optimizers), "the program already uses it")
        raise NotApplicableError(f"PyTorch has no fused form of {names}")

    def fuse(optimizer: Optimizer) -> list[Splice]:
        assert optimizer.place is not None
        source = program.source(optimizer.place.file)
        call = source.call_at(optimizer.place)
        return source.with_keywords(call, {"fused": "True"}, without=["foreach"])

    return _to_each_optimizer(program, unfused, "adamw_torch_fused", fuse)


def _8bit_optimizer(program: Program) -> Edit:
    optimizers, names = _optimizers(program)
    uses_it = any(each.package == "bitsandbytes" for each in optimizers)
    _refuse_if(uses_it, "the program already uses an optimizer of bitsandbytes")
    stateful = [
        each
        for each in optimizers
        if each.package == "torch"
        and (each.name in ("Adam", "AdamW") or (each.name == "SGD" and each.has_momentum))
    ]
    _refuse_if(not stateful, f"it is tried for Adam, AdamW and SGD with momentum, not this {names}")
    _refuse_if(not program.has(Habit.BITSANDBYTES_INSTALLED), "bitsandbytes is not installed")

    def quantize(optimizer: Optimizer) -> list[Splice]:
        assert optimizer.place is not None
        source, statement = program.locate(optimizer.place)
        call = source.call_at(optimizer.place)
        return [
            *source.importing("bitsandbytes", statement),
            *source.replace(*source.span(call.func), f"bitsandbytes.optim.{optimizer.name}8bit"),
            *source.with_keywords(call, {}, without=["fused", "foreach", "capturable"]),
        ]

    return _to_each_optimizer(program, stateful, "adamw_bnb_8bit", quantize)


def _expandable_segments(program: Program) -> Edit:
    _refuse_if(program.has(Habit.EXPANDABLE_SEGMENTS), "the program already uses it")
    name = next((e for e in _ALLOCATOR_VARIABLES if e in os.environ), _ALLOCATOR_VARIABLES[0])
    options = filter(None, (os.environ.get(name), "expandable_segments:True"))
    return Edit(environment={name: ",".join(options)})


CHANGES: Final = (
    Change(
        "tf32",
        _tf32,
        Numerics.PRECISION,
        "Matrix products keep 10 bits of float32's 23.",
        is_for_cupy=True,
    ),
    Change(
        "autocast",
        _autocast,
        Numerics.PRECISION,
        "Most of the forward pass is in 16 bits.",
        saves_memory=True,
    ),
    Change(
        "compile",
        _compile,
        Numerics.ROUNDING,
        "Dropout draws other numbers, and the time to compile is not counted.",
        saves_memory=True,
    ),
    Change(
        "checkpointing",
        _checkpointing,
        Numerics.SAME,
        "The backward pass computes each block's activations again.",
        saves_memory=True,
    ),
    Change(
        "no-grad",
        _no_grad,
        Numerics.SAME,
        "No activations are kept for a backward pass, as under `torch.no_grad()`.",
        saves_memory=True,
    ),
    Change(
        "fused-optimizer",
        _fused_optimizer,
        Numerics.ROUNDING,
        "The update needs fewer kernels and no temporaries.",
        saves_memory=True,
        group="optimizer",
    ),
    Change(
        "8bit-optimizer",
        _8bit_optimizer,
        Numerics.PRECISION,
        "The optimizer's state is kept in 8 bits.",
        saves_memory=True,
        group="optimizer",
    ),
    Change(
        "channels-last",
        _channels_last,
        Numerics.ROUNDING,
        "Convolutions pass the layout of their weights on, so the inputs need no change.",
    ),
    Change(
        "expandable-segments",
        _expandable_segments,
        Numerics.SAME,
        "It can lower the reserved memory, but not the allocated.",
        saves_memory=True,
    ),
)
