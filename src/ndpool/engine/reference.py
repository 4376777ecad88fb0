"""The mirror of the direct CUDA kernels, which every backend is tested against.

It gathers whole windows, a row for each output, and applies one NumPy expression per reduction. It is
slow, and shares no loop with any backend.
"""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from math import prod
from typing import Any, NamedTuple, assert_never

import numpy as np

from ndpool.model.dtypes import FLOATS, LOWEST_FINITE, integer_range
from ndpool.model.missing import NOTHING_MISSING
from ndpool.model.problem import Problem
from ndpool.model.reductions import (
    Extreme,
    Mean,
    Mode,
    Norm,
    Omitting,
    Quantile,
    Sum,
    Tally,
    Variance,
    counted_cells,
    features,
    is_classic,
    is_weighted,
)

from .arrays import Array, numpy_dtype
from .backend import Backend
from .host import HostAllocator, check_range
from .planning import FLOORED_MAXIMA, MERGEABLE, NORMS, RANKINGS

TAKES = FLOORED_MAXIMA | NORMS | MERGEABLE | RANKINGS
BLOCK = 2**18  # taps gathered at once


class Gathered(NamedTuple):
    """Some outputs. Each array has a row for each of them, and a column for each tap."""

    outputs: slice
    offsets: Array  # into the flat input, or 0 for a tap outside it
    inside: Array
    counted: Array  # in a mean's divisor


