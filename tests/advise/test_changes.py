"""The edits that are written for a program, against what a person would write."""

import ast
import textwrap

import pytest

from gpufake.advise.changes import CHANGES, Edit
from gpufake.advise.program import Program
from gpufake.advise.source import NotApplicableError
from gpufake.advise.trial import read_source, spliced
from gpufake.machine.profiles import load_profile
from gpufake.torch._survey.notes import (
    Backward,
    Forward,
    Habit,
    Optimizer,
    Place,
    Seen,
    Step,
    Trainer,
)

AUTOCAST = 'with torch.autocast("cuda", dtype=torch.bfloat16):'
HABITS = Habit.PYTORCH, Habit.FLOAT32_PRODUCT, Habit.DIFFERENTIATING, Habit.BITSANDBYTES_INSTALLED


class Script:
    def __init__(self, folder, text):
        self.path = folder / "train.py"
        self.path.write_bytes(textwrap.dedent(text).lstrip("\n").encode())

    def at(self, callee):
        """The one call whose function is written with this ending."""
        nodes = ast.walk(ast.parse(read_source(str(self.path))))
        (call,) = (
            e for e in nodes if isinstance(e, ast.Call) and ast.unparse(e.func).endswith(callee)
        )
        span = call.lineno, call.col_offset, call.end_lineno, call.end_col_offset
        return Place(str(self.path), *span)

    def training(self):
        forward = (self.at("model"),)
        return [Forward(forward, True), Backward((self.at("backward"),), (forward,))]

    def adam(self):
        return Optimizer(self.at("Adam"), "Adam", "torch", True, False, False)

    def edit(self, names, notes, gpu="h100"):
        program = Program([*map(Seen, HABITS), *notes], load_profile(gpu))
        return sum((e.plan(program) for e in CHANGES if e.name in names.split()), Edit())

    def edited(self, names, notes, gpu="h100"):
        return spliced(read_source(str(self.path)), self.edit(names, notes, gpu).splices)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "for x in d:\n  y = model(x)  # é\n\n  loss = f(y, '''a\n b''')\n  loss.backward()\n",
            f"for x in d:\n  {AUTOCAST}\n      y = model(x)  # é\n\n"
            "      loss = f(y, '''a\n b''')\n  loss.backward()\n",
        ),
        (
            "for é in d: y = model(é); z = f(y); z.backward()\n",
            f"for é in d:\n    {AUTOCAST}\n        y = model(é)\n        z = f(y)\n"
            "    z.backward()\n",
        ),
        (
            "for loss in d:\n\t(model(loss) + 1).backward(); step()\n",
            f"for loss in d:\n\t{AUTOCAST}\n\t\tloss_2 = (model(loss) + 1)\n"
            "\tloss_2.backward()\n\tstep()\n",
        ),
        (
            "accelerator.backward(model(x).sum())\n",
            f"{AUTOCAST}\n    loss = model(x).sum()\naccelerator.backward(loss)\n",
        ),
        (
            "with off:\n    y = model(x)\nif y:\n    y.backward()\n",
            f"with off:\n    {AUTOCAST}\n        y = model(x)\nif y:\n    y.backward()\n",
        ),
    ],
)
def test_autocast_covers_the_forward_pass_and_the_loss_but_not_backward(tmp_path, before, after):
    script = Script(tmp_path, f"import torch\n{before}")
    assert script.edited("autocast", script.training()) == f"import torch\n{after}"


def test_a_file_with_a_bom_and_crlf_is_edited_alike(tmp_path):
    script = Script(tmp_path, "\ufefffrom torch import nn\r\ny = model(x)\r\ny.backward()\r\n")
    expected = f"from torch import nn\nimport torch\n{AUTOCAST}\n    y = model(x)\ny.backward()\n"
    assert script.edited("autocast", script.training()) == expected


def test_float16_gets_a_scaler_that_unscales_before_clipping(tmp_path):
    script = Script(
        tmp_path,
        """
        import torch
        opt = Adam(p)
        for x in d:
            model(x).backward()
            clip_grad_norm_(p, 1)
            opt.step()  # Done.
        """,
    )
    notes = [*script.training(), script.adam(), Step((script.at("step"),))]
    assert script.edited("autocast", notes, "t4").splitlines()[2:] == [
        "scaler = torch.amp.GradScaler()",
        "for x in d:",
        '    with torch.autocast("cuda", dtype=torch.float16):',
        "        loss = model(x)",
        "    scaler.scale(loss).backward()",
        "    scaler.unscale_(opt)",
        "    clip_grad_norm_(p, 1)",
        "    scaler.step(opt)  # Done.",
        "    scaler.update()",
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Adam(p)", "Adam(p, fused=True)"),
        ("Adam((p))", "Adam((p), fused=True)"),
        ("Adam(e for e in p)", "Adam((e for e in p), fused=True)"),
        ("Adam(p, foreach=True, lr=1)", "Adam(p, lr=1, fused=True)"),
        ("Adam(p, foreach=True)", "Adam(p, fused=True)"),
        ("Adam(p, lr=(1))", "Adam(p, lr=(1), fused=True)"),
        ("Adam(p, fused=a.fused)", "Adam(p, fused=True)"),
        ("Adam(\n    p,  # All.\n)", "Adam(\n    p, fused=True,  # All.\n)"),
    ],
)
def test_a_keyword_is_added_to_any_call(tmp_path, before, after):
    script = Script(tmp_path, before)
    assert script.edited("fused-optimizer", [script.adam()]) == after


def test_trainer_flags_go_where_its_settings_come_from(tmp_path):
    script = Script(tmp_path, "TrainingArguments()")
    written = Trainer("transformers", script.at("TrainingArguments"))
    edited = script.edited("tf32 autocast", [written])
    assert {each.arg for each in ast.parse(edited).body[0].value.keywords} == {"tf32", "bf16"}
    parsed = Trainer("transformers", None, is_from_command_line=True)
    assert script.edit("tf32 autocast", [parsed]).arguments == ("--tf32", "true", "--bf16", "true")
    with pytest.raises(NotApplicableError, match="try bf16=True there"):
        script.edit("autocast", [Trainer("transformers", None)])


@pytest.mark.parametrize(
    ("name", "notes", "gpu", "reason"),
    [
        ("tf32", [], "t4", "t4 has no TF32"),
        ("autocast", [Seen(Habit.AUTOCAST_IN_TRAINING)], "h100", "already"),
        ("compile", [Seen(Habit.COMPILING)], "h100", "already"),
        ("checkpointing", [Seen(Habit.CHECKPOINTING)], "h100", "already"),
        ("no-grad", [], "h100", "needs its gradients"),
        ("fused-optimizer", [Optimizer(None, "Adam", "torch", True, True, False)], "l4", "already"),
        ("8bit-optimizer", [Optimizer(None, "SGD", "torch", True, False, False)], "l4", "momentum"),
    ],
)
def test_a_change_that_is_not_tried_says_why(tmp_path, name, notes, gpu, reason):
    with pytest.raises(NotApplicableError, match=reason):
        Script(tmp_path, "").edit(name, notes, gpu)
