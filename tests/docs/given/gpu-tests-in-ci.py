import cupy as cp
import pytest  # noqa: F401


def step():
    return cp.ones(2**20) * 2
