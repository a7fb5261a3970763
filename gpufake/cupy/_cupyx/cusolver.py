"""`cupyx.cusolver`: which of cuSOLVER's routines a program may count on."""

from gpufake.cupy import cuda

_EVERYWHERE = "csrlsvqr geev gesvda gesvdj gesvdjBatched potrfBatched potrsBatched syevj"
_SINCE_VOLTA = ("gels", "gesv")


def check_availability(name: str) -> bool:
    if name in _SINCE_VOLTA:
        return int(cuda.Device().compute_capability) >= 70
    if name not in _EVERYWHERE.split():
        raise ValueError(f"No available version information specified for {name}")
    return True
