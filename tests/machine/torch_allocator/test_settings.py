"""Reading the text of PYTORCH_CUDA_ALLOC_CONF."""

import json
import subprocess
import sys

import pytest
from support.allocator_rig import MIB, Rig

import gpufake
from gpufake.errors import UnsupportedError
from gpufake.machine.torch_allocator import AllocatorConfig, CachingAllocator


def test_settings_come_from_the_first_variable_that_is_set(monkeypatch):
    monkeypatch.delenv("PYTORCH_CUDA_ALLOC_CONF", raising=False)
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", " expandable_segments: True, backend:native")
    assert CachingAllocator(Rig().gpu).config == AllocatorConfig(expandable_segments=True)
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64")
    assert AllocatorConfig.from_environment() == AllocatorConfig(max_split_size=64 * MIB)


def test_later_settings_reset_only_some_options():
    previous = AllocatorConfig.parse("expandable_segments:True,max_split_size_mb:64")
    later = AllocatorConfig.parse("pinned_num_register_threads:8", previous)
    assert later == AllocatorConfig(expandable_segments=True)


@pytest.mark.parametrize(
    "option",
    ["backend:cudaMallocAsync", "large_segment_size_mb:64", "throw_on_cudamalloc_oom:True"],
)
def test_options_that_are_not_modelled_are_refused_by_name(option):
    with gpufake.Machine(), pytest.raises(UnsupportedError, match=option):
        AllocatorConfig.parse(option)


@pytest.mark.parametrize("text", ["expandable:True", "backend:other"])
def test_unknown_settings_are_refused(text):
    with pytest.raises(ValueError, match=r"Unrecognized key 'expandable'|Unknown allocator"):
        AllocatorConfig.parse(text)


SETTINGS = [
    "expandable_segments:True,",
    "expandable_segments:true",
    "expandable_segments=True",
    "garbage_collection_threshold:.6",
    "garbage_collection_threshold:1",
    "garbage_collection_threshold:x",
    "large_segment_size_mb:4",
    "max_non_split_rounding_mb:3",
    "max_split_size_mb:",
    "max_split_size_mb:128MB",
    "max_split_size_mb:19",
    "max_split_size_mb:x",
    "pinned_max_cached_size_mb:x",
    "pinned_max_round_threshold_mb:x",
    "roundup_power2_divisions:3",
    "roundup_power2_divisions:[3:2]",
    "roundup_power2_divisions:[4:0,>:2]",
    "roundup_power2_divisions:[4:2",
    "roundup_power2_divisions:[4:3]",
]
ASK_PYTORCH = """
import json, sys, torch
for text in sys.argv[1:]:
    try:
        torch._C._accelerator_setAllocatorSettings(text)
        print("null")
    except Exception as error:
        print(json.dumps([type(error).__name__, str(error).split("to PyTorch. ")[-1].strip()]))
"""


def test_settings_are_accepted_and_refused_as_by_pytorchs_own_parser():
    command = [sys.executable, "-c", ASK_PYTORCH, *SETTINGS]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if "No module named 'torch'" in result.stderr:
        pytest.skip("needs PyTorch")
    for text, line in zip(SETTINGS, result.stdout.splitlines(), strict=True):
        if (refusal := json.loads(line)) is None:
            AllocatorConfig.parse(text)
        else:
            with pytest.raises((ValueError, RuntimeError)) as caught:
                AllocatorConfig.parse(text)
            assert caught.typename == refusal[0], text
            assert str(caught.value).startswith(refusal[1]), text
