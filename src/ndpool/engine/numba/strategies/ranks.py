"""The strategies for quantiles and modes, and their rough costs in cycles for each output."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from math import ceil, floor, inf, log2, prod
from typing import Any, NamedTuple, cast

import numpy as np

from ndpool.engine.sweeping import Direction
from ndpool.model.dtypes import FLOATS
from ndpool.model.geometry import Axis, ceil_div, even_piece, round_up
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mode, Quantile

from ..kernels import counting as counts
from ..kernels import hashing as hashes
from ..kernels import histogram as histograms
from ..kernels import network as networks
from ..kernels import shared_network as sharing
from ..kernels.common import Pieces
from ..networks import Exchange, selection, sorter
from ..settings import RunTime
from ..task import Launch, Step, Steps, Task, common, power_of_two_up_to
from ..tuning import Tuning
from .common import in_pieces, lines_as_rows, rows_collide
from .slides import SELECTING, launch_in_cycles, most_cells, run_times_of, sliding_cost

EXCHANGE_BYTE, RUN_TAP, GATHERED_TAP = 0.03, 0.6, 4
TRANSPOSED_TAP = 1
FROM_TABLE = 2.7  # such exchanges wait for their stores
PIVOTS, COUNTED_BYTE = 500, 0.3
BINNED_CELL, EMPTIED_BIN = 3, 4
HASHED_CELL = 14
SLOTS_PER_CELL, MOST_HASHED = 4, 2**17  # the least, so that keys seldom collide; and the cells that then fit the cache
Box = Sequence[range]


def _packed(exchanges: list[Exchange]) -> Any:
    return np.array(exchanges, np.uint16).reshape(-1).view(np.int64)


def _offsets(view: Problem, skipped: int | None = None) -> Any:
    """Of each tap from its window's corner. The `skipped` axis stays at its first tap."""
    along = [
        np.arange(1 if dim == skipped else axis.taps) * axis.dilation * prod(view.input_shape[dim + 2 :])
        for dim, axis in enumerate(view.axes)
    ]
    return reduce(np.add.outer, along).reshape(-1)


def _outputs(view: Problem, box: Box) -> int:
    return view.outer * prod(map(len, box)) * view.inner


def _spacing(view: Problem, tuning: Tuning) -> int:
    return view.axes[-1].step if view.inner == 1 and view.axes[-1].step <= tuning.small_stride else 1


def _transposes(view: Problem, tuning: Tuning) -> bool:
    width = view.axes[-1]
    return view.inner == width.dilation == 1 and min(width.taps, width.step) > tuning.small_stride


def _network_cost(view: Problem, tuning: Tuning) -> float:
    row = view.axes[-1].count * view.inner if view.axes[-1].step == _spacing(view, tuning) else view.inner
    exchanges = view.taps * log2(view.taps + 1) ** 2 / 4
    scattered = TRANSPOSED_TAP if _transposes(view, tuning) else GATHERED_TAP
    loading = view.taps * (RUN_TAP if row >= 4 * tuning.gathered_lanes else scattered)
    size = max(view.itemsize, 4) if view.taps <= tuning.written_taps else view.itemsize * FROM_TABLE
    return loading + exchanges * EXCHANGE_BYTE * size


