"""What stands for ProcessGroupNCCL, with the options and attributes that libraries set and read.

The settings are kept, and change nothing that is modelled.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from gpufake.errors import UnsupportedError
from gpufake.torch._distributed.work import native
from gpufake.torch._supplying import assign, do_nothing, refusal
from gpufake.torch._versions import NCCL_RELEASE

NCCL_TIMEOUT = timedelta(minutes=10)
_UNSET = -(2**31)
_NO_COLOR_CHOSEN = -2
_NEED_A_COMMUNICATOR = (
    "_comm_ptr",
    "_group_start",
    "_group_end",
    "_start_time_estimate",
    "_end_time_estimate",
    "register_mem_pool",
    "deregister_mem_pool",
)


class StandIn(type):
    """For a backend's class. C++ accepts only its own backends, so these make and admit one."""

    def __call__(cls, store: Any, rank: int, size: int, *args: Any, **kwargs: Any) -> Any:
        return native.FakeProcessGroup._create_internal(rank, size)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, native.FakeProcessGroup)


# Slots make a misspelt setting raise, as it does on PyTorch's classes.
@dataclass(slots=True, eq=False)
class NCCLConfig:
    blocking: int = _UNSET
    cga_cluster_size: int = _UNSET
    min_ctas: int = _UNSET
    max_ctas: int = _UNSET
    split_share: int = _UNSET
    traffic_class: int = _UNSET
    collnet_enable: int = _UNSET
    cta_policy: int = _UNSET
    nvls_ctas: int = _UNSET
    max_p2p_peers: int = _UNSET
    net_name: str | None = None
    comm_name: str | None = None

    def unsafe_get_ptr(self) -> int:
        raise UnsupportedError("NCCLConfig.unsafe_get_ptr", "NCCL is not loaded")


@dataclass(slots=True, eq=False)
class Options:
    is_high_priority_stream: bool = False
    config: NCCLConfig = field(init=False, default_factory=NCCLConfig)
    backend: str = field(init=False, default="nccl")
    _timeout: timedelta = field(init=False, default=NCCL_TIMEOUT)
    global_ranks_in_group: list[int] = field(init=False, default_factory=list)
    group_name: str = field(init=False, default="")
    split_from: Any = field(init=False, default=None)
    split_color: int = field(init=False, default=_NO_COLOR_CHOSEN)
    enable_reconfigure: bool = field(init=False, default=False)
    use_pg_for_symm_mem_rendezvous: bool = field(init=False, default=False)

    def __copy__(self) -> Options:
        """The config is a member in C++, so even a shallow copy has its own."""
        twin = Options()
        assign(twin, **{name: getattr(self, name) for name in self.__slots__})
        twin.config = copy.copy(self.config)
        twin.global_ranks_in_group = list(self.global_ranks_in_group)
        return twin

    def __deepcopy__(self, memo: object) -> Options:
        return copy.copy(self)


class _Settings(NamedTuple):
    uid: int
    options: Options


#: A backend takes no attributes of its own. Holding it makes C++ hand back this same object.
_settings: dict[Any, _Settings] = {}


class _NcclStandIn(StandIn):
    def __call__(cls, store: Any, rank: int, size: int, *args: Any, **kwargs: Any) -> Any:
        backend = super().__call__(store, rank, size)
        given = (each for each in (*args, *kwargs.values()) if isinstance(each, Options))
        _settings[backend] = _Settings(len(_settings), next(given, Options()))
        return backend


class ProcessGroupNCCL(metaclass=_NcclStandIn):
    Options = Options
    NCCLConfig = NCCLConfig
    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = 0, 1, 2

    @staticmethod
    def get_build_nccl_version() -> tuple[int, ...]:
        return NCCL_RELEASE

    get_runtime_nccl_version = get_build_nccl_version


def _set_timeout(backend: Any, timeout: timedelta) -> None:
    if backend in _settings:
        _settings[backend].options._timeout = timeout


def patch_backend() -> None:
    """Give PyTorch's do-nothing backend the members of NCCL's."""
    own_options = native.FakeProcessGroup.options.fget

    def options(backend: Any) -> Any:
        return _settings[backend].options if backend in _settings else own_options(backend)

    assign(
        native.FakeProcessGroup,
        options=property(options),
        uid=property(lambda backend: _settings[backend].uid if backend in _settings else -1),
        _set_default_timeout=_set_timeout,
        _add_ephemeral_timeout=do_nothing,
        _set_enable_nan_check=do_nothing,
        **{
            name: refusal(f"ProcessGroupNCCL.{name}", "NCCL is not loaded")
            for name in _NEED_A_COMMUNICATOR
        },
    )
    if hasattr(native.ProcessGroup, "set_timeout"):
        assign(native.ProcessGroup, set_timeout=_setting_timeouts(native.ProcessGroup.set_timeout))


def _setting_timeouts(set_real: Any) -> Any:
    def set_timeout(group: Any, timeout: timedelta) -> None:
        backends = [group._get_backend(device) for device in group._device_types]
        if not any(isinstance(each, native.FakeProcessGroup) for each in backends):
            set_real(group, timeout)
        for backend in backends:
            _set_timeout(backend, timeout)

    return set_timeout
