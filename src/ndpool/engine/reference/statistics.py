"""Everything else that a window computes, among the cells that are present."""

from dataclasses import replace
from fractions import Fraction
from typing import Any, assert_never

import numpy as np

from ndpool.model.dtypes import FLOATS, integer_range
from ndpool.model.problem import Problem
from ndpool.model.reductions import (
    Extreme,
    Mean,
    Mode,
    Omitting,
    Quantile,
    Sum,
    Tally,
    Variance,
    is_weighted,
)

from ..arrays import Array, numpy_dtype
from .classic import extreme
from .windows import Gathered, take_each


def statistic(rule: Omitting, problem: Problem, values: Array, windows: Gathered, operands: Any) -> tuple[Array, Array]:
    """The values, and the taps if it has winners."""
    values = values.astype(
        np.float64 if problem.dtype in FLOATS else np.uint8 if values.dtype == bool else values.dtype
    )
    omitted = windows.inside & (values != values) & rule.omit_nan
    present = (
        windows.inside & ~omitted & (operands[0] if rule.missing.where else True) & (values != rule.missing.nodata)
    )
    counts = present.sum(1)
    weights = np.where(present, operands[-1].astype(np.float64) if is_weighted(rule) else 1, 0)
    is_empty, taps = (counts < rule.missing.min_count) | (is_weighted(rule) & (weights.sum(1) == 0)), counts
    match rule:
        case Extreme():
            results, taps = extreme(replace(rule, omit_nan=False), values, present, problem.dtype)
        case Sum():
            results = np.where(present, values, 0).sum(1, problem.result_dtype)
        case Mean():
            counted = windows.counted & ~omitted if rule.count_padding else present
            results = _any_mean(rule, np.where(present, values, 0), weights, counted.sum(1))
        case Variance():
            values = values.astype(np.float64)
            offsets = np.where(present, values - take_each(values, present.argmax(1))[:, None], 0)
            squares = np.where(present, (offsets - (offsets.sum(1) / counts)[:, None]) ** 2, 0)
            results = (squares.sum(1) / (counts - rule.correction)) ** (0.5 if rule.root else 1)
        case Tally():
            results = weights.sum(1) if rule.q is None else (counts - 1) * rule.q % 1
        case Quantile():
            results, taps = _quantile(rule, values, present)
        case Mode():
            repeats = [(present & (values == values[:, [tap]])).sum(1) * present[:, tap] for tap in range(problem.taps)]
            candidates = present & ((np.transpose(repeats) == np.max(repeats, 0)[:, None]) | (values != values))
            results = extreme(Extreme(minimum=True), values, candidates, problem.dtype)[0] + 0
        case unknown:
            assert_never(unknown)
    results = results.astype(numpy_dtype(problem.result_dtype))
    if is_empty.any():
        results[is_empty] = rule.missing.blank
    return results, np.where(is_empty, -1, taps)


def _any_mean(rule: Mean, terms: Array, weights: Array, counts: Array) -> Array:
    divisors, is_integer = (
        rule.divisor or (weights.sum(1) if rule.weighted else counts),
        rule.dtype not in (None, *FLOATS),
    )
    if is_integer and not rule.weighted:
        pairs = zip(terms.astype(object).sum(1), counts.tolist(), strict=True)
        return np.array([round(Fraction(total, count or 1)) for total, count in pairs], terms.dtype)
    means, shrunk = ((weights * np.ldexp(terms.astype(np.float64), shift)).sum(1) / divisors for shift in (0, -64))
    means = np.where(np.isfinite(means), means, np.ldexp(shrunk, 64))
    if not is_integer:
        return means
    low, high = integer_range(str(rule.dtype))
    whole = [round(min(max(mean, low), high)) if mean == mean else rule.missing.blank for mean in means.tolist()]
    return np.array(whole, terms.dtype)


def _quantile(rule: Quantile, values: Array, present: Array) -> tuple[Array, Array]:
    order, last = np.lexsort((values, ~present)), np.maximum(present.sum(1) - 1, 0)
    place = np.where((present & (values != values)).any(1), last, last * rule.q)
    lower, higher = (take_each(order, rounded(place).astype(int)) for rounded in (np.floor, np.ceil))
    low, high = take_each(values, lower) + 0, take_each(values, higher) + 0  # which makes -0.0 a plain zero
    if rule.method != "linear":
        return (low, lower) if rule.method == "lower" else (high, higher)
    return np.where(low == high, low, low * (1 - place % 1) + high * (place % 1)), lower
