"""`ndarray.flags`."""

from __future__ import annotations

from gpufake.meta.layout import TensorMeta

_KEYS = ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA")


class Flags:
    def __init__(self, meta: TensorMeta, owndata: bool) -> None:
        self._layout = meta
        self._owndata = owndata

    @property
    def c_contiguous(self) -> bool:
        return self._layout.c_contiguous

    @property
    def f_contiguous(self) -> bool:
        return self._layout.f_contiguous

    @property
    def owndata(self) -> bool:
        return self._owndata

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.c_contiguous or self.f_contiguous

    def __getitem__(self, name: str) -> bool:
        if name not in _KEYS:
            raise KeyError(f"{name} is not defined for cupy.ndarray.flags")
        return bool(getattr(self, name.lower()))

    def __repr__(self) -> str:
        return "\n".join(f"  {name} : {self[name]}" for name in _KEYS)
