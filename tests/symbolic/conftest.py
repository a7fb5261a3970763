import pytest

import gpufake


@pytest.fixture
def machine():
    with gpufake.Machine(gpus=2, values="symbolic") as made:
        yield made


@pytest.fixture
def env(machine):
    machine.shape_env.check_replay = True
    return machine.shape_env
