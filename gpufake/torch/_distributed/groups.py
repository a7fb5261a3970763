"""Makes process groups with no NCCL and no network.

PyTorch's own bookkeeping runs unchanged. Its do-nothing backend takes NCCL's place, and is never
asked for a collective, since the operators are taken over before they reach it.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
import zlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine.ranks import link
from gpufake.machine.ranks.calls import Call, Need
from gpufake.torch._attachment import register_kernel
from gpufake.torch._distributed import communicators, work, worlds
from gpufake.torch._distributed.collectives import KERNELS
from gpufake.torch._distributed.nccl_backend import (
    NCCL_TIMEOUT,
    ProcessGroupNCCL,
    StandIn,
    patch_backend,
)
from gpufake.torch._distributed.remote_store import remote_store
from gpufake.torch._distributed.work import native
from gpufake.torch._handlers.transfers import copying_back
from gpufake.torch._loading import shim
from gpufake.torch._supplying import assign, do_nothing, replacing_everywhere, supply, wrap
from gpufake.torch._versions import NCCL_RELEASE

c10d: Any = sys.modules["torch.distributed.distributed_c10d"]
_rendezvous: Any = sys.modules["torch.distributed.rendezvous"]
# Packed as PyTorch packs it.
_NCCL_VERSION = NCCL_RELEASE[0] << 32 | NCCL_RELEASE[1] << 16 | NCCL_RELEASE[2]
_PROCESS_GROUP = "c10d.ProcessGroup"


def replace(name: str, replacement: object) -> None:
    """In every module of torch.distributed that has imported it."""
    original = getattr(c10d, name)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.distributed") and vars(module).get(name) is original:
            setattr(module, name, replacement)


def is_modelled(group: Any) -> bool:
    backends = (group._get_backend(device) for device in group._device_types)
    return any(isinstance(backend, native.FakeProcessGroup) for backend in backends)


class ProcessGroupGloo(metaclass=StandIn):
    """A real one would wait on the network for ranks that do not exist."""


def _register(name: str, key: str, kernel: Callable[..., Any]) -> None:
    schema = torch._C._get_schema(f"c10d::{name}", "")
    place = next(
        i for i, each in enumerate(schema.arguments) if str(each.type).endswith(_PROCESS_GROUP)
    )

    def unboxing(*args: Any) -> Any:
        group = native.ProcessGroup.unbox(args[place])
        # This raises PyTorch's own error if the group has no backend for the device.
        if not isinstance(group._get_backend(torch.device(key.lower())), native.FakeProcessGroup):
            raise UnsupportedError(f"c10d::{name} on a group that is not NCCL's")
        with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
            return kernel(*args[:place], group, *args[place + 1 :])

    register_kernel(f"c10d::{name}", unboxing, key)


@functools.cache
def _model_gloo() -> None:
    c10d.ProcessGroupGloo = ProcessGroupGloo
    for name, kernel in KERNELS.items():
        _register(name, "CPU", kernel)


def _store_at(host: object, port: object, *_: Any, **__: Any) -> Any:
    """In the place of a TCPStore, which would listen on every interface, or look for a cluster."""
    if link.active is None:
        return native.HashStore()
    if link.REMOTE_VARIABLE in os.environ:
        return remote_store()
    return native.PrefixStore(
        str(port), native.FileStore(os.path.join(link.active.folder, "store"), -1)
    )


class _StoreStandIn(type):
    def __call__(cls, host_name: str, port: int, *args: Any, **kwargs: Any) -> Any:
        return _store_at(host_name, port)


class TCPStore(metaclass=_StoreStandIn):
    pass


def _without_network(initialize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialize)
    def init_process_group(*args: Any, **kwargs: Any) -> None:
        given = inspect.signature(initialize).bind(*args, **kwargs).arguments
        backend = str(given.get("backend") or "nccl").lower()
        if "nccl" not in backend and ("gloo" not in backend or link.active is None):
            return initialize(*args, **kwargs)
        _model_gloo()
        c10d._store_based_barrier = do_nothing
        _rendezvous._create_c10d_store = _store_at
        # PyTorch's hook only labels each rank's traceback, and would hide gpufake's own.
        hook = sys.excepthook
        initialize(*args, **kwargs)
        sys.excepthook = hook
        method = given.get("init_method") or "env://"
        address = (
            os.environ.get("MASTER_PORT", "")
            if method.startswith("env")
            else method.partition("?")[0]
        )
        worlds.join("a store" if given.get("store") else address.rpartition(":")[2])
        group = c10d._get_default_group()
        device = group.bound_device_id
        if device is not None and device.type == "cuda" and "nccl" in backend:
            communicators.connect(group.group_name, device.index)
        return None

    return init_process_group


def _freeing_communicators(destroy: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(destroy)
    def destroy_process_group(*args: Any, **kwargs: Any) -> None:
        destroy(*args, **kwargs)
        if not c10d.is_initialized():
            worlds.leave()
        communicators.keep_only(set(c10d._world.pg_names.values()))

    return destroy_process_group


def _split_group(
    parent_pg: Any = None,
    split_ranks: list[list[int]] | None = None,
    timeout: timedelta | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
    backend: str | None = None,
) -> Any:
    """With no communicator to split, a new group is the same thing."""
    if not split_ranks:
        raise ValueError("split_ranks cannot be None or empty")
    parent = parent_pg or c10d._get_default_group()
    if not c10d._get_default_group().bound_device_id:
        raise RuntimeError(
            "No device associated with the default pg, not safe to split any process groups"
        )
    for ranks in split_ranks:
        if parent.rank() in ranks:
            members = [c10d.get_global_rank(parent, rank) for rank in ranks]
            backend = backend or c10d.get_backend(parent)
            return c10d.new_group(
                members,
                timeout,
                backend,
                pg_options,
                use_local_synchronization=True,
                group_desc=group_desc,
            )
    return None


def _verify_parameters(verify: Callable[..., None]) -> Callable[..., None]:
    """DDP compares its model with the other ranks'."""

    def verify_unless_modelled(group: Any, tensors: Any, *args: Any, **kwargs: Any) -> None:
        if not is_modelled(group):
            verify(group, tensors, *args, **kwargs)
            return
        shapes = zlib.crc32(repr([(each.shape, each.stride()) for each in tensors]).encode())
        count = sum(each.numel() for each in tensors)
        terms = {"parameters": f"{count:,} in {len(tensors):,} tensors, layout {shapes:08x}"}
        ranks = worlds.group_of(group, not tensors[0].is_cuda)
        pending = worlds.world().post(Call(ranks, "DistributedDataParallel", terms), None)
        worlds.world().complete(pending, Need.HOST, None)

    return verify_unless_modelled


