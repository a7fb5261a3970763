"""What numba needs to know of PyTorch's tensors, streams and device, if PyTorch is in use."""

from __future__ import annotations

import sys
from typing import Any

from gpufake.meta.storage import Storage


def _state() -> Any:
    return sys.modules.get("gpufake.torch._state")


def is_tensor(value: object) -> bool:
    return _state() is not None and isinstance(value, sys.modules["torch"].Tensor)


def storage_holding(address: int) -> Storage | None:
    if (state := _state()) is None:
        return None
    state.collect_released()
    live: dict[int, Storage] = state.live
    return live.get(address) or next(
        (each for start, each in list(live.items()) if start <= address < start + each.nbytes), None
    )


def current_stream_handle(tensor: Any) -> int:
    return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)


def current_device() -> int:
    return 0 if _state() is None else int(_state().shim.gpufake_current_device())
