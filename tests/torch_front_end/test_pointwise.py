from itertools import product

import pytest
import torch
from support.torch_cpu import LAYOUTS, differences, outcome, temporary_bytes, tensor
from torch.nn import functional as F

from gpufake.rules.aten.base import Call, dense
from gpufake.rules.aten.promotion import result_type
from gpufake.torch._dtypes import FROM_TORCH
from gpufake.torch._versions import RELEASE

DTYPES = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.complex64]
aten = torch.ops.aten

UNARY = """
    abs acos angle asinh bitwise_not ceil cos digamma erf exp expm1 floor frac i0 isnan isposinf
    lgamma log log1p logical_not logit neg reciprocal relu round rsqrt sgn sigmoid sign signbit
    sinc sqrt tanh trunc gelu silu mish elu hardsigmoid hardswish hardtanh leaky_relu softplus
"""
BINARY = """
    add sub mul div floor_divide remainder fmod pow maximum fmin atan2 copysign hypot xlogy gcd
    bitwise_and bitwise_left_shift eq lt logical_or logaddexp
"""


def test_promotion_of_every_pair_of_types_and_ranks():
    types = [*DTYPES, torch.int8, torch.int32, torch.float16, torch.float64, torch.complex128]
    call = Call("add.Tensor", "functional", FROM_TORCH[torch.float32], (9, 0), 132, 2048)
    call = call._replace(release=RELEASE)
    operands = [(number, number) for number in (True, 1, 1.0, 1j)] + [
        (torch.ones(shape, dtype=dtype), dense(shape, FROM_TORCH[dtype]))
        for dtype, shape in product(types, [(), (2,)])
    ]
    for (first, first_meta), (second, second_meta) in product(operands, repeat=2):
        expected = FROM_TORCH[torch.result_type(first, second)]
        assert result_type(call, first_meta, second_meta) is expected, (first, second)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_types(name):
    # Only CUDA has abs of bools.
    cases = [[("gaps", dtype)] for dtype in DTYPES[name == "abs" :]]
    assert not differences(getattr(aten, name), cases)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_types(name):
    cases = [[("row", a), ("row", b)] for a, b in product(DTYPES, repeat=2)]
    assert not differences(getattr(aten, name), cases)


@pytest.mark.parametrize(
    "function",
    [
        torch.exp, torch.abs, torch.relu, torch.empty_like, lambda a: a * 2, lambda a: a > 2,
        lambda a: a**2, lambda a: 2**a, lambda a: a.clamp(0, 1), lambda a: a.zero_(),
        lambda a: a.uniform_(), lambda a: a.add_(1), lambda a: a.masked_fill(a > 0, 2),
    ],
)  # fmt: skip
def test_strides_from_one_input(function):
    assert not differences(function, [[(layout,)] for layout in LAYOUTS])


@pytest.mark.parametrize(
    "function",
    [
        torch.add, torch.Tensor.mul_, lambda a, b: torch.where(a > 0, b, a),
        lambda a, b: torch.addcmul(a, b, b), lambda a, b: torch.lerp(a, b, 0.5),
        lambda a, b: aten.threshold_backward(a, b, 0), aten.silu_backward, aten.tanh_backward,
    ],
)  # fmt: skip
def test_strides_from_two_inputs(function):
    assert not differences(function, [[(a,), (b,)] for a, b in product(LAYOUTS, repeat=2)])


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a + 1.5, lambda a: a * 1j, lambda a: a - True, lambda a: a.add_(1.5),
        lambda a: a.add(a, alpha=0.5), lambda a: a / 2, lambda a: a**0.5, lambda a: a**-1,
        lambda a: a + torch.tensor(2.0, dtype=torch.float64), lambda a: a.clamp(min=0.5),
        lambda a: a.div(a, rounding_mode="floor"), lambda a: a.div(a, rounding_mode="up"),
        lambda a: a.sqrt_(), lambda a: a.eq_(1), lambda a: torch.where(a == 0, a, 1.5),
        lambda a: torch.addcdiv(a, a, a), lambda a: a.lerp(a.double(), 0.5),
        lambda a: a.fill_(300),
        lambda a: a.fill_(-1), lambda a: a.masked_fill_(a, 1), lambda a: a.normal_(),
        lambda a: a.bernoulli_(0.5), lambda a: a.bernoulli_(2), lambda a: a.random_(0, 2),
        lambda a: a.random_(3, 2), lambda a: a.uniform_(1, 0), lambda a: a.exponential_(),
        lambda a: torch.mul(a, a, out=a.new_empty(0, dtype=torch.float64)),
    ],
)  # fmt: skip
def test_numbers_options_and_errors(function):
    assert not differences(function, [[("row", dtype)] for dtype in DTYPES])


@pytest.mark.parametrize("dtype", [None, torch.int64, torch.float16, torch.bool])
def test_ranges(dtype):
    ranges = [(5,), (2.5,), (1, 10, 3), (0, 1, 0.1), (5, 0, -2), (3, 3), (3, 0), (0, 3, 0)]
    calls = [(torch.arange, numbers) for numbers in ranges]
    for function, numbers in [*calls, (torch.linspace, (0, 1, 5)), (torch.linspace, (0, 1, -1))]:

        def call(device, function=function, numbers=numbers):
            return function(*numbers, dtype=dtype, device=device)

        assert outcome(call, "cuda") == outcome(call, "cpu"), numbers


def test_a_fill_makes_values_known():
    x = torch.randn(3, device="cuda").fill_(2) * torch.arange(3, device="cuda")
    assert x.tolist() == [0, 2, 4]


def test_a_mask_value_must_fit_the_type():
    scores = tensor("cuda", dtype=torch.float16)
    assert scores.masked_fill(scores > 0, -torch.inf).isinf().all()
    with pytest.raises(RuntimeError, match="without overflow"):
        scores.masked_fill(scores > 0, -1e9)


def test_float8_has_no_arithmetic():
    x = tensor("cuda", dtype=torch.float8_e4m3fn)
    with pytest.raises(NotImplementedError, match="not implemented for 'Float8_e4m3fn'"):
        x + x


def test_where_casts_in_memory_and_arithmetic_does_not():
    half, full = (
        torch.empty(1024, dtype=each, device="cuda") for each in (torch.half, torch.float)
    )
    mask = half > 0
    assert temporary_bytes(lambda: half + full) == 0
    assert temporary_bytes(lambda: torch.where(mask, half, full)) == 4096


def test_dropout_keeps_a_mask_of_bytes():
    x = torch.empty(1024, device="cuda", requires_grad=True)
    before = torch.cuda.memory_allocated()
    y = F.dropout(x, 0.1)
    assert torch.cuda.memory_allocated() - before == 4096 + 1024
    y.sum().backward()
    assert x.grad.shape == x.shape


def test_the_host_waits_for_a_mask_value_that_is_on_the_gpu(machine, monkeypatch):
    x = torch.arange(3, device="cuda")
    waits = []
    monkeypatch.setattr(machine._runtime, "synchronize", lambda *args, **_: waits.append(args))
    x.masked_fill_(x > 1, 7)
    assert not waits
    x.masked_fill_(x == 0, x.max())
    assert len(waits) == 1
    assert x.tolist() == [7, 1, 7]