def _share_state(share: Callable[..., None]) -> Callable[..., None]:
    """DDP broadcasts a flat copy of the model, and every rank copies it back, even the source."""

    @functools.wraps(share)
    def share_from_source(module: torch.nn.Module, process_group: Any, **options: Any) -> None:
        is_source = options["src"] == process_group.rank()
        with copying_back([*module.parameters(), *module.buffers()] if is_source else ()):
            share(module, process_group, **options)

    return share_from_source


def _in_one_batch(start: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with work.batching():
        return start(*args, **kwargs)


def patch_groups() -> None:
    if link.active is not None:
        _rendezvous._create_c10d_store = _store_at
        assign(torch.distributed, TCPStore=TCPStore)
        os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    with replacing_everywhere(c10d, "batch_isend_irecv"):
        wrap(c10d, "batch_isend_irecv", _in_one_batch)
    for name, kernel in KERNELS.items():
        _register(name, "CUDA", kernel)
    assign(c10d, _NCCL_AVAILABLE=True, default_pg_nccl_timeout=NCCL_TIMEOUT)
    supply("_nccl_", version=lambda: _NCCL_VERSION, version_suffix=lambda: b"")
    for module in (c10d, torch.distributed, native):
        assign(module, ProcessGroupNCCL=ProcessGroupNCCL)
    for name in ("ProcessGroupNCCL2", "ProcessGroupNCCLLazy"):
        if hasattr(c10d, name):
            setattr(c10d, name, ProcessGroupNCCL)
    replace("init_process_group", _without_network(c10d.init_process_group))
    replace("destroy_process_group", _freeing_communicators(c10d.destroy_process_group))
    replace("split_group", _split_group)
    patch_backend()
    assign(
        native.FakeProcessGroup,
        _set_sequence_number_for_group=do_nothing,
        eager_connect_single_device=do_nothing,
        supports_splitting=False,
    )
    assign(
        native.ProcessGroup, _start_coalescing=do_nothing, _end_coalescing=work.everything_so_far
    )
    verify = _verify_parameters(native._verify_params_across_processes)
    assign(torch.distributed, _verify_params_across_processes=verify)
    ddp: Any = importlib.import_module("torch.nn.parallel.distributed")
    ddp._sync_module_states = _share_state(ddp._sync_module_states)
    shim.gpufake_replace_ddp_timer()
    assign(native.Logger, set_runtime_stats_and_log=do_nothing)