def _network(task: Task, view: Problem, box: Box, tuning: Tuning) -> Launch:
    lanes, outputs, is_written_out = tuning.gathered_lanes, _outputs(view, box), view.taps <= tuning.written_taps
    exchanges = [] if is_written_out else sorter(ceil_div(view.taps, tuning.sorted_group))
    if exchanges and 2 * lanes * view.itemsize <= tuning.register_bytes:
        lanes *= 2
    piece = round_up(ceil_div(tuning.unit_bytes, view.taps), lanes)
    shared = common(task, view, tuning, (ceil_div(outputs, piece),))
    shared["inner"] = 1 if view.inner == 1 else RunTime(view.inner)
    settings = networks.Gathering(
        **shared,
        firsts=run_times_of(own.start for own in box),
        extents=run_times_of(map(len, box)),
        lanes=lanes,
        piece=RunTime(piece),
        exchanges=RunTime(len(exchanges)),
        slots=view.taps if is_written_out else RunTime(view.taps),
        ahead=RunTime(tuning.prefetch_bytes // view.itemsize),
        spacing=_spacing(view, tuning),
        has_runs=_transposes(view, tuning) and not task.operands,
        group=tuning.sorted_group,
        register=min(lanes, tuning.register_bytes // view.itemsize),
    )
    scratch_bytes = (view.taps + tuning.sorted_group) * lanes * (2 * view.itemsize + 1)
    return launch_in_cycles(
        networks.network,
        task,
        settings,
        scratch_bytes,
        outputs * _network_cost(view, tuning),
        np.append(_packed(exchanges), _offsets(view)),
    )


def network(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem
    if view.taps > tuning.network_taps or 4 * prod(view.output_shape) >= networks.EXACT_BELOW:
        return None
    return _network(task, view, [range(axis.count) for axis in view.axes], tuning)


def is_network_dearer(task: Task, tuning: Tuning) -> bool:
    return _network_cost(task.problem, tuning) > _least_other_cost(task, tuning)


def _least_other_cost(task: Task, tuning: Tuning) -> float:
    can_count = isinstance(task.problem.reduction, Quantile) and not task.keeps_taps
    others = _counting_cost(task.problem) if can_count else _histogram_cost(task.problem)
    return min(sliding_cost(task, tuning), others)


def _has_runs(view: Problem) -> bool:
    return view.inner == view.axes[-1].dilation == 1 and view.axes[-1].taps >= 8


def _counting_cost(view: Problem) -> float:
    return PIVOTS + most_cells(view) * (
        (RUN_TAP if _has_runs(view.flattened()) else GATHERED_TAP) + COUNTED_BYTE * max(view.itemsize, 4)
    )


def counting(task: Task, tuning: Tuning) -> Launch | None:
    if task.keeps_taps:
        return None
    view = task.problem.flattened()
    lanes = power_of_two_up_to(view.axes[-1].taps if _has_runs(view) else 16, tuning.gathered_lanes)
    grid, piece = in_pieces(view, tuning, view.output_shape[1:-1])
    settings = counts.Counting(
        **common(task, view, tuning, grid),
        piece=piece,
        lanes=lanes,
        ahead=RunTime(round_up(tuning.prefetch_bytes // 4 // view.itemsize, view.axes[-1].step)),
        cells=RunTime(most_cells(view)),
        has_runs=_has_runs(view),
    )
    cycles = prod(view.output_shape) * _counting_cost(view)
    return launch_in_cycles(counts.counting, task, settings, most_cells(view) * view.itemsize, cycles)


def is_counting_dearer(task: Task, tuning: Tuning) -> bool:
    return _counting_cost(task.problem) > sliding_cost(task, tuning)


def _histogram_cost(view: Problem) -> float:
    if not isinstance(view.reduction, Mode) or most_cells(view) >= (MOST_HASHED if view.itemsize > 2 else 2**32):
        return inf
    if view.itemsize > 2:
        return SELECTING + most_cells(view) * HASHED_CELL
    return SELECTING + most_cells(view) * BINNED_CELL + min(most_cells(view), 256**view.itemsize) * EMPTIED_BIN


def histogram(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem.flattened()
    if (cost := _histogram_cost(view)) == inf:
        return None
    grid, piece = in_pieces(view, tuning, view.output_shape[1:-1])
    settings, cycles = Pieces(**common(task, view, tuning, grid), piece=piece, lanes=1), prod(view.output_shape) * cost
    if view.itemsize <= 2:
        return launch_in_cycles(histograms.histogram, task, settings, 4 * histograms.table_length(view.dtype), cycles)
    cells = most_cells(view)
    bits = (SLOTS_PER_CELL * cells).bit_length()
    hashing = hashes.Hashing(**vars(settings), cells=RunTime(cells), bits=RunTime(bits))
    return launch_in_cycles(hashes.hashing, task, hashing, (2 * view.itemsize << bits) + 4 * cells, cycles)


def is_histogram_dearer(task: Task, tuning: Tuning) -> bool:
    return _histogram_cost(task.problem) > sliding_cost(task, tuning)


def _with_staged_modes(view: Problem, tuning: Tuning) -> Problem:
    """Without those that `shared_network` leaves to the rims."""
    kept = 0 if view.axes[2:] else 1 if view.axes[-1].span * view.inner > tuning.staged_span else 2
    return view._replace(axes=(*view.axes[:kept], *(axis._replace(mode=None) for axis in view.axes[kept:])))


class Strips(NamedTuple):
    """The windows that are whole, in strips along the last axis but one."""

    view: Problem
    box: Box
    lanes: int
    strip: int
    ranks: tuple[int, int]
    is_written_out: bool

    @staticmethod
    def of(task: Task, tuning: Tuning) -> "Strips | None":
        view, rule = task.problem, cast(Quantile, task.problem.reduction)
        if len(view.axes) == 1 and view.inner > tuning.few_channels:
            view = view._replace(axes=(*view.axes, Axis(view.inner, view.inner)), inner=1)
        view = lines_as_rows(view)
        *_, height, width = view.axes
        box = [Direction(axis.padded, False).interior for axis in _with_staged_modes(view, tuning).axes]
        if task.keeps_taps or rule.omit_nan or rule.missing.hides_cells or rule.missing.min_count > view.taps:
            return None
        if width.step > 1 or not all(box) or len(box[-1]) * view.inner < 8 or not network(task, tuning):
            return None
        place = (view.taps - 1) * rule.q
        ranks = (
            ceil(place) if rule.method == "higher" else floor(place),
            floor(place) if rule.method == "lower" else ceil(place),
        )
        most = min(height.taps + 1, len(box[-2])) if height.step == height.dilation == 1 else 1
        own = Strips(view, box, 0, power_of_two_up_to(most, max(1 + 2 * height.taps // 3, 4)), ranks, False)
        is_short, size = len(own.network.exchanges) <= tuning.written_exchanges, _working_bytes(view)
        lanes = power_of_two_up_to(
            len(box[-1]) * view.inner, (tuning.register_bytes if is_short else tuning.network_bytes) // size, 64
        )
        return own._replace(lanes=lanes, is_written_out=is_short)

    @property
    def network(self) -> Any:
        return selection(self.view.taps // self.view.axes[-2].taps, self.view.axes[-2].taps, self.strip, self.ranks)

    def cost(self, tuning: Tuning) -> float:
        exchange = EXCHANGE_BYTE * tuning.network_bytes / self.lanes / (4 if self.is_written_out else 1)
        return (len(self.network.exchanges) + self.network.slots) / self.strip * exchange

    def rims(self) -> Iterator[Box]:
        whole = [range(axis.count) for axis in self.view.axes]
        for dim, own in enumerate(self.box):
            for end in filter(None, (whole[dim][: own.start], whole[dim][own.stop :])):
                yield [*self.box[:dim], end, *whole[dim + 1 :]]


def _working_bytes(view: Problem) -> int:
    return max(view.itemsize, 4) if view.dtype in FLOATS else view.itemsize


def _shared(task: Task, strips: Strips, tuning: Tuning) -> Launch:
    view, (_, box, lanes, strip, ranks, is_written_out) = _with_staged_modes(strips.view, tuning), strips
    (*_, height, width), (exchanges, results, slots), length = view.axes, strips.network, len(box[-1]) * view.inner
    offsets, exchanges = _offsets(view, len(view.axes) - 2), [] if is_written_out else exchanges
    piece = round_up(even_piece(length, tuning.unit_bytes // view.itemsize), lanes)
    grid = view.outer, *map(len, box[:-2]), ceil_div(len(box[-2]), strip), ceil_div(length, piece)
    shared = common(task, view, tuning, grid)
    if is_written_out:
        shared["axes"] = (*shared["axes"][:-2], replace(shared["axes"][-2], taps=height.taps), shared["axes"][-1])
    settings = sharing.Sharing(
        **shared,
        firsts=run_times_of(own.start for own in box),
        extents=run_times_of(map(len, box)),
        lanes=lanes,
        piece=RunTime(piece),
        exchanges=RunTime(len(exchanges)),
        slots=RunTime(slots),
        strip=strip if is_written_out else RunTime(strip),
        width=len(offsets) if is_written_out else RunTime(len(offsets)),
        ahead=RunTime(tuning.prefetch_bytes // view.itemsize * rows_collide(view, tuning)),
        ranks=ranks if is_written_out else None,
        fraction=RunTime((view.taps - 1) * cast(Quantile, view.reduction).q % 1, "float64")
        if ranks[0] < ranks[1]
        else None,
    )
    table, cycles = (
        np.concatenate([_packed(exchanges), offsets, np.ravel(results)]),
        _outputs(view, box) * strips.cost(tuning),
    )
    staged = (height.taps + strip) * (lanes + width.span * view.inner) if width.mode else 0
    scratch_bytes = (slots * lanes + staged) * _working_bytes(view)
    return launch_in_cycles(sharing.shared_network, task, settings, scratch_bytes, cycles, table)


def shared(task: Task, tuning: Tuning) -> Launch | Steps | None:
    if not (strips := Strips.of(task, tuning)):
        return None
    inside, rims = _shared(task, strips, tuning), [_network(task, strips.view, r, tuning) for r in strips.rims()]
    steps = [Step(launch, ((0, 0), (1, 0))) for launch in (inside, *rims)]
    return Steps(lambda: ((), steps)) if rims else inside


def is_shared_dearer(task: Task, tuning: Tuning) -> bool:
    strips, view = cast(Strips, Strips.of(task, tuning)), task.problem
    inside, rim = _outputs(strips.view, strips.box) / prod(view.output_shape), _network_cost(view, tuning)
    return inside * strips.cost(tuning) + (1 - inside) * rim > min(rim, _least_other_cost(task, tuning))
