"""`pytest --gpufake`. Every pytest run loads this module, so it imports next to nothing."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from gpufake import assertion_rewriting

if TYPE_CHECKING:
    from gpufake.session import Machine

_NAME = "gpufake-watcher"
_MARKER = (
    "gpufake(gpu=None, gpus=None, max_memory=None): under --gpufake, the kind and number of this "
    "test's GPUs, and the most memory that it may allocate on one"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gpufake", "running CUDA tests with no GPU").addoption
    add("--gpufake", action="store_true", help="run CuPy and torch.cuda on modelled GPUs")
    add("--gpufake-gpu", default="h100", metavar="GPU", help="a name or a profile (default: h100)")
    add("--gpufake-gpus", type=int, default=1, metavar="N", help="how many GPUs (default: 1)")
    modes = "real (the default), placeholder or symbolic"
    add("--gpufake-values", default="real", metavar="MODE", help=modes)
    kinds = "fail each test that has a finding of this kind, such as `unsupported`, or `any`"
    add("--gpufake-fail-on", action="append", default=[], metavar="KIND", help=kinds)
    meant = "let no such finding fail a test, as `gpufake run --accept` does"
    add("--gpufake-accept", action="append", default=[], metavar="KIND[@FILE[:LINE]]", help=meant)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    """A wrapper, so as to come before the one that imports the warning filters' categories."""
    _start(early_config, early_config.known_args_namespace, may_restart=True)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    _start(config, config.option)  # A conftest's `pytest_plugins` comes too late for the above.


def _start(config: pytest.Config, options: argparse.Namespace, may_restart: bool = False) -> None:
    if not options.gpufake or config.pluginmanager.has_plugin(_NAME):
        return
    assertion_rewriting.prevent()  # gpufake may have been imported before pytest started.
    from gpufake.machine.profiles import load_profile
    from gpufake.machine.settings import Settings
    from gpufake.pytest_plugin import early_imports
    from gpufake.pytest_plugin.shared_machine import SharedMachine
    from gpufake.pytest_plugin.watcher import Watcher
    from gpufake.report.accepting import Acceptance
    from gpufake.report.gates import parse_kinds

    try:
        fail_on = parse_kinds(options.gpufake_fail_on, "--gpufake-fail-on")
        accepted = tuple(map(Acceptance.parse, options.gpufake_accept))
        gpu = load_profile(options.gpufake_gpu)
        settings = Settings(gpu, options.gpufake_gpus, options.gpufake_values)
        if may_restart:
            early_imports.restart_if_too_late(config, settings)
        early_imports.forget_real_cupy(config)
        shared = SharedMachine(settings)
    except (ValueError, RuntimeError) as error:
        raise pytest.UsageError(f"--gpufake: {error}") from None
    config.add_cleanup(shared.close)
    config.pluginmanager.register(Watcher(shared, fail_on, accepted), _NAME)


@pytest.fixture(scope="session")
def gpufake_machine(pytestconfig: pytest.Config) -> Machine:
    """The machine, whose report covers the current test. Without --gpufake, the test is skipped."""
    if (watcher := pytestconfig.pluginmanager.get_plugin(_NAME)) is None:
        pytest.skip("needs --gpufake")
    machine: Machine = watcher.shared.machine
    return machine
