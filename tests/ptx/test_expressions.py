"""Seeded random expressions in each type, and each conversion and rounding, against NumPy."""

import math
import operator
import random
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support.ptx_kernels import kernel, launch

COUNT, EXPRESSIONS = 256, 12
INTEGERS = {
    "signed char": np.int8, "unsigned char": np.uint8, "short": np.int16,
    "unsigned short": np.uint16, "int": np.int32, "unsigned": np.uint32,
    "long long": np.int64, "unsigned long long": np.uint64,
}  # fmt: skip
FLOATS = {
    "float": np.float32,
    "double": np.float64,
    "__half": np.float16,
    "__nv_bfloat16": ml_dtypes.bfloat16,
}
HEADERS = {"__half": "#include <cuda_fp16.h>", "__nv_bfloat16": "#include <cuda_bf16.h>"}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def values(dtype, seed, count=COUNT):
    """Any bits at all, small numbers, and the edges."""
    generator, dtype = np.random.default_rng(seed), np.dtype(dtype)
    found = generator.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    found[: count // 2] = (generator.normal(size=count // 2) * 9).astype(dtype)
    if dtype.kind in "iu":
        edges = [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        edges = [
            0,
            -0.0,
            0.5,
            2.5,
            np.inf,
            -np.inf,
            np.nan,
            ml_dtypes.finfo(dtype).smallest_subnormal,
        ]
    found[: 4 * len(edges)] = np.array(edges * 4, dtype)
    return generator.permutation(found)


def by_element(function):
    def apply(a, b):
        bits = 8 * a.itemsize
        exact = [function(int(x), int(y), bits) % (1 << bits) for x, y in zip(a, b, strict=True)]
        return np.array(exact, f"u{a.itemsize}").view(a.dtype)

    return apply


def quotient(x, y, _):
    return x if y in (0, -1) else math.trunc(Fraction(x, y))


COMMON = {
    "{0} < {1} ? {1} : {0}": lambda a, b: np.where(a < b, b, a),
    "{0} != {1} ? {0} : (T)1": lambda a, b: np.where(a != b, a, a.dtype.type(1)),
}
# U is unsigned, since C++ leaves signed overflow undefined.
INTEGER_FORMS = COMMON | {
    "(U){0} + (U){1}": operator.add,
    "(U){0} - (U){1}": operator.sub,
    "(U){0} * (U){1}": operator.mul,
    "{0} & ~{1}": lambda a, b: a & ~b,
    "{0} | {1}": operator.or_,
    "{0} ^ {1}": operator.xor,
    "(U){0} << ({1} & 7)": lambda a, b: a << (b & 7),
    "{0} >> ({1} & (8 * sizeof(T) - 1))": lambda a, b: a >> (b & 8 * a.itemsize - 1),
    "divide({0}, {1})": by_element(quotient),
    "(U){0} - (U)divide({0}, {1}) * (U){1}": by_element(lambda x, y, n: x - quotient(x, y, n) * y),
    "{0} / 7 + {1} % 10": by_element(
        lambda x, y, n: quotient(x, 7, n) + y - quotient(y, 10, n) * 10
    ),
    "__popcll((U){0} << (64 - 8 * sizeof(T))) ^ {1}": by_element(
        lambda x, y, n: (x % (1 << n)).bit_count() ^ y
    ),
    "((__int128){0} * {1}) >> 8 * sizeof(T)": by_element(lambda x, y, n: x * y >> n),
}
FLOAT_FORMS = COMMON | {
    "{0} + {1}": operator.add,
    "{0} - {1}": operator.sub,
    "{0} * {1}": operator.mul,
    "(U){0} / (U){1}": operator.truediv,
    "(U)sqrt((U){0})": lambda a, b: np.sqrt(a),
    "(U)floor((U){0})": lambda a, b: np.floor(a),
    "(U)rint((U){0})": lambda a, b: np.rint(a),
    "-fabs((U){0})": lambda a, b: -np.abs(a),
    "fmod((U){0}, (U){1})": np.fmod,
}


def expression(generator, forms, inputs, depth):
    if not depth:
        name = generator.choice(list(inputs))
        return f"{name}[i]", inputs[name]
    form = generator.choice(list(forms))
    texts, operands = zip(
        *(expression(generator, forms, inputs, generator.randrange(depth)) for _ in "ab"),
        strict=True,
    )
    return f"((T)({form.format(*texts)}))", forms[form](*operands)


def same(found, expected):
    np.testing.assert_array_equal(
        *(each if each.dtype.kind in "iu" else each.astype("d") for each in (found, expected))
    )


@pytest.mark.parametrize("name", [*INTEGERS, *FLOATS])
def test_random_expressions(name):
    dtype, generator = (INTEGERS | FLOATS)[name], random.Random(name)
    forms = INTEGER_FORMS if name in INTEGERS else FLOAT_FORMS
    wide = "unsigned long long" if name in INTEGERS else "double" if name == "double" else "float"
    inputs = {letter: values(dtype, seed) for seed, letter in enumerate("abc")}
    cases = [
        (form.format("a[i]", "b[i]"), f(inputs["a"], inputs["b"])) for form, f in forms.items()
    ]
    cases += [expression(generator, forms, inputs, 4) for _ in range(EXPRESSIONS)]
    before = f"""{HEADERS.get(name, "")}
        typedef {name} T; typedef {wide} U;
        __device__ T divide(T a, T b) {{
            return b == (T)0 || (b < (T)0 && b == (T)-1) ? a : a / b;
        }}"""
    body = "".join(f"out[{n * COUNT} + i] = (T)({text});" for n, (text, _) in enumerate(cases))
    compiled = kernel("T* a, T* b, T* c, T* out", body, before, "--fmad=false", "--device-int128")
    out = np.zeros((len(cases), COUNT), dtype)
    assert not launch(compiled, 2, COUNT // 2, *inputs.values(), out).faults
    for found, (_, expected) in zip(out, cases, strict=True):
        same(found, expected)


def evaluated(texts, result, c_result, c_input, *inputs, before=""):
    body = "".join(f"out[{n * len(inputs[0])} + i] = {text};" for n, text in enumerate(texts))
    body = "".join(f"auto {name} = {name}_[i];" for name in "abc"[: len(inputs)]) + body
    parameters = "".join(f"{c_input}* {name}_, " for name in "abc"[: len(inputs)])
    out = np.zeros((len(texts), len(inputs[0])), result)
    compiled = kernel(f"{parameters}{c_result}* out", body, before)
    assert not launch(compiled, len(inputs[0]) // 128, 128, *inputs, out).faults
    return out


def directed(exact, dtype, mode):
    """Rounds a fraction, by comparing it with the nearest float."""
    near = dtype(float(exact))
    goes_up = mode == "ru" or (mode == "rz" and exact < 0)
    error = Fraction(float(near)) - exact
    if error and (error < 0) == goes_up:
        return np.nextafter(near, dtype(np.inf if goes_up else -np.inf))
    return near


@pytest.mark.parametrize(("name", "letter"), [("float", "f"), ("double", "d")])
def test_directed_rounding(name, letter):
    dtype = FLOATS[name]
    inputs = np.random.default_rng(0).normal(size=(3, 128)).astype(dtype)
    forms = {
        f"__{letter}add_MODE(a, b)": lambda a, b, c: a + b,
        f"__{letter}mul_MODE(a, b)": lambda a, b, c: a * b,
        f"__{letter}div_MODE(a, b)": lambda a, b, c: a / b,
        f"__fma{'f' * (letter == 'f')}_MODE(a, b, c)": lambda a, b, c: a * b + c,
        f"__ll2{name}_MODE((long long)(a * 1152921504606846976.) + 1)": lambda a, b, c: Fraction(
            math.trunc(a * 2**60) + 1
        ),
    }
    cases = [(form, mode) for form in forms for mode in ("rz", "ru", "rd")]
    out = evaluated(
        [form.replace("MODE", mode) for form, mode in cases], dtype, name, name, *inputs
    )
    exact = [[Fraction(float(x)) for x in each] for each in inputs.T]
    for found, (form, mode) in zip(out, cases, strict=True):
        same(found, np.array([directed(forms[form](*each), dtype, mode) for each in exact]))


def test_narrow_floats():
    before = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cuda_fp8.h>"
    a = values(np.float32, 0, 2048)
    a[::4] *= np.float32(1e-6)
    a[1::4] *= np.float32(5000)
    forms = {
        "(float)__float2half(a)": a.astype("e"),
        "(float)__float2bfloat16(a)": a.astype(ml_dtypes.bfloat16),
        "(float)__nv_fp8_e4m3(a)": a.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn),
        "(float)__nv_fp8_e5m2(a)": a.clip(-57344, 57344).astype(ml_dtypes.float8_e5m2),
        "(float)__float2half_rd(a)": np.where(
            a.astype("e") > a, np.nextafter(a.astype("e"), np.float16(-np.inf)), a.astype("e")
        ),
        "(float)__float2bfloat16_rz(a)": np.where(a == a, (a.view("I") & 0xFFFF0000).view("f"), a),
        "__high2float(__hadd2(__floats2half2_rn(1, a), __floats2half2_rn(a, 3)))": a.astype("e")
        + np.float16(3),
        "(float)__hmax(__float2half(a), __float2half(1))": np.fmax(a.astype("e"), 1),
    }
    for found, expected in zip(
        evaluated(list(forms), "f", "float", "float", a, before=before), forms.values(), strict=True
    ):
        same(found, expected)


def test_conversions_to_integers_saturate():
    a = values(np.float32, 1)
    forms = {
        "__float2int_rn(a)": np.rint,
        "__float2int_rd(a)": np.floor,
        "__float2int_ru(a)": np.ceil,
        "__float2int_rz(a)": np.trunc,
    }
    for found, whole in zip(
        evaluated(list(forms), "i", "int", "float", a), forms.values(), strict=True
    ):
        same(found, np.nan_to_num(whole(a.astype("d"))).clip(-(2**31), 2**31 - 1).astype("i"))


@pytest.mark.parametrize(("name", "tolerance"), [("float", 1e-6), ("double", 2e-15)])
def test_mathematical_functions(name, tolerance):
    a = np.geomspace(1e-3, 30, 128).astype(FLOATS[name])
    names = ["exp", "log", "sin", "cos", "tan", "tanh", "atan", "erf", "log1p", "expm1", "cbrt"]
    forms = {f"{each}(a)": getattr(math, each) for each in names}
    forms |= {
        "pow(a, a / 8)": lambda x: x ** (x / 8),
        "sin(a * 1073741824)": lambda x: math.sin(x * 2**30),
        "round(a)": lambda x: math.floor(x + 0.5),
        "rsqrt(a)": lambda x: x**-0.5,
    }
    for found, function in zip(
        evaluated(list(forms), a.dtype, name, name, a), forms.values(), strict=True
    ):
        np.testing.assert_allclose(found, [function(float(x)) for x in a], tolerance)


def test_bit_intrinsics():
    inputs = [values(np.uint32, seed, 128) for seed in range(3)]

    def byte(x, n):
        return x >> 8 * n & 255

    forms = {
        "__brev(a)": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
        "__clz(a)": lambda a, b, c: 32 - a.bit_length(),
        "__ffs(a)": lambda a, b, c: (a & -a).bit_length(),
        "__funnelshift_l(a, b, c)": lambda a, b, c: (b << 32 | a) << (c & 31) >> 32,
        "__funnelshift_rc(a, b, c)": lambda a, b, c: (b << 32 | a) >> min(c, 32),
        "__byte_perm(a, b, c)": lambda a, b, c: sum(
            byte(b << 32 | a, c >> 4 * n & 7) << 8 * n for n in range(4)
        ),
        "__usad(a, b, c)": lambda a, b, c: abs(a - b) + c,
        "__umul24(a, b)": lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF),
        "__dp4a(a, b, c)": lambda a, b, c: c + sum(byte(a, n) * byte(b, n) for n in range(4)),
        "__vaddus4(a, b)": lambda a, b, c: sum(
            min(byte(a, n) + byte(b, n), 255) << 8 * n for n in range(4)
        ),
        "__vabsdiffu4(a, b)": lambda a, b, c: sum(
            abs(byte(a, n) - byte(b, n)) << 8 * n for n in range(4)
        ),
        "__vsadu4(a, b)": lambda a, b, c: sum(abs(byte(a, n) - byte(b, n)) for n in range(4)),
        "__vmaxu2(a, b)": lambda a, b, c: max(a & 0xFFFF, b & 0xFFFF) | max(a >> 16, b >> 16) << 16,
        "__fns(a, 0, 3)": lambda a, b, c: [*(n for n in range(32) if a >> n & 1), -1, -1, -1][2],
    }
    for found, function in zip(
        evaluated(list(forms), "I", "unsigned", "unsigned", *inputs), forms.values(), strict=True
    ):
        assert found.tolist() == [
            function(*map(int, each)) % 2**32 for each in zip(*inputs, strict=True)
        ]
