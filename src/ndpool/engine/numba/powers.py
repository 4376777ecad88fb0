"""Powers in float64, as vector code. LLVM's own would call the C library for each lane."""

from collections.abc import Sequence
from math import factorial, inf, log

from .vectors import Number, Value, is_nan, larger, math, select, smaller, splat

FRACTION_BITS, BIAS = 52, 1023
ROOT_OF_HALF = 0x3FE6A09E667F3BCD
ROUNDER = 1.5 * 2**52  # adding it leaves a whole number in the lowest bits
# Each has an error of about 1e-17.
LOG_SERIES = [2 / log(2) / (2 * n + 1) for n in range(10)]
EXP_SERIES = [log(2) ** n / factorial(n) for n in range(14)]
INVERSE_CUBE_ROOT = 0x553EF0FF << 32  # less a third of a number's bits, it is within 4% of that
CUBE_ROOT_SERIES = 1 / 3, 2 / 9, 14 / 81, 35 / 243  # of ((1 - e) ** (-1 / 3) - 1) / e


def polynomial(x: Value, coefficients: Sequence[Number]) -> Value:
    """The even and odd terms make two chains, which halves the wait."""
    square, halves = x * x, []
    for own in (coefficients[0::2], coefficients[1::2]):
        total = splat(own[-1], "float64", x.lanes)
        for coefficient in reversed(own[:-1]):
            total = math("fmuladd", total, square, coefficient)
        halves.append(total)
    return math("fmuladd", halves[1], x, halves[0])


def _log2(x: Value) -> tuple[Value, Value]:
    """A whole number, and a rest of at most a half."""
    is_tiny = x < 2.0**-1000
    bits = select(is_tiny, x * 2.0**64, x).bits_as("uint64") + ((BIAS << FRACTION_BITS) - ROOT_OF_HALF)
    biased = ((bits >> FRACTION_BITS) | ((BIAS + FRACTION_BITS) << FRACTION_BITS)).bits_as("float64") - 2.0**52
    near_one = ((bits & (2**FRACTION_BITS - 1)) + ROOT_OF_HALF).bits_as("float64")
    s = (near_one - 1) / (near_one + 1)
    rest = s * polynomial(s * s, LOG_SERIES)
    return biased - select(is_tiny, splat(BIAS + 64, "float64"), BIAS), rest


def _two_to_the(x: Value) -> Value:
    """To the whole number nearest to x."""
    return (((x + ROUNDER).bits_as("uint64") + BIAS) << FRACTION_BITS).bits_as("float64")


def _rounded(x: Value) -> Value:
    return x + ROUNDER - ROUNDER


def _halves(x: Value) -> tuple[Value, Value]:
    """The upper 26 digits, whose products with each other and with small integers are exact, and the rest."""
    high = (x.bits_as("uint64") & -(2**27)).bits_as("float64")
    return high, x - high


def _any_power(base: Value, exponent: Value) -> Value:
    """2 ** (exponent * log2(base)). The large part of that product is exact, so its size costs no digits."""
    (whole, rest), (high, low) = _log2(base), _halves(exponent)
    nearest = _rounded(larger(smaller(exponent * (whole + rest), 1100), -1100))
    fraction = (high * whole - nearest) + math("fmuladd", low, whole, exponent * rest)
    half = _rounded(nearest * 0.5)  # two factors reach the subnormals and infinity
    result = polynomial(larger(smaller(fraction, 1), -1), EXP_SERIES) * _two_to_the(half) * _two_to_the(nearest - half)
    is_rising, zero = exponent > 0, splat(0, "float64")
    result = select(base == 0, select(is_rising, zero, inf), select(base == inf, select(is_rising, inf, zero), result))
    return select(is_nan(base), base, result)


def power(base: Value, exponent: Number) -> Value:
    """Of a base that is not negative. An exponent that is a Value is finite and not zero."""
    if isinstance(exponent, Value):
        return _any_power(base, exponent)
    if exponent == inf:  # of a base up to 1
        return select(base < 1, 0, base)
    if exponent < 0:
        return 1 / power(base, -exponent)
    if exponent == 0.5:
        return math("sqrt", base)
    if exponent == int(exponent):
        return base * power(base, exponent - 1) if exponent else splat(1, base.dtype, base.lanes)
    return _any_power(base, splat(exponent, "float64"))


def _cube_root(base: Value, less: int, is_precise: bool) -> Value:
    """Of a base that is not subnormal. Its inverse needs no division: a guess from the bits, and steps of a series."""
    third = ((base.bits_as("uint64") >> 32) * (2**32 // 3)) & -(2**32)
    inverse = (INVERSE_CUBE_ROOT - third).bits_as("float64")
    for terms in 4, 3:
        error = math("fmuladd", base * inverse * -1, inverse * inverse, 1)
        inverse = math("fmuladd", inverse * error, polynomial(error, CUBE_ROOT_SERIES[:terms]), inverse)
    slope = inverse * inverse
    result = slope if less else base * slope
    if is_precise and not less:  # a step of Newton's takes back the roundings
        result = math("fmuladd", math("fmuladd", result * -1, result * result, base), slope * (1 / 3), result)
    at_zero, at_infinity = (splat(end, "float64") for end in ((inf, 0) if less else (0, inf)))
    return select(base == 0, at_zero, select(base == inf, at_infinity, result))


def root(base: Value, p: float, less: int, is_precise: bool) -> Value:
    """base ** (1 / p - less), for a p of 1, 2 or 3. Unless `is_precise`, it is good only for rounding to float32."""
    return _cube_root(base, less, is_precise) if p == 3 else power(base, 1 / p - less)
