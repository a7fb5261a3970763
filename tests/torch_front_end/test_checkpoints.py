"""Saving and loading, of true values and of placeholders."""

import copy
import io
import os
import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from torch import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def kinds(machine):
    return {each.kind for each in machine.report().findings}


def unknown():
    return torch.randn(4, 4, device="cuda")


def in_a_larger_tensor():
    host = torch.ones(2, 4, 4)
    host[0] = unknown()
    return host


@pytest.mark.parametrize(
    "make",
    [
        unknown,
        in_a_larger_tensor,
        lambda: unknown().cpu(),
        lambda: unknown().cpu().half().t().contiguous(),
        lambda: torch.cat([torch.ones(1, 4), unknown().cpu() * 2]),
        lambda: torch.ones(4, 4).lerp_(unknown().cpu(), 0.5),
        lambda: copy.deepcopy(unknown().cpu()),
        lambda: unknown().cpu().cuda(),
        lambda: unknown().cpu().numpy(),
        lambda: torch.from_numpy(unknown().cpu().numpy()),
        lambda: pickle.loads(pickle.dumps(unknown().cpu())),
    ],
)
def test_placeholders_stay_placeholders(machine, path, make):
    value = make()
    torch.save({"value": value, "step": 3}, path)
    assert "diverted" in kinds(machine)
    loaded = torch.load(path, weights_only=isinstance(value, torch.Tensor))
    assert loaded["step"] == 3
    for attribute in ("shape", "dtype", "device"):
        assert getattr(loaded["value"], attribute) == getattr(value, attribute)
    torch.save(loaded, path)
    assert b"placeholder_" in path.read_bytes()


def restored(tensor, path):
    torch.save(tensor, path)
    return torch.load(path, map_location="cpu")


@pytest.mark.parametrize("to_host", [restored, lambda tensor, path: tensor.cpu()])
def test_a_loss_is_still_an_ordinary_number_after_its_weights_were_on_the_host(path, to_host):
    weights = to_host(unknown(), path).cuda()
    assert 0 < weights.square().mean().item() < 1
    assert 0 < unknown().mean().cpu().cuda().item() < 1


def test_a_flag_that_was_on_the_host_stays_down():
    found_inf, scale = torch.zeros(1, device="cuda"), torch.ones(1, device="cuda")
    torch._amp_foreach_non_finite_check_and_unscale_([unknown()], found_inf, scale)
    assert found_inf.cpu().cuda().item() == 0


@pytest.mark.parametrize("is_zip", [True, False])
def test_true_values_go_where_the_program_says(machine, path, is_zip):
    downloaded = unknown().cpu()
    values = [torch.arange(4.0).cuda(), torch.ones_like(downloaded), downloaded.copy_(torch.eye(4))]
    torch.save(values, path, _use_new_zipfile_serialization=is_zip)
    with open(path, "rb") as file:
        loaded = torch.load(file)
    assert [each.tolist() for each in loaded] == [each.tolist() for each in values]
    assert loaded[0].is_cuda
    assert "diverted" not in kinds(machine)


def test_true_values_can_replace_placeholders(path):
    torch.save(unknown(), path)
    torch.save(torch.ones(1), path)
    assert torch.load(path).tolist() == [1]


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    ("location", "device"),
    [(None, "cuda:0"), ("cpu", "cpu"), ({"cuda:0": "cuda:1"}, "cuda:1"), ("meta", "meta")],
)
def test_a_buffer_stays_small_and_keeps_views(location, device, is_zip):
    base, buffer = torch.empty(1 << 28, device="cuda"), io.BytesIO()
    torch.save([base, base[8::2]], buffer, _use_new_zipfile_serialization=is_zip)
    assert buffer.tell() < 4096
    whole, part = torch.load(io.BytesIO(buffer.getvalue()), map_location=location)
    assert whole.device == torch.device(device)
    assert (part.storage_offset(), part.stride()) == (8, (2,))
    assert whole.untyped_storage() is part.untyped_storage()


def test_a_file_that_the_program_opened_does_not_load_in_plain_pytorch(path):
    with open(path, "wb") as file:
        torch.save(unknown(), file)
    assert torch.load(path).is_cuda
    program = "import sys, torch; torch.load(sys.argv[1], 'cpu', weights_only=False)"
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert done.returncode and "gpufake" in done.stderr


def test_a_file_of_placeholders_can_be_checked_renamed_copied_and_removed(tmp_path, path):
    draft, best = tmp_path / "draft.pt", tmp_path / "best.pt"
    torch.save(unknown(), draft)
    assert draft.exists() and os.path.getsize(draft)
    os.replace(draft, path)
    shutil.copy(path, best)
    assert not draft.exists()
    assert torch.load(best).is_cuda and torch.load(path).is_cuda
    os.remove(path)
    assert os.listdir(tmp_path) == [best.name]


def test_each_epoch_can_save_to_the_same_new_path(tmp_path):
    for epoch in range(2):
        torch.save({"weights": unknown(), "epoch": epoch}, tmp_path / "last.pt")
    assert torch.load(tmp_path / "last.pt")["epoch"] == 1


def test_a_missing_folder_is_still_an_error(tmp_path):
    with pytest.raises(RuntimeError, match=r"Parent directory .* does not exist"):
        torch.save(unknown(), tmp_path / "missing" / "model.pt")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_modules_and_tensors_are_copied(clone):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(256, 256)).cuda()
    twin = clone(model)
    assert twin[0].weight.tolist() == model[0].weight.tolist()
    assert twin[1].weight.is_cuda and twin[1].weight.data_ptr() != model[1].weight.data_ptr()
    assert clone(torch.arange(3).cuda()).tolist() == [0, 1, 2]


def test_safetensors(machine, path):
    files = pytest.importorskip("safetensors.torch")
    true = torch.arange(3).cuda()
    files.save_file({"a": torch.empty(1 << 28, device="cuda").half(), "b": true}, path)
    assert path.stat().st_size > 2 << 28 and path.stat().st_blocks < 100
    assert "diverted" in kinds(machine)
    loaded = files.load_file(path, device="cuda")
    assert (loaded["a"].shape, loaded["a"].dtype) == ((1 << 28,), torch.float16)
    assert loaded["b"].tolist() == [0, 1, 2]
    assert "placeholder" in kinds(machine)
    files.save_file({"b": true}, path)
    assert files.load(path.read_bytes())["b"].tolist() == [0, 1, 2]


def test_safetensors_with_holes_is_the_library_s_own_layout(path):
    files = pytest.importorskip("safetensors.torch")
    true = {"a": torch.arange(3).char(), "c": torch.ones(1).double(), "e": torch.ones(0, 2)}
    files.save_file({**true, "b": unknown().half()}, path, {"format": "pt"})
    zeros = files.save({**true, "b": torch.zeros(4, 4).half()})
    data = [each[8 + int.from_bytes(each[:8], "little") :] for each in (path.read_bytes(), zeros)]
    assert data[0] == data[1]
    assert files.load(path.read_bytes()).keys() == files.load(zeros).keys()
