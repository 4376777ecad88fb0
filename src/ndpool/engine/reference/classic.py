"""Extremes, means and norms."""

import numpy as np

from ndpool.model.dtypes import FLOATS, LOWEST_FINITE
from ndpool.model.reductions import (
    Extreme,
    Mean,
    Norm,
)

from ..arrays import Array
from .windows import take_each


def extreme(rule: Extreme, values: Array, inside: Array, dtype: str) -> tuple[Array, Array]:
    """The values and their taps."""
    values = values.astype(np.float64 if dtype in FLOATS else np.uint8 if dtype == "bool" else dtype)
    nans, none = inside & (values != values), LOWEST_FINITE[dtype] if rule.floored else np.nan
    numbers = inside & ~nans & (values > none if rule.floored else True)
    best = (np.min if rule.minimum else np.max)(
        np.where(numbers, values, take_each(values, numbers.argmax(1))[:, None]), 1
    )
    taps = (numbers & (values == best[:, None])).argmax(1)
    if rule.may_have_no_winner:
        return np.where(numbers.any(1), take_each(values, taps), none), np.where(numbers.any(1), taps, -1)
    taps = np.where(nans.any(1), nans.shape[1] - 1 - nans[:, ::-1].argmax(1), taps)
    return take_each(values, taps), taps


def mean(rule: Mean, values: Array, inside: Array, counted: Array) -> tuple[Array, Array]:
    """The values and their slopes."""
    omitted = inside & np.isnan(values) & rule.omit_nan
    terms, divisors = np.where(inside & ~omitted, values, 0), rule.divisor or (counted & ~omitted).sum(1)
    means = np.where((inside & ~omitted).any(1), terms.sum(1) / divisors, np.nan)
    unoverflowed = np.ldexp(np.ldexp(terms, -64).sum(1) / divisors, 64)
    means = np.where(np.isfinite(means) | ~(inside & ~omitted).any(1), means, unoverflowed)
    return means, np.where(omitted, 0, 1 / np.reshape(divisors, (-1, 1)))


def norm(rule: Norm, values: Array, inside: Array) -> tuple[Array, Array]:
    """The values and their slopes. Powers are of ratios to the largest magnitude, so that none overflows."""
    sizes = np.where(inside, np.abs(values), 0)
    largest = sizes.max(1, keepdims=True)
    ratios = np.where(sizes == largest, 1, sizes / largest)
    sums = np.where(inside, ratios**rule.p, 0).sum(1, keepdims=True)
    norms = sizes.sum(1) if rule.p == 1 else np.where(largest == 0, 0, largest * sums ** (1 / rule.p))[:, 0]
    return norms, np.where(
        values == 0, 0, np.where(values < 0, -1, 1) * ratios ** (rule.p - 1) * sums ** (1 / rule.p - 1)
    )
