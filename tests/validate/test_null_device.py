import importlib.metadata

import pytest
from support.command_line import gpufake
from support.oracle import null_device as installed

from gpufake.validate import null_device
from gpufake.validate.null_device.requirements import check_requirements
from gpufake.validate.oracles.base import OracleUnavailableError
from gpufake.validate.real_cuda import load_on_gpu


def no_such_wheel(name):
    raise importlib.metadata.PackageNotFoundError(name)


def no_such_library(name):
    raise RuntimeError(f"Failure finding {name}:\n  first place\n  second place")


@pytest.mark.parametrize(
    ("target", "value", "message"),
    [
        ("sys.platform", "darwin", "needs 64-bit little-endian Linux"),
        ("platform.libc_ver", lambda: ("glibc", "2.17"), "glibc 2.28 or later"),
        ("platform.libc_ver", lambda: ("", ""), "glibc 2.28 or later"),
        ("importlib.util.find_spec", lambda name: None, "not installed: pip install 'cupy-cuda13x"),
        ("importlib.metadata.version", lambda name: "14.20.0", r"is 14\.20\.0.*pip install"),
        ("importlib.metadata.version", no_such_wheel, "another build.*pip install"),
        ("cuda.pathfinder.load_nvidia_dynamic_lib", no_such_library, "NVRTC.*nvidia-cuda-nvrtc"),
    ],
)
def test_a_missing_requirement_is_named_in_one_line(monkeypatch, target, value, message):
    installed()
    with monkeypatch.context() as patch:
        patch.setattr(target, value)
        with pytest.raises(null_device.NullDeviceError, match=message) as caught:
            check_requirements()
    assert "\n" not in str(caught.value)


def test_it_is_installed_once_and_never_called_a_gpu():
    installed()
    assert null_device.is_installed()
    with pytest.raises(null_device.NullDeviceError, match="once"):
        null_device.install()
    with pytest.raises(OracleUnavailableError, match=r"no GPU: .*null device"):
        load_on_gpu()


@pytest.mark.parametrize("is_cupy_broken", [False, True])
def test_against_cuda_without_a_gpu_is_one_line(tmp_path, is_cupy_broken):
    if is_cupy_broken:
        (tmp_path / "cupy.py").write_text("raise ImportError('===\\nbanner\\n  no libcuda\\n===')")
    flags = ["--against", "cuda", "--jobs", "1", "--record", "corpus"]
    done = gpufake(tmp_path, "validate", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert ("does not load: no libcuda" if is_cupy_broken else "GPU") in line
    assert not (tmp_path / "corpus").exists()
