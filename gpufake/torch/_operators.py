"""PyTorch's operators: what their schemas say, and which of them have a CUDA kernel."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

from gpufake.rules import registry
from gpufake.rules.aten.base import NAMESPACE

#: The shim has these in C++.
_IN_SHIM = frozenset(
    {
        "empty.memory_format",
        "empty_strided",
        "resize_",
        "set_",
        "set_.source_Storage_storage_offset",
    }
)
_METADATA_ONLY = frozenset({"is_set_to", "set_.source_Storage", "set_.source_Tensor"})
_FLOATS_NEVER_MATTER = re.compile(r"_foreach_(?!norm|pow)|_fused_(adam|sgd|adagrad)|_amp_")
_FLOATS_MAY_OVERFLOW = re.compile(r"clamp|masked_fill|fill|pow|softshrink")
_NEEDS_ONLY_INPUT_SHAPE = re.compile(r"(_pad\dd|_pool\dd(_with_indices)?|nll_loss(2d)?)_backward\b")


class Operator:
    """There is one for each overload. Most are never called, so nearly everything is lazy."""

    def __init__(self, qualified_name: str) -> None:
        self.qualified_name = qualified_name
        #: As in "add.Tensor".
        self.name = qualified_name.removeprefix(NAMESPACE)

    def __repr__(self) -> str:
        return self.qualified_name

    @cached_property
    def overload(self) -> Any:
        namespace, _, name = self.qualified_name.partition("::")
        packet, _, overload = name.partition(".")
        return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")

    @cached_property
    def schema(self) -> Any:
        name, _, overload = self.qualified_name.partition(".")
        return torch._C._get_schema(name, overload)

    @cached_property
    def arguments(self) -> list[Any]:
        return list(self.schema.arguments)

    @cached_property
    def written(self) -> list[str]:
        """The names of the arguments that it writes."""
        return [
            each.name for each in self.arguments if each.alias_info and each.alias_info.is_write
        ]

    @cached_property
    def outs(self) -> list[str]:
        return [each.name for each in self.arguments if each.is_out]

    @cached_property
    def kept_on_device(self) -> list[str]:
        """The arguments for which CUDA's wrapper refuses a CPU tensor, even one with no axes."""
        if self.name not in _with_device_checks():
            return []
        return [each.name for each in self.arguments if each.is_out or not each.kwarg_only]

    @cached_property
    def form(self) -> str:
        is_in_place = re.search(r"[^_]_$|^__i\w+__$", self.schema.name.partition("::")[2])
        return "out" if self.outs else "in-place" if is_in_place else "functional"

    @cached_property
    def functional(self) -> Operator | None:
        """The operator that takes the same inputs and returns new tensors."""
        if self.form == "functional":
            return None
        name = self.schema.name
        if self.form == "in-place":
            name = name.replace("::__i", "::__") if name.endswith("__") else name[:-1]
        for schema in torch._C._jit_get_schemas_for_operator(name):
            is_functional = not any(each.is_out for each in schema.arguments)
            if is_functional and _input_types(schema) == _input_types(self.schema):
                return operator_named(f"{name}.{schema.overload_name}".removesuffix("."))
        return None

    @cached_property
    def touches_no_data(self) -> bool:
        returns = self.schema.returns
        is_view = any(each.alias_info and not each.alias_info.is_write for each in returns)
        return is_view or self.name in _METADATA_ONLY

    @cached_property
    def ignores_floats(self) -> bool:
        """Its floats, such as a learning rate, change only values, so stay out of the memo."""
        is_pointwise = torch.Tag.pointwise in self.overload.tags
        if is_pointwise:
            return not _FLOATS_MAY_OVERFLOW.search(self.name)
        return bool(_FLOATS_NEVER_MATTER.match(self.name))

    @cached_property
    def bumps_versions(self) -> bool:
        """Autograd leaves that to the kernel for a list, and the fused optimizers leave it out."""
        return self.form == "in-place" and self.name.startswith("_foreach_")

    @property
    def ignores_input_values(self) -> bool:
        """It is a backward pass that takes only the layout of `self`, its second argument."""
        return bool(_NEEDS_ONLY_INPUT_SHAPE.search(self.name))

    @cached_property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.overload.tags

    def overload_for(self, args: Sequence[Any]) -> Any:
        """A wrapped number reaches Python as a plain one, which few overloads take for a tensor."""
        has_number = any(
            isinstance(value, int | float | complex) and isinstance(each.type, torch.TensorType)
            for each, value in zip(self.arguments, args, strict=False)
        )
        return self.overload.overloadpacket if has_number else self.overload

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Every argument by name, in the schema's order. Kernels are not given the defaults."""
        given = dict(zip((each.name for each in self.arguments), args, strict=False)) | kwargs
        return {each.name: given.get(each.name, each.default_value) for each in self.arguments}


def _input_types(schema: Any) -> list[str]:
    return [str(each.type) for each in schema.arguments if not each.is_out]


@cache
def operator_named(name: str) -> Operator:
    """A name with no namespace is ATen's."""
    return Operator(name) if "::" in name else operator_named(NAMESPACE + name)


def cuda_operators(handled: Collection[str]) -> Iterator[Operator]:
    """Those with a CUDA kernel, and any others that we have a rule or a handler for.

    The rest are composites. They keep PyTorch's own code, and so make the temporaries that they
    make on a GPU.
    """
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    existing = set(torch._C._dispatch_get_all_op_names())
    names = {NAMESPACE + name for name in [*declared_for("CUDA"), *handled]}
    names |= {name for name in registry.operators() if name.startswith(NAMESPACE)}
    names |= {name for name in existing if has_kernel(name, "CUDA") and _is_defined(name)}
    for name in sorted(names & existing):
        if (operator := operator_named(name)).name not in _IN_SHIM:
            yield operator


def _is_defined(qualified_name: str) -> bool:
    """A library may register a kernel for an operator that nothing has defined."""
    name, _, overload = qualified_name.partition(".")
    try:
        torch._C._dispatch_find_schema_or_throw(name, overload)
    except RuntimeError:
        return False
    return True


def declared_for(key: str) -> set[str]:
    """From the declarations that every wheel ships, since a CPU wheel registers no CUDA kernel."""
    declarations = _declarations()
    direct = {name for name, (keys, _) in declarations.items() if key in keys}
    # A delegate's kernel serves only dense tensors.
    delegating = (name for name, (_, to) in declarations.items() if key == "CUDA" and to in direct)
    return direct.union(delegating)


@cache
def _with_device_checks() -> set[str]:
    unchecked = {name for name, entry in _entries() if "\n  device_check: NoCheck" in entry}
    return declared_for("CUDA") - unchecked


def _entries() -> Iterator[tuple[str, str]]:
    path = Path(torch.__file__).parents[1] / "torchgen/packaged/ATen/native/native_functions.yaml"
    for entry in path.read_text(encoding="utf-8").split("\n- func: ")[1:]:
        yield entry.partition("(")[0], entry


@cache
def _declarations() -> dict[str, tuple[list[str], str | None]]:
    """For each operator, the dispatch keys that have a kernel, and the operator it delegates to."""
    declarations = {}
    for name, entry in _entries():
        keys = ",".join(re.findall(r"\n +([A-Z][\w, ]*):", entry)).replace(" ", "").split(",")
        keys += ["CUDA"] * ("  ufunc_inner_loop:" in entry)
        delegate = re.search(r"structured_delegate: (\S+)", entry)
        declarations[name] = keys, delegate[1] if delegate else None
    return declarations
