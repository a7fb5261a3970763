"""The main program of an oracle's worker: `python -m ... "MODULE:CLASS [ARG...]" DESCRIPTOR`."""

from __future__ import annotations

import contextlib
import pkgutil
import sys
from multiprocessing.connection import Connection

from gpufake.validate.oracles.base import OracleUnavailableError


def serve(backend_name: str, connection: Connection) -> None:
    try:
        name, *arguments = backend_name.split()
        backend = pkgutil.resolve_name(name)(*arguments)
    except OracleUnavailableError as error:
        connection.send(str(error))
        return
    connection.send(backend.provenance)
    with contextlib.suppress(EOFError, ConnectionError):  # The parent has gone.
        while True:
            for case in connection.recv():
                connection.send(backend.observe(case))


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
