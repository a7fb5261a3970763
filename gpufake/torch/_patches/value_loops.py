"""Libraries' loops that a placeholder zero would cut short, or keep going for ever."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch
from torch import Tensor

from gpufake.errors import UnsupportedError
from gpufake.machine.assumptions import assumptions_of
from gpufake.machine.runtime import current
from gpufake.torch._handlers.transfers import download
from gpufake.torch._importing import when_imported
from gpufake.torch._supplying import assign
from gpufake.torch._tensors import certain

_BEAMS_GO_ON = "beam search depends on values that are not computed, so it ran to its full length"
_ONE_ROUND = "rejection sampling depends on values that are not computed, so it took one round"


def apply() -> None:
    when_imported("transformers.generation.utils", _run_beams_to_the_end)
    when_imported("transformers.generation.utils", _refuse_drafts)
    when_imported("transformers.generation.utils", _keep_from_ending)
    when_imported("torch.distributions.von_mises", _accept_first_proposals)


def _run_beams_to_the_end(module: Any) -> None:
    owner = module.GenerationMixin
    if (goes_on := getattr(owner, "_beam_search_has_unfinished_sequences", None)) is None:
        return
    search = owner._beam_search

    def goes_on_if_unknown(*args: Any, **kwargs: Any) -> Any:
        verdict = goes_on(*args, **kwargs)
        # It is known at the limit of length.
        if certain(verdict) is not None or current().runtime.limits.is_real:
            return verdict
        download(verdict, "Tensor.item")
        current().runtime.note("placeholder", "warning", _BEAMS_GO_ON)
        return True

    @functools.wraps(search)
    def search_to_full_length(*args: Any, **kwargs: Any) -> Any:
        result = search(*args, **kwargs)
        sequences = result if isinstance(result, Tensor) else result.sequences
        if sequences.size(1):
            return result
        # They were trimmed to a length that was a placeholder, by a view.
        given = inspect.signature(search).bind(*args, **kwargs).arguments
        length = given["generation_config"].max_length
        if isinstance(result, Tensor):
            return _untrimmed(result, length)
        result.sequences = _untrimmed(sequences, length)
        result.beam_indices = _untrimmed(result.beam_indices, length - given["input_ids"].size(1))
        return result

    assign(
        owner,
        _beam_search_has_unfinished_sequences=staticmethod(goes_on_if_unknown),
        _beam_search=search_to_full_length,
    )


def _untrimmed(rows: Tensor, length: int) -> Tensor:
    return rows.as_strided((len(rows), length), rows.stride())


def _refuse_drafts(module: Any) -> None:
    if (decode := getattr(module.GenerationMixin, "_assisted_decoding", None)) is None:
        return

    @functools.wraps(decode)
    def decode_on_host(model: Any, input_ids: Tensor, *args: Any, **kwargs: Any) -> Any:
        if input_ids.is_cuda and not current().runtime.limits.is_real:
            reason = "how many drafted tokens are accepted depends on values that are not computed"
            raise UnsupportedError("assisted generation", reason)
        return decode(model, input_ids, *args, **kwargs)

    module.GenerationMixin._assisted_decoding = decode_on_host


def _accept_first_proposals(module: Any) -> None:
    sample = module._rejection_sample

    def sample_once(loc: Tensor, concentration: Tensor, proposal: Tensor, x: Tensor) -> Any:
        if not x.is_cuda or current().runtime.limits.is_real:
            return sample(loc, concentration, proposal, x)
        current().runtime.note("estimate", "note", _ONE_ROUND)
        return torch.rand((3, *x.shape), dtype=loc.dtype, device=x.device)[0] + loc

    module._rejection_sample = sample_once


def _keep_from_ending(module: Any) -> None:
    generate = module.GenerationMixin.generate

    @functools.wraps(generate)
    def generate_without_ending(model: Any, *args: Any, **kwargs: Any) -> Any:
        settings = kwargs.get("generation_config"), getattr(model, "generation_config", None)
        endings = kwargs.get("eos_token_id"), *(getattr(s, "eos_token_id", None) for s in settings)
        listed = [each if isinstance(each, list | tuple) else [each] for each in endings]
        assumptions = assumptions_of(current().runtime)
        before = assumptions.avoided
        assumptions.avoided = {token for each in listed for token in each if type(token) is int}
        try:
            return generate(model, *args, **kwargs)
        finally:
            assumptions.avoided = before

    module.GenerationMixin.generate = generate_without_ending
