"""`cupy.cuda.Graph`."""

from __future__ import annotations

from typing import Any, Self

from gpufake.cupy.cuda import _handles
from gpufake.machine import graphs
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream


class Graph:
    graph: int
    graphExec: int
    _modelled: graphs.Graph

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError("a Graph can only be made by Stream.end_capture")

    @classmethod
    def _over(cls, modelled: graphs.Graph) -> Self:
        made = cls.__new__(cls)
        made._modelled = modelled
        made.graph = made.graphExec = _handles.new_graph_handle(modelled)
        return made

    def launch(self, stream: Any = None) -> None:
        self._modelled.replay(_chosen(stream))

    def upload(self, stream: Any = None) -> None:
        """It only makes the first launch faster, and that is not modelled."""
        _chosen(stream)


def _chosen(stream: Any) -> Stream:
    return current().stream if stream is None else stream._resolve()
