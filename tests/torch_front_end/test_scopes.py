"""Each launch's step, phase and module, against what PyTorch's own hooks and names say."""

import dataclasses

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from gpufake.machine.events import Launch
from gpufake.machine.scopes import Phase


@pytest.fixture
def launches(machine):
    found, tables = [], machine._log.tables

    def watch(event):
        if type(event) is Launch:
            name = tables.plans[event.plan].name.removeprefix("aten::")
            found.append((name, *tables.scope(event.scope), tables.sites[event.site]))

    machine._log.watchers.append(watch)
    return found


class Sliced(nn.Module):
    def forward(self, x):
        return x.tanh()[:, :100]


@dataclasses.dataclass  # That makes it unhashable.
class Model(nn.Module):
    is_checkpointed: bool

    def __post_init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.GELU(), Sliced())
        self.head = nn.Linear(100, 300, bias=False, device="cuda")

    def forward(self, x):
        x = (
            checkpoint(self.block, x, use_reentrant=False)
            if self.is_checkpointed
            else self.block(x)
        )
        return nn.Softmax(-1)(self.head(x))


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_backward_work_has_the_module_of_its_forward_operator(launches, is_checkpointed):
    model, x = Model(is_checkpointed), torch.rand(500, 200, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([model.head.weight], lr=0.1)
    for _ in range(3):
        launches.clear()
        model(x).sum().backward()
        optimizer.step()
    assert {each[1] for each in launches} == {2}
    assert {(each[0], *each[2:4]) for each in launches} >= {
        ("gelu", Phase.FORWARD, "block.0"),
        ("mm", Phase.FORWARD, "head"),
        ("_softmax", Phase.FORWARD, ""),
        ("_softmax_backward_data", Phase.BACKWARD, ""),
        ("mm", Phase.BACKWARD, "head"),
        ("add_.Tensor", Phase.BACKWARD, "head"),
        ("zero_", Phase.BACKWARD, "block.1"),
        ("tanh_backward", Phase.BACKWARD, "block.1"),
        ("gelu_backward", Phase.BACKWARD, "block.0"),
        *[("gelu", Phase.BACKWARD, "block.0")] * is_checkpointed,
    }
    assert {each[3] for each in launches if each[0].startswith("sum")} == {None}
    assert launches[-1][2:4] == (Phase.OPTIMIZER, None)


def test_a_library_s_line_keeps_the_user_s(launches):
    library = {}
    source = "def apply(x):\n    return x.exp().sum()\ndef train(y):\n    y.backward()"
    exec(compile(source, "/env/site-packages/library/layers.py", "exec"), library)
    x = torch.rand(1 << 20, device="cuda", requires_grad=True)
    launches.clear()
    library["apply"](x)
    y = library["apply"](x)
    library["train"](y)
    lines = dict.fromkeys((str(each[-1]).split(" > ")[1], each[-1].caller.source()) for each in launches)
    assert list(lines) == [
        ("layers.py:2", 'library["apply"](x)'),
        ("layers.py:2", 'y = library["apply"](x)'),
        ("layers.py:4", 'library["train"](y)'),
    ]


def test_a_function_may_stand_in_the_place_of_a_layer(launches):
    model, x = nn.Sequential(nn.GELU(), nn.ReLU()), torch.rand(1 << 20, device="cuda")
    model._modules["1"] = torch.tanh
    model(x)
    assert [(each[0], each[3]) for each in launches[-2:]] == [("gelu", "0"), ("tanh", "")]


def test_a_module_made_at_each_call_does_not_have_the_model_searched_each_time(launches):
    class Children(dict):
        searches = 0

        def items(self):
            self.searches += 1
            return super().items()

    model, x = Model(False), torch.rand(500, 200, device="cuda")
    model.head._modules = children = Children()
    for _ in range(10):
        model(x)
    assert children.searches <= 2
    assert (launches[-1][0], launches[-1][3]) == ("_softmax", "")
