__all__: list[str] = []
from gpufake.cupy._core.views import broadcast_to

__all__ = ["broadcast_to"]
