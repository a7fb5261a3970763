"""The shim must load before torch, and stays for the whole process. Each test gets a machine."""

import os

import pytest

import gpufake
from gpufake.torch import _loading

# On a GPU, transformers would look for kernels on its hub.
os.environ.setdefault("HF_HUB_OFFLINE", "1")
_loading.install_import_hook()
pytest.importorskip("torch", reason="needs PyTorch")

#: These compare a rule with the CPU, where PyTorch 2.14 has changed and the rule has not.
_BEHIND_2_14 = {
    "test_refusals_that_come_before_any_kernel_are_the_cpu_s[neg-dtype5]": "NotImplementedError",
    "test_refusals_that_come_before_any_kernel_are_the_cpu_s[relu-dtype6]": "NotImplementedError",
    "test_promotion_of_every_pair_of_types_and_ranks": "bfloat16 promotes to bcomplex32",
    "test_numbers_options_and_errors[<lambda>1]": "bfloat16 promotes to bcomplex32",
    "test_ranges[dtype1]": "an int64 arange counts before it rounds its limits",
    "test_it_raises_where_the_cpu_does[torch.polar(x.half(), x.half())]": "polar takes halves",
}


def pytest_itemcollected(item):
    from gpufake.torch._versions import RELEASE

    if RELEASE >= (2, 14) and (reason := _BEHIND_2_14.get(item.name)):
        item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine("h100", gpus=2) as machine:
        yield machine
