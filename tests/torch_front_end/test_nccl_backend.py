"""NCCL's options and attributes. Expected values are those of the CUDA wheel of PyTorch 2.14.1."""

import copy
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from gpufake.errors import UnsupportedError
from gpufake.machine import torchrun

c10d = dist.distributed_c10d


@pytest.fixture
def nccl(monkeypatch):
    for name, value in torchrun.environment(2, 2, 0).items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("nccl")
    yield
    dist.destroy_process_group()


def backend_of(group):
    return group._get_backend(torch.device("cuda"))


def test_options_start_as_pytorchs_do():
    options = dist.ProcessGroupNCCL.Options()
    assert (options.backend, options._timeout) == ("nccl", timedelta(seconds=600))
    assert (options.split_from, options.split_color, options.group_name) == (None, -2, "")
    assert isinstance(options.config, dist.ProcessGroupNCCL.NCCLConfig)
    assert (options.config.cta_policy, options.config.net_name) == (-2147483648, None)
    assert dist.ProcessGroupNCCL.NCCL_CTA_POLICY_ZERO == 2


def test_a_misspelt_setting_raises():
    with pytest.raises(AttributeError):
        dist.ProcessGroupNCCL.Options().config.max_cta = 4


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_its_own_config(duplicate):
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    options.config.max_ctas = 4
    twin = duplicate(options)
    options.config.max_ctas = 8
    assert (twin.is_high_priority_stream, twin.config.max_ctas) == (True, 4)


def test_a_group_keeps_its_options(nccl):
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    options.config.max_ctas = 4
    group = dist.new_group([0, 1], pg_options=options)
    kept = backend_of(group).options
    assert (kept.is_high_priority_stream, kept.config.max_ctas) == (True, 4)
    assert kept.global_ranks_in_group == [0, 1]
    assert backend_of(group).uid == backend_of(dist.group.WORLD).uid + 1


def test_inductor_may_extend_the_timeout_after_a_hit_in_its_cache(nccl):
    c10d._add_ephemeral_timeout_for_all_pgs(timedelta(seconds=5))
    assert backend_of(dist.group.WORLD).options._timeout == timedelta(seconds=600)


def test_a_timeout_can_be_changed(nccl):
    (getattr(dist, "set_timeout", None) or c10d._set_pg_timeout)(timedelta(seconds=30))
    assert backend_of(dist.group.WORLD).options._timeout == timedelta(seconds=30)


def test_the_communicator_itself_is_unsupported(nccl):
    with pytest.raises(UnsupportedError, match=r"ProcessGroupNCCL\._comm_ptr"):
        backend_of(dist.group.WORLD)._comm_ptr()
