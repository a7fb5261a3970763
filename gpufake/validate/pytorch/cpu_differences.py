"""Where CUDA differs from the CPU, and gpufake follows CUDA. None applies against `torch-cuda`.

Such cases count as skipped, never as agreed. Each is listed in
docs/reference/validating-pytorch.md, and is as narrow as its cause.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from gpufake.validate.cases import Case, Host, walk
from gpufake.validate.comparing import Difference
from gpufake.validate.observing import Observation
from gpufake.validate.operations import name_matches
from gpufake.validate.pytorch.catalogue import family_of

#: The last argument is gpufake's observation.
_Test: TypeAlias = Callable[[Case, Difference, Observation], bool]
_INTEGER = "for '(Byte|Char|Short|Int|Long)'"


class CpuDifference(NamedTuple):
    reason: str
    #: Patterns as in `--ops`.
    operations: str
    applies: _Test


def _only_cuda_raises(pattern: str) -> _Test:
    return lambda case, difference, ours: (
        difference.aspect == "exception" and bool(re.search(pattern, difference.actual))
    )


def _only_cpu_raises(pattern: str) -> _Test:
    return lambda case, difference, ours: (
        difference.aspect == "exception" and bool(re.search(pattern, difference.expected))
    )


def _fails_an_assertion(case: Case, difference: Difference, ours: Observation) -> bool:
    return "asserts" in ours and difference.aspect == "exception" and "raises" not in ours


def _is_of_saved_statistics(case: Case, difference: Difference, ours: Observation) -> bool:
    if not re.fullmatch(r"result(\[0\])?\[[12]\]", difference.place):
        return False
    sides = difference.expected, difference.actual
    is_empty = difference.aspect == "shape" and bool(difference.expected == [0])
    return is_empty or sides in [("float16", "float32"), ("bfloat16", "float32")]


def _is_of_a_converted_operand(case: Case, difference: Difference, ours: Observation) -> bool:
    """Only where some operand is not of the common type."""
    if difference.aspect != "strides":
        return False
    dtypes = {array.dtype for array in case.inputs()}
    dtypes |= {node.dtype for node in walk(case.call) if isinstance(node, Host)}
    result = ours["result"][0] if isinstance(ours["result"], list) else ours["result"]
    return len(dtypes | ({result["dtype"]} - {"bool"})) > 1


def _is_of_a_host_operand(case: Case, difference: Difference, ours: Observation) -> bool:
    has_one = any(isinstance(node, Host) for node in walk(case.call))
    return has_one and _only_cuda_raises("on the same device")(case, difference, ours)


def _is_of_a_gradient_s_strides(case: Case, difference: Difference, ours: Observation) -> bool:
    """Only the reduction of a whole tensor has one result, and so this place for its gradient."""
    is_gradient = difference.place == "result[1][0]" and isinstance(ours["result"][0], dict)
    return difference.aspect == "strides" and is_gradient


def _is_of_an_empty_bfloat16_result(case: Case, difference: Difference, ours: Observation) -> bool:
    is_bfloat16 = all(array.dtype == "bfloat16" for array in case.inputs())
    return is_bfloat16 and _only_cuda_raises(r"output size \[[^-]*\b0\b")(case, difference, ours)


def _is_of_an_empty_input_s_type(case: Case, difference: Difference, ours: Observation) -> bool:
    is_empty = all(0 in array.shape for array in case.inputs())
    return is_empty and _only_cpu_raises("not implemented for")(case, difference, ours)


CPU_DIFFERENCES = [
    CpuDifference(
        "A bad index or probability raises on the CPU, and fails an assertion later on a GPU",
        "gather,scatter*,index*,take,put,multinomial",
        _fails_an_assertion,
    ),
    CpuDifference(
        "CUDA does not have this operator",
        "histogram,histogramdd,sparse.mm.reduce,embedding_bag",
        _only_cuda_raises(
            "Could not run 'aten::(_?histogram|_sparse_mm_reduce)|cuda_max.* 'BFloat16'"
        ),
    ),
    CpuDifference(
        "CUDA's only least-squares driver is `gels`",
        "lstsq,lstsq.grad_oriented",
        _only_cuda_raises("`driver` other than `gels`"),
    ),
    CpuDifference(
        "CUDA's norms save their statistics in evaluation too, and in float32 for 16-bit inputs",
        "native_batch_norm,_native_batch_norm_legit,_batch_norm_with_update,native_layer_norm",
        _is_of_saved_statistics,
    ),
    CpuDifference(
        "The CPU lays a result out like its operands' copies in the common type; CUDA makes none",
        "pointwise",
        _is_of_a_converted_operand,
    ),
    CpuDifference(
        "Some operators refuse a CPU tensor beside CUDA ones, even if it has no axes",
        "pointwise",
        _is_of_a_host_operand,
    ),
    CpuDifference(
        "CUDA cannot differentiate a bias that has no weight",
        "batch_norm,instance_norm,native_batch_norm,_native_batch_norm_legit",
        _only_cuda_raises("a bias without a weight"),
    ),
    CpuDifference(
        "CUDA converts some parameters and statistics of other types",
        "batch_norm,instance_norm",
        _only_cpu_raises("expected scalar type|mixed dtype|needs_dynamic_casting"),
    ),
    CpuDifference(
        "The CPU does not have the stages of `SyncBatchNorm`",
        "batch_norm_stats,batch_norm_gather_stats*,batch_norm_elemt,batch_norm_backward_*",
        _only_cpu_raises("Could not run 'aten::batch_norm_"),
    ),
    CpuDifference(
        "CUDA cannot unscale bfloat16 gradients",
        "_amp_foreach_non_finite_check_and_unscale_",
        _only_cuda_raises("for 'BFloat16'"),
    ),
    CpuDifference(
        "CUDA has no kernel for integers",
        "matmul,convolution,pooling",
        _only_cuda_raises(_INTEGER),
    ),
    CpuDifference(
        "The CPU converts a bias of another type",
        "convolution",
        _only_cuda_raises("and bias type"),
    ),
    CpuDifference(
        "The CPU lets an empty result through in bfloat16 alone; its other types raise",
        "conv_transpose*",
        _is_of_an_empty_bfloat16_result,
    ),
    CpuDifference(
        "The CPU has no kernel for this type",
        "avg_pool3d,abs,abs_,median,nanmedian,nansum,pointwise,interpolate",
        _only_cpu_raises(
            "avg_pool3d.* for '(Half|BFloat16)'|(abs|median)_cpu.* for 'Bool'|nansum on CPU"
            "|'ComplexHalf'|compute_index_ranges_weights.* for '(Half|BFloat16)'"
        ),
    ),
    CpuDifference(
        "CUDA launches no kernel for an empty input, and so takes any type",
        "median,nanmedian,kthvalue",
        _is_of_an_empty_input_s_type,
    ),
    CpuDifference(
        "The CPU does not have `out_dtype`",
        "matmul",
        _only_cpu_raises(r"Could not run 'aten::\w+\.dtype"),
    ),
    CpuDifference(
        "The CPU has no attention for packed sequences",
        "attention",
        _only_cpu_raises("Could not run 'aten::_(flash|cudnn|efficient)_attention_forward"),
    ),
    CpuDifference(
        "The CPU turns a number that is too large for float16 into infinity; CUDA raises",
        "torch.where",
        _only_cuda_raises("Half without overflow"),
    ),
    CpuDifference(
        "CUDA has its own formula for the gradient, which gives it other strides",
        "torch.max,torch.min",
        _is_of_a_gradient_s_strides,
    ),
]


def reason_for(case: Case, difference: Difference, ours: Observation) -> str | None:
    family = family_of(case.operation)
    for known in CPU_DIFFERENCES:
        is_named = name_matches(case.operation, family, known.operations)
        if is_named and known.applies(case, difference, ours):
            return known.reason
    return None
