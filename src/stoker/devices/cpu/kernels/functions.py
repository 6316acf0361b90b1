"""Elementary functions from IEEE arithmetic alone, so that every target gives the same bits."""

import math

from stoker.devices.cpu.jit.types import F32, I32
from stoker.devices.cpu.jit.values import Value, fma, intrinsic, maximum, minimum, where
from stoker.models import parts

_ROUNDER = 1.5 * (1 << 23)  # beside it, a float's last place is worth 1
_ROUNDER_BITS = 0x4B400000
_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4  # the first has few bits: its multiples are exact
_GELU_SLOPE = 1.5957691216057308  # 2 * sqrt(2 / pi)
_TAIL_SERIES = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
_LN_ROOT_TAU = 0.9189385332046728
EXP_FLOOR = -80.0


def nearest_integer(x: Value) -> tuple[Value, Value]:
    """As F32 and as I32, ties to even, for magnitudes under 2 ** 22."""
    shifted = x + _ROUNDER
    return shifted - _ROUNDER, shifted.view(I32) - _ROUNDER_BITS


def exp(x: Value) -> Value:
    """Within two units of the last place up to 88. Zero under `EXP_FLOOR`; NaN stays NaN."""
    x = minimum(x.paired_with(88.0)[1], x)
    whole, exponent = nearest_integer(x * _LOG2_E)
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x))
    series = fma(rest, 1 / math.factorial(7), 1 / math.factorial(6))
    for power in range(5, -1, -1):
        series = fma(series, rest, 1 / math.factorial(power))
    result = series * (exponent + 127 << 23).view(F32)
    return where(~(x < EXP_FLOOR), result, 0)


def silu(x: Value) -> Value:
    return x / (1 + exp(-x))


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def gelu(x: Value) -> Value:
    """The form with tanh, which is x times the sigmoid of twice its argument."""
    return x / (1 + exp(x * fma(x * x, -_GELU_SLOPE * 0.044715, -_GELU_SLOPE)))


def exact_gelu(x: Value) -> Value:
    """x times the normal distribution, whose tail is Abramowitz and Stegun's 26.2.17: within 2e-7."""
    size = (x.view(I32) & 0x7FFFFFFF).view(F32)
    t = 1 / fma(size, 0.2316419, 1)
    series = fma(t, _TAIL_SERIES[0], _TAIL_SERIES[1])
    for coefficient in _TAIL_SERIES[2:]:
        series = fma(series, t, coefficient)
    return fma(-size, series * t * exp(fma(x * -0.5, x, -_LN_ROOT_TAU)), maximum(x, 0))


def tanh(x: Value) -> Value:
    """Within 2e-7, which near zero is not a relative bound."""
    return 1 - 2 / (1 + exp(x * 2))


ACTIVATIONS = {parts.silu: silu, parts.gelu: gelu, parts.exact_gelu: exact_gelu, parts.tanh: tanh}


def log(x: Value) -> Value:
    """Of a finite number from 1 up."""
    bits = x.view(I32)
    fraction = (bits & 0x7FFFFF | 127 << 23).view(F32) - 1
    return fma(((bits >> 23) - 127).to(F32), _LN2_HIGH + _LN2_LOW, _log_of_one_plus(fraction))


def log1p(x: Value) -> Value:
    """ln(1 + x) of a finite number from 0 up, without losing a small one."""
    return where(x < 1, _log_of_one_plus(x), log(x + 1))


def softplus(x: Value) -> Value:
    """ln(1 + exp(x))"""
    return maximum(x, 0) + _log_of_one_plus(exp(minimum(x, -x)))


def _log_of_one_plus(x: Value) -> Value:
    """From 0 to 1, as 2 * atanh(x / (2 + x))."""
    ratio = x / (2 + x)
    square = ratio * ratio
    series = fma(square, 2 / 15, 2 / 13)
    for power in range(11, 0, -2):
        series = fma(series, square, 2 / power)
    return series * ratio


def sqrt(x: Value) -> Value:
    return intrinsic(f"llvm.sqrt.{x.type.suffix}", x.type, x)


def cos_sin(turns: Value) -> tuple[Value, Value]:
    """Of an angle in whole turns, in F64. No FMA: a CPU without it would need a library's."""
    rounder = 1.5 * (1 << 52)
    angle = (turns - (turns + rounder - rounder)) * math.tau
    square = angle * angle
    cosine = sine = square * 0 + 1
    for n in range(26, 0, -2):
        cosine = 1 - cosine * square * (1 / (n * (n - 1)))
        sine = 1 - sine * square * (1 / (n * (n + 1)))
    return cosine, sine * angle
