"""Powers with a moderate exponent, from a table of their values and a short series in between.

A base is 2 ** e * m * (1 + r), where m has only the first few digits. The table has the powers of each 2 ** e, then
those of each m, then the coefficients of the series in r.
"""

from fractions import Fraction
from functools import lru_cache

import numpy as np

from .compiling import address_of
from .powers import BIAS, FRACTION_BITS, polynomial
from .settings import Address
from .vectors import Pointer, Value, math, smaller, splat

DIGITS = 8
EXPONENTS, MANTISSAS = 2 * (BIAS + 1), 2**DIGITS
TERMS = {True: 7, False: 4}  # for an error of 1e-18 or 5e-11, with an exponent from -1 to 8


@lru_cache(maxsize=16)
def power_table(exponent: Fraction) -> Address:
    """What rounding takes from the exponent is put back, since a large base would magnify it."""
    rounded, terms = float(exponent), np.arange(TERMS[True])
    with np.errstate(all="ignore"):
        bases = np.r_[0, np.ldexp(1.0, np.arange(1 - BIAS, BIAS + 2)), 1 + np.arange(MANTISSAS) / MANTISSAS]
        powers = bases**rounded
        powers += np.nan_to_num(powers * (float(exponent - Fraction(rounded)) * np.log(bases)), posinf=0, neginf=0)
    table = np.r_[powers, np.cumprod((rounded - terms) / (terms + 1))]
    return Address(address_of(table), array=table)


def tabled_power(base: Value, address: Value, is_precise: bool) -> Value:
    """Of a base that is not negative. A subnormal one counts as zero.

    Unless `is_precise`, the result is good only for rounding to float32.
    """
    table, bits, dropped = Pointer(address, "float64"), base.bits_as("uint64"), FRACTION_BITS - DIGITS
    heads = [(bits >> dropped).pick([lane]) for lane in range(base.lanes)]
    of_scale = table.gather([(head >> DIGITS) & (EXPONENTS - 1) for head in heads])
    of_near = table.at(EXPONENTS).gather([head & (MANTISSAS - 1) for head in heads])
    mantissa = (bits & (2**FRACTION_BITS - 1)) | (BIAS << FRACTION_BITS)
    near = (mantissa & -(2**dropped)).bits_as("float64")
    rest = (mantissa.bits_as("float64") - near) / near
    series = polynomial(rest, [table.load(EXPONENTS + MANTISSAS + n) for n in range(TERMS[is_precise])])
    any_nan = smaller(splat(0, "float64"), base)
    return math("fmuladd", math("fmuladd", of_near * rest, series, of_near), of_scale, any_nan)