def _gather(problem: Problem) -> Iterator[Gathered]:
    if not features(problem.reduction) <= TAKES:
        raise NotImplementedError(f"the reference takes no {problem.reduction}")
    bounds = [np.array([(w.start, w.stop) for w in map(a.window, range(a.count))]) for a in problem.axes]
    total, step = prod(problem.output_shape), max(1, BLOCK // problem.taps)
    taps = np.unravel_index(np.arange(problem.taps), [axis.taps for axis in problem.axes])
    for first in range(0, total, step):
        outputs = np.arange(first, min(first + step, total))[:, None]
        offsets, *windows, inner = (a[:, None] for a in np.unravel_index(outputs[:, 0], problem.output_shape))
        inside = counted = np.ones_like(outputs, bool)
        for axis, own, window, tap in zip(problem.axes, bounds, windows, taps, strict=True):
            cells, counts = own[window, 0] + tap * axis.dilation, counted_cells(problem.reduction, axis)
            inside = inside & (cells >= 0) & (cells < np.minimum(own[window, 1], axis.size))
            counted = counted & (cells >= counts.start) & (cells < np.minimum(own[window, 1], counts.stop))
            offsets = offsets * axis.size + cells
        yield Gathered(
            slice(first, first + step), np.where(inside, offsets * problem.inner + inner, 0), inside, counted
        )


def _extreme(rule: Extreme, values: Array, inside: Array, dtype: str) -> tuple[Array, Array]:
    """The values and their taps."""
    values = values.astype(np.float64 if dtype in FLOATS else np.uint8 if dtype == "bool" else dtype)
    nans, none = inside & (values != values), LOWEST_FINITE[dtype] if rule.floored else np.nan
    numbers = inside & ~nans & (values > none if rule.floored else True)
    best = (np.min if rule.minimum else np.max)(np.where(numbers, values, _pick(values, numbers.argmax(1))[:, None]), 1)
    taps = (numbers & (values == best[:, None])).argmax(1)
    if rule.may_have_no_winner:
        return np.where(numbers.any(1), _pick(values, taps), none), np.where(numbers.any(1), taps, -1)
    taps = np.where(nans.any(1), nans.shape[1] - 1 - nans[:, ::-1].argmax(1), taps)
    return _pick(values, taps), taps


def _pick(rows: Array, columns: Array) -> Array:
    return rows[np.arange(len(rows)), columns]


def _mean(rule: Mean, values: Array, inside: Array, counted: Array) -> tuple[Array, Array]:
    """The values and their slopes."""
    omitted = inside & np.isnan(values) & rule.omit_nan
    terms, divisors = np.where(inside & ~omitted, values, 0), rule.divisor or (counted & ~omitted).sum(1)
    means = np.where((inside & ~omitted).any(1), terms.sum(1) / divisors, np.nan)
    unoverflowed = np.ldexp(np.ldexp(terms, -64).sum(1) / divisors, 64)
    means = np.where(np.isfinite(means) | ~(inside & ~omitted).any(1), means, unoverflowed)
    return means, np.where(omitted, 0, 1 / np.reshape(divisors, (-1, 1)))


def _norm(rule: Norm, values: Array, inside: Array) -> tuple[Array, Array]:
    """The values and their slopes. Powers are of ratios to the largest magnitude, so that none overflows."""
    sizes = np.where(inside, np.abs(values), 0)
    largest = sizes.max(1, keepdims=True)
    ratios = np.where(sizes == largest, 1, sizes / largest)
    sums = np.where(inside, ratios**rule.p, 0).sum(1, keepdims=True)
    norms = sizes.sum(1) if rule.p == 1 else np.where(largest == 0, 0, largest * sums ** (1 / rule.p))[:, 0]
    return norms, np.where(
        values == 0, 0, np.where(values < 0, -1, 1) * ratios ** (rule.p - 1) * sums ** (1 / rule.p - 1)
    )


def _reduce(problem: Problem, values: Array, windows: Gathered, *operands: Array) -> tuple[Array, Array]:
    match problem.reduction:
        case Norm() as rule:
            return _norm(rule, values.astype(np.float64), windows.inside)
        case Extreme(missing=missing) as rule if missing == NOTHING_MISSING:
            return _extreme(rule, values, windows.inside, problem.dtype)
        case Mean() as rule if is_classic(rule):
            return _mean(rule, values.astype(np.float64), windows.inside, windows.counted)
        case rule:
            return _statistic(rule, problem, values, windows, operands)


def _statistic(
    rule: Omitting, problem: Problem, values: Array, windows: Gathered, operands: Any
) -> tuple[Array, Array]:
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
            results, taps = _extreme(replace(rule, omit_nan=False), values, present, problem.dtype)
        case Sum():
            results = np.where(present, values, 0).sum(1, problem.result_dtype)
        case Mean():
            counted = windows.counted & ~omitted if rule.count_padding else present
            results = _any_mean(rule, np.where(present, values, 0), weights, counted.sum(1))
        case Variance():
            values = values.astype(np.float64)
            offsets = np.where(present, values - _pick(values, present.argmax(1))[:, None], 0)
            squares = np.where(present, (offsets - (offsets.sum(1) / counts)[:, None]) ** 2, 0)
            results = (squares.sum(1) / (counts - rule.correction)) ** (0.5 if rule.root else 1)
        case Tally():
            results = weights.sum(1) if rule.q is None else (counts - 1) * rule.q % 1
        case Quantile():
            results, taps = _quantile(rule, values, present)
        case Mode():
            repeats = [(present & (values == values[:, [tap]])).sum(1) * present[:, tap] for tap in range(problem.taps)]
            candidates = present & ((np.transpose(repeats) == np.max(repeats, 0)[:, None]) | (values != values))
            results = _extreme(Extreme(minimum=True), values, candidates, problem.dtype)[0] + 0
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
    lower, higher = (_pick(order, rounded(place).astype(int)) for rounded in (np.floor, np.ceil))
    low, high = _pick(values, lower) + 0, _pick(values, higher) + 0  # which makes -0.0 a plain zero
    if rule.method != "linear":
        return (low, lower) if rule.method == "lower" else (high, higher)
    return np.where(low == high, low, low * (1 - place % 1) + high * (place % 1)), lower


def _named(problem: Problem, indices: Array) -> tuple[Array, Array]:
    """The outputs whose index names a cell, and the offsets of those cells."""
    check_range(problem, indices)
    cells = indices.reshape(problem.output_shape).astype(np.int64)
    outer, _, inner = np.nonzero(cells >= 0)
    return np.flatnonzero(cells >= 0), (outer * problem.cells + cells[cells >= 0]) * problem.inner + inner


def _deliver(target: Array, values: Array, accumulate: bool) -> None:
    target.reshape(-1)[...] = values + target.reshape(-1).astype(np.float64) if accumulate else values


class Reference(HostAllocator, Backend):
    name, broadcasts = "reference", True

    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None, *operands: Array) -> None:
        for windows in _gather(problem):
            values, *beside = (np.broadcast_to(array, x.shape).flat[windows.offsets] for array in (x, *operands))
            y.reshape(-1)[windows.outputs], winners = _reduce(problem, values, windows, *beside)
            if taps is not None:
                taps.reshape(-1)[windows.outputs] = winners

    def indices(self, problem: Problem, taps: Array, indices: Array, whole: bool) -> None:
        for windows in _gather(problem):
            won = np.arange(problem.taps) == taps.reshape(-1, 1)[windows.outputs]
            cells = _pick(windows.offsets, won.argmax(1)) // problem.inner
            cells = cells if whole else cells % problem.cells
            indices.reshape(-1)[windows.outputs] = np.where(won.any(1), cells, -1)

    def backward(
        self, problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        sums = np.zeros(dx.size)
        for windows in _gather(problem):
            if isinstance(problem.reduction, Extreme):
                slopes = np.arange(problem.taps) == kept.reshape(-1, 1)[windows.outputs]
            else:
                values = np.zeros(windows.offsets.shape) if kept is None else kept.take(windows.offsets)
                slopes = _reduce(problem, values, windows)[1]
            shares, reached = (
                dy.reshape(-1, 1)[windows.outputs].astype(np.float64) * slopes,
                windows.inside & (slopes != 0),
            )
            np.add.at(sums, windows.offsets[reached], shares[reached])
        _deliver(dx, sums, accumulate)

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        outputs, offsets = _named(problem, indices)
        _deliver(dx, np.bincount(offsets, dy.take(outputs).astype(np.float64), dx.size), accumulate)

    def place(self, problem: Problem, y: Array, indices: Array, x: Array) -> None:
        outputs, offsets = _named(problem, indices)
        last = np.full(x.size, -1)
        np.maximum.at(last, offsets, outputs)
        _deliver(x, np.where(last < 0, y.dtype.type(0), y.take(last)), False)

    def pick(self, problem: Problem, x: Array, indices: Array, y: Array, accumulate: bool) -> None:
        outputs, offsets = _named(problem, indices)
        picked = np.zeros(y.size, y.dtype)
        picked[outputs] = x.take(offsets)
        _deliver(y, picked, accumulate)

    def explain(self, problem: Problem, x: Array | None, with_indices: bool) -> list[str]:
        return ["kernel: whole windows, gathered by NumPy"]


BACKEND = Reference()
