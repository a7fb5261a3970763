import contextlib

import pytest

from gpufake.validate.oracles import open_oracle


@pytest.fixture(scope="session")
def cupy_host():
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    with contextlib.closing(open_oracle("cupy-host", jobs=1)) as oracle:
        yield oracle
