"""The strategies for quantiles and modes whose window slides over a tile, and their rough cycles for each output."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from math import ceil, prod
from typing import Any, NamedTuple, cast

from ndpool.engine.sweeping import Direction
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import Axis, ceil_div, even_piece, round_up
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mode

from ..compiling import Kernel
from ..kernels import binning, ordering, ranking
from ..settings import RunTime
from ..task import Launch, Task, common, launch_of
from ..tuning import Tuning
from .passes import allowed_scratch

CYCLES_PER_STEP, CYCLES_PER_BYTE = 4, 0.3  # in the units of a launch's `steps` and `work`
SORTED_CELL, SORTED_BYTE, FLIP, SELECTING, DISTINCT_KEY = 12, 5, 4, 60, 12
CHAINED_LEVEL, COLUMN_LEVEL, SEARCHED_LEVEL, HISTOGRAM_BYTE = 2.5, 2.5, 30, 0.07
SETTLING = 40, 100  # before a search can load what was just counted: by columns, and by cells


def launch_in_cycles(
    write: Any, task: Task, settings: Any, scratch_bytes: int, cycles: float, table: Any = ()
) -> Launch:
    work, steps = int(cycles / CYCLES_PER_BYTE), int(cycles / CYCLES_PER_STEP)
    return launch_of(Kernel(write, task.dtypes, settings), scratch_bytes, work, steps, table)


def run_times_of(numbers: Iterable[int]) -> tuple[RunTime, ...]:
    return tuple(map(RunTime, numbers))


class Run(NamedTuple):
    """The windows of one strand of an axis."""

    axis: Axis
    stride: int
    period: int

    @staticmethod
    def of(axis: Axis) -> "Run":
        return Run(axis, *Direction(axis, False).strands[:2])

    @property
    def windows(self) -> int:
        return ceil_div(self.axis.count, self.period)

    @property
    def overlap(self) -> float:
        return min(self.axis.most_cells / self.stride, self.windows)

    def reach(self, windows: int) -> int:
        """The cells under so many."""
        return min((windows - 1) * self.stride + self.axis.taps, ceil_div(len(self.axis.filled), self.axis.dilation))

    def piece(self, wanted: float) -> int:
        return even_piece(self.windows, max(int(wanted), 1))

    def changed(self, windows: int) -> float:
        """The share of its cells that come or go for each, in a line of so many."""
        return 2 / max(self.overlap, 2) + 1 / windows


class Tiles(NamedTuple):
    extents: Sequence[int]
    along: int
    scratch_bytes: int
    cost: float
    down: int | None = None
    held: Sequence[int] = ()  # along each axis, the cells whose ranks one has
    in_halves: bool = False


def _ranks_bytes(view: Problem, cells: int, in_halves: bool = False) -> int:
    each = ordering.cell_bytes(view.dtype, in_halves) + 1 / 7  # with its bit, and its share of a block
    return ceil((_capacity(cells) + 1) * each) + 32 * ordering.DIGITS


def most_cells(view: Problem) -> int:
    return prod(axis.most_cells for axis in view.axes)


def _tiles_of_ranks(view: Problem, allowed: int, tuning: Tuning, holds_once: bool) -> Tiles:
    """A tile is a few windows each way, since its rim is sorted again by its neighbours. Fewer if memory is short."""
    runs = [*map(Run.of, view.axes)]
    along = max(range(len(runs)), key=lambda dim: (runs[dim].overlap, dim))
    extents, line = [run.piece(run.overlap) for run in runs], runs[along]

    def held() -> list[int]:
        pairs = zip(runs, map(Run.reach, runs, extents), strict=True)
        return [min(reach, run.axis.size) if holds_once else reach for run, reach in pairs]

    if line.stride <= line.axis.most_cells:
        least = extents[along] * tuning.sliding_cells / prod(held())
        extents[along] = line.piece(max(3 * line.overlap, least))
    for share in 1, 4:  # but not along a line, which starts by taking in a whole window
        if _ranks_bytes(view, prod(held())) > allowed:
            extents = [run.piece(run.overlap / (1 if dim == along else share)) for dim, run in enumerate(runs)]
    if prod(held()) >= 2**32 - 2**13:  # ranks have 32 bits
        extents = [1] * len(extents)
    cells = prod(held())
    sorting = (cells + ordering.DIGITS) * (SORTED_CELL + SORTED_BYTE * view.itemsize) / prod(extents)
    visits = min(4 * most_cells(view), DISTINCT_KEY * 256**view.itemsize)
    choosing = SELECTING + (visits + cells / 16 if isinstance(view.reduction, Mode) else 0)
    cost = sorting + FLIP * most_cells(view) * line.changed(extents[along]) + choosing
    in_halves = _ranks_bytes(view, cells) > allowed
    return Tiles(extents, along, _ranks_bytes(view, cells, in_halves), cost, None, held(), in_halves)


def _ranked_tiles(task: Task, tuning: Tuning) -> Tiles:
    """To hold the cells that a mode repeats only once is slower, and does not tell the taps."""
    allowed = allowed_scratch(task, tuning)
    tiles = _tiles_of_ranks(task.problem, allowed, tuning, False)
    is_too_large = task.problem.has_modes and tiles.scratch_bytes > 1.5 * allowed
    return _tiles_of_ranks(task.problem, allowed, tuning, True) if is_too_large and not task.keeps_taps else tiles


def _has_blocks(cells: int) -> bool:
    return cells > 4 * 64 * ranking.BLOCK_WORDS


def _capacity(cells: int) -> int:
    return round_up(cells, 64 * ranking.BLOCK_WORDS if _has_blocks(cells) else 64)


def _count_dtype(view: Problem) -> str:
    return "uint16" if most_cells(view) < 2**16 else "uint32"


def _histogram(view: Problem) -> tuple[int, int, float]:
    """Its levels, its bytes, and the cycles that it takes to find a result in it."""
    *levels, bins = binning.level_starts(view.dtype)
    size = bins * ITEMSIZE[_count_dtype(view)]
    choosing = HISTOGRAM_BYTE * size if isinstance(view.reduction, Mode) else SEARCHED_LEVEL * len(levels)
    return len(levels), size, choosing


def _by_cells(view: Problem, along: int, tuning: Tuning) -> Tiles:
    runs, (levels, size, choosing) = [*map(Run.of, view.axes)], _histogram(view)
    length = runs[along].piece(max(tuning.sweep_rims * runs[along].overlap, tuning.sliding_cells))
    extents = [length if dim == along else run.piece(tuning.sliding_cells / length) for dim, run in enumerate(runs)]
    flips = most_cells(view) * (runs[along].changed(length) + 1 / length)
    return Tiles(extents, along, size, CHAINED_LEVEL * levels * flips + SETTLING[1] + choosing)


def _by_columns(view: Problem, along: int, down: int, tuning: Tuning) -> Tiles:
    runs, (levels, size, choosing) = [*map(Run.of, view.axes)], _histogram(view)
    line, column, extents = runs[along], runs[down], [1] * len(runs)
    extents[along] = line.piece(max(tuning.sweep_rims * line.overlap, tuning.near_bytes / size / line.stride))
    extents[down] = column.piece(max(tuning.sweep_rims * column.overlap, tuning.binned_rows))
    columns, flips = line.reach(extents[along]), most_cells(view) / line.axis.most_cells * column.changed(extents[down])
    each = COLUMN_LEVEL * levels * flips + HISTOGRAM_BYTE * size * (1 + 1 / extents[down])
    return Tiles(extents, along, (2 + columns) * size, each * columns / extents[along] + SETTLING[0] + choosing, down)


def _binned_tiles(task: Task, tuning: Tuning) -> Tiles | None:
    """The quickest that has room. Columns go by the two axes with most overlap."""
    view = task.problem
    if view.itemsize > 2 or task.keeps_taps or most_cells(view) >= 2**32:
        return None
    dims = sorted(range(len(view.axes)), key=lambda dim: -Run.of(view.axes[dim]).overlap)
    choices = (_by_columns(view, *pair, tuning) for pair in permutations(sorted(dims[:2], reverse=True), 2))
    affordable = (own for own in choices if own.scratch_bytes <= allowed_scratch(task, tuning))
    return min([_by_cells(view, dims[0], tuning), *affordable], key=lambda own: own.cost)


def sliding_cost(task: Task, tuning: Tuning) -> float:
    return min(own.cost for own in (_ranked_tiles(task, tuning), _binned_tiles(task, tuning)) if own)


def _launch(write: Any, kind: Any, task: Task, tuning: Tuning, tiles: Tiles, /, **own: Any) -> Launch:
    view, runs = task.problem, [*map(Run.of, task.problem.axes)]
    pairs = [
        (min(run.period, run.axis.count), ceil_div(run.windows, extent))
        for run, extent in zip(runs, tiles.extents, strict=True)
    ]
    settings = kind(
        **common(task, view, tuning, (view.outer, *(n for pair in pairs for n in pair), view.inner)),
        strides=run_times_of(run.stride for run in runs),
        periods=run_times_of(run.period for run in runs),
        extents=run_times_of(tiles.extents),
        along=tiles.along,
        **own,
    )
    return launch_in_cycles(write, task, settings, tiles.scratch_bytes, prod(view.output_shape) * tiles.cost)


def sliding_ranks(task: Task, tuning: Tuning) -> Launch:
    tiles = _ranked_tiles(task, tuning)
    cells, reaches = prod(tiles.held), map(Run.reach, map(Run.of, task.problem.axes), tiles.extents)
    whole = tuple(held < reach for held, reach in zip(tiles.held, reaches, strict=True))
    own = {"capacity": RunTime(_capacity(cells)), "has_blocks": _has_blocks(cells), "in_halves": tiles.in_halves}
    return _launch(ranking.ranking, ordering.Ranked, task, tuning, tiles, whole=whole, **own)


def sliding_bins(task: Task, tuning: Tuning) -> Launch | None:
    if not (tiles := _binned_tiles(task, tuning)):
        return None
    columns = Run.of(task.problem.axes[tiles.along]).reach(tiles.extents[tiles.along])
    own = {"counts": _count_dtype(task.problem), "down": tiles.down, "columns": RunTime(columns)}
    return _launch(binning.binning, binning.Binned, task, tuning, tiles, **own)


def are_bins_dearer(task: Task, tuning: Tuning) -> bool:
    """Than ranks, if those have room."""
    ranks, bins = _ranked_tiles(task, tuning), cast(Tiles, _binned_tiles(task, tuning))
    return ranks.cost < bins.cost and ranks.scratch_bytes <= allowed_scratch(task, tuning)
