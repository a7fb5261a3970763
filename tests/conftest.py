"""Decides where the tests marked `gpu` run."""

import functools

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--gpu-tests",
        choices=["auto", "require", "rehearse"],
        default="auto",
        help="without a GPU, tests marked gpu skip (auto) or fail (require); "
        "rehearse runs them on the null device",
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (obstacle := _obstacle(item.session)):
        if item.config.getoption("--gpu-tests") == "auto":
            pytest.skip(obstacle)
        pytest.fail(obstacle, pytrace=False)


@functools.cache
def _obstacle(session):
    """Why the `gpu` tests cannot run in this process. If they can, CuPy is now imported."""
    # Other tests install the null device, which takes over CuPy for the rest of the process.
    if not all(item.get_closest_marker("gpu") for item in session.items):
        return "needs a GPU and a run of its own: pytest -m gpu"
    from gpufake.validate import null_device, real_cuda
    from gpufake.validate.oracles.base import OracleUnavailableError

    try:
        if session.config.getoption("--gpu-tests") == "rehearse":
            null_device.install(device_count=2)
        else:
            real_cuda.load_on_gpu("this test")
    except (OracleUnavailableError, null_device.NullDeviceError) as error:
        return str(error)
    return None
