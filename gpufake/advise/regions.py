"""Puts the program's forward passes, with their losses, into `with` blocks."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from gpufake.advise.program import Program
from gpufake.advise.source import NotApplicableError, Source, Statement
from gpufake.advise.trial import Splice
from gpufake.torch._survey.notes import Backward, Forward, Optimizer, Place, Stack, Step

_CLIPPERS = ("clip_grad_norm_", "clip_grad_value_")


@dataclass(frozen=True)
class _Region:
    source: Source
    first: Statement
    last: Statement
    #: The call of `backward`, if the one statement has it as well as the forward pass.
    backward: ast.Call | None = None

    def covers(self, statement: Statement) -> bool:
        return any(
            each.block is self.first.block and self.first.index <= each.index <= self.last.index
            for each in statement.lineage()
        )


def within(program: Program, context: str, *, scales_loss: bool = False) -> list[Splice]:
    """With `scales_loss`, a GradScaler is added as well, which float16 needs."""
    regions = _regions(program)
    splices: list[Splice] = []
    for region in regions:
        source, first = region.source, region.first
        splices += source.importing("torch", first)
        if region.backward is None:
            splices += source.wrap(first, region.last, f"with {context}:")
            continue
        start, end = _loss_span(source, region.backward)
        name, loss = source.unused_name("loss"), source.text[start:end]
        line = f"{name} = ({loss})" if "\n" in loss else f"{name} = {loss}"
        splices += source.before(first, [f"with {context}:", source.indent_unit(first) + line])
        splices += source.replace(start, end, name)
    return splices + (_scaling(program) if scales_loss else [])


def _regions(program: Program) -> list[_Region]:
    regions: list[_Region] = []
    covered: set[Stack] = set()

    def add(region: _Region) -> None:
        if not any(each.covers(region.first) for each in regions):
            regions[:] = [each for each in regions if not region.covers(each.first)] + [region]

    for backward in program.all(Backward):
        for forward in backward.forwards:
            if (region := _up_to_backward(program, forward, backward.stack)) is not None:
                covered.add(forward)
                add(region)
    for stack in dict.fromkeys(each.stack for each in program.all(Forward)):
        # A stack that also leads to a backward pass ends in a library that owns the loop.
        if stack and stack not in covered and all(stack != b.stack for b in program.all(Backward)):
            source, statement = program.locate(stack[-1])
            if not hasattr(statement.node, "body"):
                add(_Region(source, statement, statement))
    if not regions:
        raise NotApplicableError("no statement of yours holds just the forward pass")
    return regions


def _up_to_backward(program: Program, forward: Stack, backward: Stack) -> _Region | None:
    """From the forward pass to the statement before the backward pass, where the two part."""
    parting = next(((f, b) for f, b in zip(forward, backward, strict=False) if f != b), None)
    if parting is None or parting[0].file != parting[1].file:
        return None
    source, start = program.locate(parting[0])
    if (meeting := start.meeting(source.statement_at(parting[1]))) is None:
        return None
    first, end = meeting
    if first is end:
        call = source.call_at(parting[1])
        is_simple = not hasattr(first.node, "body") and _method(call) == "backward"
        return _Region(source, first, first, call) if is_simple else None
    if first.index > end.index or first.scope() is not start.scope():
        return None
    last = next(each for each in source.statements if each.node is end.block[end.index - 1])
    if first is last and isinstance(first.node, ast.With) and first is not start:
        # The block that is there may be `autocast(enabled=False)`, which would undo ours.
        body = [each for each in source.statements if each.parent is first]
        return _Region(source, body[0], body[-1])
    return _Region(source, first, last)


def _method(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def _receiver_span(source: Source, call: ast.Call) -> tuple[int, int]:
    """With its parentheses, which its node leaves out."""
    start, end = source.span(call.func)
    return start, source.text.rindex(".", start, end)


def _loss_span(source: Source, backward: ast.Call) -> tuple[int, int]:
    """Of `LOSS.backward()` or `accelerator.backward(LOSS)`."""
    receiver = getattr(backward.func, "value", None)
    if backward.args and not any(isinstance(e, ast.Call) for e in ast.walk(receiver or ast.Pass())):
        return source.span(backward.args[0])
    return _receiver_span(source, backward)


def _scaling(program: Program) -> list[Splice]:
    backwards = {each.stack[-1] for each in program.all(Backward) if each.stack}
    steps = {each.stack[-1] for each in program.all(Step) if each.stack}
    files = {each.file for each in backwards | steps}
    if len(steps) != 1 or len(files) != 1 or len(program.all(Optimizer)) != 1:
        raise _cannot_scale(program)
    source, step = program.locate(place := steps.pop())
    scaler, call = source.unused_name("scaler"), _bare_call(program, place, "step")
    optimizer = source.text[slice(*_receiver_span(source, call))]
    splices = source.replace(*source.span(call), f"{scaler}.step({optimizer})")
    splices += source.after(step, f"{scaler}.update()")
    for each in backwards:
        start, end = _receiver_span(source, _bare_call(program, each, "backward"))
        splices += source.replace(start, start, f"{scaler}.scale(") + source.replace(end, end, ")")
    for other in source.statements[: source.statements.index(step)]:
        calls = (node for node in ast.walk(other.node) if isinstance(node, ast.Call))
        if other.block is step.block and any(_method(each) in _CLIPPERS for each in calls):
            splices += source.before(other, [f"{scaler}.unscale_({optimizer})"])
            break
    top = min(map(source.statement_at, {place, *backwards}), key=source.statements.index)
    making = source.before(top.lineage()[0], [f"{scaler} = torch.amp.GradScaler()"])
    return splices + source.importing("torch", top) + making


def _bare_call(program: Program, place: Place, method: str) -> ast.Call:
    call = program.source(place.file).call_at(place)
    if getattr(call.func, "attr", None) != method or call.args:
        raise _cannot_scale(program)
    return call


def _cannot_scale(program: Program) -> NotApplicableError:
    return NotApplicableError(
        f"{program.gpu.key} has no bfloat16, and the GradScaler that float16 needs is added only "
        "to a plain `loss.backward()` and `optimizer.step()` in one file"
    )
