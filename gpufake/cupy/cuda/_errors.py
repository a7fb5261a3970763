"""The exceptions that CUDA's status codes turn into."""

from __future__ import annotations

import re
from typing import Any, Final

from gpufake.errors import DeviceMemoryError
from gpufake.machine.capture import DESCRIPTIONS, Status

INVALID_VALUE: Final = 1
MEMORY_ALLOCATION: Final = 2
INVALID_CHANNEL_DESCRIPTOR: Final = 20
INVALID_DIRECTION: Final = 21
INVALID_FILTER_SETTING: Final = 26
INVALID_NORM_SETTING: Final = 27
INVALID_DEVICE: Final = 101
INVALID_IMAGE: Final = 200
PEER_ACCESS_UNSUPPORTED: Final = 217
FILE_NOT_FOUND: Final = 301
INVALID_HANDLE: Final = 400
NOT_FOUND: Final = 500
PEER_ACCESS_ALREADY_ENABLED: Final = 704
PEER_ACCESS_NOT_ENABLED: Final = 705
ASSERT: Final = 710
ALREADY_REGISTERED: Final = 712
NOT_REGISTERED: Final = 713
LAUNCH_FAILED: Final = 719
COOPERATIVE_LAUNCH_TOO_LARGE: Final = 720

_RUNTIME_MESSAGES = {
    0: "cudaSuccess: no error",
    1: "cudaErrorInvalidValue: invalid argument",
    2: "cudaErrorMemoryAllocation: out of memory",
    9: "cudaErrorInvalidConfiguration: invalid configuration argument",
    20: "cudaErrorInvalidChannelDescriptor: invalid channel descriptor",
    21: "cudaErrorInvalidMemcpyDirection: invalid copy direction for memcpy",
    26: "cudaErrorInvalidFilterSetting: linear filtering not supported for non-float type",
    27: "cudaErrorInvalidNormSetting: read as normalized float not supported for data type",
    100: "cudaErrorNoDevice: no CUDA-capable device is detected",
    101: "cudaErrorInvalidDevice: invalid device ordinal",
    217: "cudaErrorPeerAccessUnsupported: peer access is not supported between these two devices",
    400: "cudaErrorInvalidResourceHandle: invalid resource handle",
    600: "cudaErrorNotReady: device not ready",
    700: "cudaErrorIllegalAddress: an illegal memory access was encountered",
    704: "cudaErrorPeerAccessAlreadyEnabled: peer access is already enabled",
    705: "cudaErrorPeerAccessNotEnabled: peer access has not been enabled",
    710: "cudaErrorAssert: device-side assert triggered",
    712: "cudaErrorHostMemoryAlreadyRegistered: "
    "part or all of the requested memory range is already mapped",
    713: "cudaErrorHostMemoryNotRegistered: "
    "pointer does not correspond to a registered memory region",
    719: "cudaErrorLaunchFailure: unspecified launch failure",
}
_DRIVER_MESSAGES = {
    0: "CUDA_SUCCESS: no error",
    1: "CUDA_ERROR_INVALID_VALUE: invalid argument",
    2: "CUDA_ERROR_OUT_OF_MEMORY: out of memory",
    200: "CUDA_ERROR_INVALID_IMAGE: device kernel image is invalid",
    301: "CUDA_ERROR_FILE_NOT_FOUND: file not found",
    400: "CUDA_ERROR_INVALID_HANDLE: invalid resource handle",
    500: "CUDA_ERROR_NOT_FOUND: named symbol not found",
    700: "CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered",
    701: "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: too many resources requested for launch",
    720: "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: too many blocks in cooperative launch",
}
for _status in Status:
    _RUNTIME_MESSAGES[_status] = f"cudaError{_status.name}: {DESCRIPTIONS[_status]}"
    _words = re.sub("(?=[A-Z])", "_", _status.name).upper()
    _DRIVER_MESSAGES[_status] = f"CUDA_ERROR{_words}: {DESCRIPTIONS[_status]}"


class _StatusError(RuntimeError):
    _messages: dict[int, str]

    def __init__(self, status: int) -> None:
        super().__init__(self._messages.get(status, f"CUDA status {status}"))
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status,)


class CUDARuntimeError(_StatusError):
    _messages = _RUNTIME_MESSAGES


class CUDADriverError(_StatusError):
    _messages = _DRIVER_MESSAGES


def driver_error(status: int, reason: str) -> CUDADriverError:
    error = CUDADriverError(status)
    error.add_note(reason)
    return error


class CUDAMallocError(CUDARuntimeError, DeviceMemoryError):
    """cudaMalloc failed with no pool in front of it. Reports count it as running out of memory."""
