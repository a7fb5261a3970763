"""Whether a device's verdict on memory turns on an estimate, and the words that say so."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

from gpufake.analysis.findings import Finding
from gpufake.analysis.memory_figures import Exhaustion, Headroom
from gpufake.machine.profiles import GpuProfile
from gpufake.report.formatting import format_bytes
from gpufake.sites import Site

#: An estimate may be off by one part in this many, as the published sizes of contexts are.
_PRECISION: Final = 4
#: For cuDNN's kernels and its search for plans. The timm models that did not fit an RTX 3090 are
#: predicted to leave up to this much of it unused.
_CONVOLUTION_MARGIN_BYTES: Final = 2 * 2**30
#: Opens the `may-not-fit` finding that comes from symbolic sizes, and not from an estimate.
AT_THEIR_HINTS: Final = "with symbols at their hints or upper bounds"
_ADVICE: Final = "Leave more memory unused, or try it on the GPU before you rely on it."


@dataclass(frozen=True)
class Margin:
    """A device's memory at its fullest, beside the estimates that have a part in it."""

    #: What is left of the memory after the context and NCCL.
    usable_bytes: int
    #: How much smaller that could have been.
    spare_bytes: int
    context_bytes: int
    nccl_bytes: int = 0
    #: The largest workspace whose size is an estimate.
    workspace_bytes: int = 0
    has_convolved: bool = False
    #: The largest workspace that a convolution had to do without, and its line.
    refusal: tuple[int, Site] | None = None

    @classmethod
    def of(cls, profile: GpuProfile, headroom: Headroom, peak_allocated: int) -> Margin:
        usable = profile.memory_bytes - profile.context_bytes - headroom.nccl_bytes
        spare = min(headroom.least_obtainable, usable - int(peak_allocated))
        return cls(
            usable,
            # Managed memory and symbolic sizes count as allocated, but take none of the device's.
            max(spare, headroom.least_free, 0),
            profile.context_bytes,
            headroom.nccl_bytes,
            headroom.workspace_bytes,
            headroom.has_convolved,
            headroom.refusal,
        )

    @property
    def error_bytes(self) -> int:
        """How far the estimates may be off, either way."""
        return (self.context_bytes + self.nccl_bytes + self.workspace_bytes) // _PRECISION

    @property
    def margin_bytes(self) -> int:
        """How much has to be spare for a plain "fits"."""
        return self.error_bytes + _CONVOLUTION_MARGIN_BYTES * self.has_convolved

    @property
    def is_tight(self) -> bool:
        return self.refusal is not None or self.spare_bytes < self.margin_bytes

    def near_miss(self, exhaustion: Exhaustion) -> int | None:
        """By how much an allocation failed, if other estimates could have let it through."""
        short = int(exhaustion.reserved + exhaustion.requested) - self.usable_bytes
        # Where the fragments lie depends on the workspaces that came and went.
        fragments = int(exhaustion.reserved - exhaustion.allocated) if self.workspace_bytes else 0
        return short if 0 < short <= max(self.error_bytes, fragments) else None

    def estimates(self) -> str:
        sizes = {
            "the CUDA context": self.context_bytes,
            "NCCL": self.nccl_bytes,
            "the largest workspace": self.workspace_bytes,
        }
        return ", ".join(f"{format_bytes(n)} for {name}" for name, n in sizes.items() if n)

    def findings(self, device: str, peak_site: Site) -> Iterator[Finding]:
        if self.spare_bytes < self.margin_bytes:
            message = (
                f"{device} has {format_bytes(self.spare_bytes)} to spare, "
                f"and the estimates call for a margin of {format_bytes(self.margin_bytes)}"
            )
            cudnn = " Convolutions widen the margin." * self.has_convolved
            advice = f"The estimates are {self.estimates()}.{cudnn}\n{_ADVICE}"
            yield Finding("may-not-fit", "warning", message, (peak_site,), advice=advice)
        if self.refusal is not None:
            message = (
                f"{device} has no room for cuDNN's workspace, "
                f"estimated at {format_bytes(self.refusal[0])}"
            )
            advice = (
                "The convolution runs only if cuDNN has a plan that needs less, "
                f"which is often slower than predicted.\n{_ADVICE}"
            )
            yield Finding("may-not-fit", "warning", message, (self.refusal[1],), advice=advice)

    def to_dict(self) -> dict[str, Any]:
        return {
            "is_tight": self.is_tight,
            "usable_bytes": self.usable_bytes,
            "spare_bytes": self.spare_bytes,
            "margin_bytes": self.margin_bytes,
            "context_bytes": self.context_bytes,
            "nccl_bytes": self.nccl_bytes,
            "workspace_bytes": self.workspace_bytes,
            "refused_workspace_bytes": self.refusal[0] if self.refusal else 0,
        }
