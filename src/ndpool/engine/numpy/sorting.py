"""Quantiles and modes, from a sorted row for each window."""

from functools import partial
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import blocks
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Quantile

from . import lone_window
from .boxes import BLOCK_ELEMENTS, Box
from .filling import fill, largest_array
from .folding import window_bounds
from .present import Outcome, Source, results

LONE_TAPS = 2**17


def pool(problem: Problem, x: Array, y: Array, taps: Array, *operands: Array) -> None:
    """Block by block, with all the taps of their windows."""
    for part, cells, windows in blocks(problem, x.shape, 1, BLOCK_ELEMENTS // 4, taps is not None, _gathered):
        targets = [array if array is None else array[windows] for array in (y, taps)]
        own = [operand[cells] for operand in operands]
        is_alone = prod(part.output_shape) == 1 and part.taps >= LONE_TAPS
        statistic = _ranked_alone if is_alone else _ranked
        fill(
            largest_array(part),
            targets,
            partial(results, statistic, y.dtype, taps is not None, x[cells], own, Box.whole(part)),
        )


def _gathered(direction: Direction, windows: int) -> int:
    return windows * direction.axis.most_cells


def _is_whole(axis: Axis) -> bool:
    return axis.pad_lo == 0 and axis.window(axis.count - 1).stop <= axis.size


def _taps(axis: Axis) -> Array:
    """For each window, from its first real tap on, as many as the fullest has."""
    first = np.maximum(-(window_bounds(axis)[0] // axis.dilation), 0)
    return first[:, None] + np.arange(axis.most_cells)


def _rows(problem: Problem, array: Array, blank: object) -> Array:
    """A copy with a row for each output, and `blank` where a window has fewer cells than another."""
    for dim, axis in enumerate(problem.axes, 1):
        if _is_whole(axis):
            windows = sliding_window_view(array, axis.span, dim).swapaxes(0, dim)
            array = windows[: axis.count * axis.step : axis.step, ..., :: axis.dilation].swapaxes(0, dim)
            continue
        taps, beyond = _taps(axis), np.full_like(array.take([0], dim), blank)
        cells = np.where(taps < axis.taps, window_bounds(axis)[0][:, None] + taps * axis.dilation, axis.size)
        array = np.moveaxis(np.concatenate([array, beyond], dim).take(cells, dim, mode="clip"), dim + 1, -1)
    return array.copy().reshape(prod(problem.output_shape), -1)


def _tap_numbers(problem: Problem, columns: Array) -> Array:
    columns, taps, spacing = columns.reshape(problem.output_shape), 0, 1
    for dim, axis in reversed(list(enumerate(problem.axes, 1))):
        own = _taps(axis)
        columns, column = np.divmod(columns, own.shape[1])
        taps, spacing = (
            taps + (column + own[:, 0].reshape(-1, *(1,) * (columns.ndim - 1 - dim))) * spacing,
            spacing * axis.taps,
        )
    return taps


def _pick(rows: Array, columns: Array) -> Array:
    return np.take_along_axis(rows, columns[:, None], 1)[:, 0]


def _ranked(source: Source, wants_taps: bool) -> Outcome:
    """Missing cells sort last, where they may mix with equal values but not push them aside."""
    problem, cells = source.box.problem, source.cells(source.box.sources)
    rule, x = problem.reduction, cells.x
    x = x + 0 if x.dtype.kind == "f" else x.astype(np.int32) if x.itemsize < 4 else x  # narrower types sort slowly
    blank = np.nan if x.dtype.kind == "f" else np.iinfo(x.dtype).max
    counts, rows = source.counts(), _rows(problem, cells.cleaned(x, blank), blank)
    last = np.maximum(np.broadcast_to(counts, problem.output_shape).astype(np.int64).reshape(-1) - 1, 0)
    unsorted = rows.copy() if wants_taps else None
    rows.sort()
    if not isinstance(rule, Quantile):
        return Outcome(_modes(rows, last, _longest_run(rows, last)).reshape(problem.output_shape), counts)
    (values, ranks), taps = _quantiles(rule, rows, last), None
    if unsorted is not None:
        present = _rows(problem, np.ones(x.shape, bool) if cells.present is None else cells.present, False)
        taps = _tap_numbers(problem, _stable_column(unsorted, present, _pick(rows, ranks)[:, None], ranks))
    return Outcome(values.reshape(problem.output_shape), counts, taps)


def _ranked_alone(source: Source, wants_taps: bool) -> Outcome:
    rule, row = source.box.problem.reduction, lone_window.sorted_cells(source)
    count, last = np.array(len(row)), np.array([len(row) - 1])
    if not count:
        return Outcome(np.zeros((), row.dtype), count, np.array(-1) if wants_taps else None)
    if not isinstance(rule, Quantile):
        return Outcome(_modes(row[None], last, lone_window.longest_run(row)) + 0, count)
    values, ranks = _quantiles(rule, row[None], last)
    return Outcome(values + 0, count, np.array(lone_window.tap_of(source, row, int(ranks[0]))) if wants_taps else None)


def _modes(rows: Array, last: Array, run_ends: Array) -> Array:
    return _pick(rows, np.where(np.isnan(_pick(rows, last)), last, run_ends))


def _quantiles(rule: Quantile, rows: Array, last: Array) -> tuple[Array, Array]:
    """And the ranks that they have, or start from."""
    place = np.where(np.isnan(_pick(rows, last)), last, last * rule.q)
    ranks = (np.ceil if rule.method == "higher" else np.floor)(place).astype(np.int64)
    values = _pick(rows, ranks)
    if rule.method == "linear":
        high, fraction = _pick(rows, np.ceil(place).astype(np.int64)), place - ranks
        values = np.where(values == high, values, values * (1 - fraction) + high * fraction)
    return values, ranks


def _stable_column(rows: Array, present: Array, values: Array, ranks: Array) -> Array:
    is_nan = values != values
    earlier = (present & ((rows < values) | (is_nan & (rows == rows)))).sum(1)
    equal = present & ((rows == values) | (is_nan & (rows != rows)))
    return (equal.cumsum(1) > (ranks - earlier)[:, None]).argmax(1)


def _longest_run(rows: Array, last: Array) -> Array:
    """The column in which the first of the longest runs ends."""
    columns, starts = np.arange(rows.shape[1], dtype=np.int32), np.zeros(rows.shape, np.int32)
    np.multiply(rows[:, 1:] != rows[:, :-1], columns[1:], out=starts[:, 1:])
    return np.where(columns <= last[:, None], columns - np.maximum.accumulate(starts, 1), -1).argmax(1)
