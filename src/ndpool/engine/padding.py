"""Arrays with borders that repeat their cells, and the way back from them for indices and gradients."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise, product

import numpy as np

from ndpool.model.borders import Border
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.repeats import counted
from ndpool.model.windows import Shape

from .arrays import Array, library_of
from .backend import Allocator
from .cutting import SHORTEST_ROW, in_tiles

SIDE_BY_SIDE = 256  # rows
RENUMBERED = 2**14  # at a time, so that what is made of them stays in the cache


def following(problem: Problem, first: int, borders: Sequence[Border]) -> Problem:
    """With those as modes, where it had them written out. Its axes start at dimension `first`."""
    for border in borders:
        problem = problem.with_axis(dim := border.dim - first, border.unpadded(problem.axes[dim]))
    return problem


def padded_shape(shape: Shape, borders: Sequence[Border]) -> Shape:
    """An axis of one element that stands for more stays as it is."""
    own = {border.dim: border.padded for border in borders if shape[border.dim] == border.size}
    return tuple(own.get(dim, size) for dim, size in enumerate(shape))


def _inside(array: Array, borders: Sequence[Border]) -> Array:
    own = {border.dim: slice(border.low, border.low + border.size) for border in borders}
    return array[tuple(own.get(dim, slice(None)) for dim in range(array.ndim))]


def _copies(array: Array, borders: Sequence[Border]) -> Iterator[tuple[Array, Array]]:
    """Targets and their sources. Corners are filled by the later of their axes."""
    for number, border in enumerate(borders):
        lines, before = _inside(array, borders[number + 1 :]), (slice(None),) * border.dim
        yield from ((lines[*before, target], lines[*before, source]) for target, source in border.copies())


def _copy_cells(backend: Allocator, source: Array, target: Array) -> None:
    """One may stand for many."""
    is_repeated = source.shape != target.shape
    backend.copy(library_of(source).broadcast_to(source, target.shape) if is_repeated else source, target)


def _summed(backend: Allocator, sums: Array, dim: int) -> Array:
    """NumPy is slow on short rows, so many of them are first added side by side, and a few are made into long ones."""
    lines, whole = sums.swapaxes(0, dim), sums.shape[dim] // SIDE_BY_SIDE * SIDE_BY_SIDE
    is_short = 0 < abs(lines.strides[0]) < SHORTEST_ROW * sums.itemsize
    if is_short and whole <= SIDE_BY_SIDE:
        lines = backend.dense(lines)
    elif is_short:
        groups = lines[:whole].reshape(-1, SIDE_BY_SIDE, *lines.shape[1:]).sum(0, "float64")
        lines = library_of(sums).concatenate([groups, lines[whole:]])
    return lines.sum(0, "float64", keepdims=True).swapaxes(0, dim)


def add_cells(backend: Allocator, sums: Array, totals: Array) -> None:
    """The transpose of `_copy_cells`."""
    dims = (dim for dim, size in enumerate(totals.shape) if size < sums.shape[dim])
    backend.add(reduce(partial(_summed, backend), dims, sums), totals)


def _runs(border: Border | None, part: slice) -> list[tuple[slice, slice]]:
    """Places in that part of an axis, and their cells."""
    if border is None:
        return [(slice(None), part)]
    stretches = border.stretches(range(border.padded)[part])
    return [(own, slice(run.start, run.stop if run.stop >= 0 else None, run.step)) for own, run in stretches]


def _twins(array: Array, inside: Array, cut: Sequence[Border], part: Sequence[slice]) -> Iterator[tuple[Array, Array]]:
    """Cells, and their places in a part of the padded array that has only the borders which it cuts."""
    borders = {border.dim: border for border in cut}
    along = (
        _runs(borders.get(dim), own if dim in borders or size != inside.shape[dim] else slice(None))
        for dim, (own, size) in enumerate(zip(part, array.shape, strict=False))
    )
    return ((array[tuple(run[1] for run in runs)], inside[tuple(run[0] for run in runs)]) for runs in product(*along))


def _whole_and_cut(array: Array, padded: Array, borders: Sequence[Border]) -> tuple[list[Border], list[Border]]:
    borders = [border for border in borders if array.shape[border.dim] == border.size]
    whole = [border for border in borders if padded.shape[border.dim] == border.padded]
    return whole, [border for border in borders if border not in whole]


def pad(
    backend: Allocator, array: Array, padded: Array, borders: Sequence[Border], part: Sequence[slice] = ()
) -> Array:
    """`padded` may be just that part of the padded array."""
    (whole, cut), bits = _whole_and_cut(array, padded, borders), f"u{array.itemsize}"
    for source, target in _twins(array.view(bits), _inside(padded.view(bits), whole), cut, part):
        _copy_cells(backend, source, target)
    for target, source in _copies(padded.view(bits), whole):
        _copy_cells(backend, source, target)
    return padded


def folded(backend: Allocator, gradient: Array, borders: Sequence[Border]) -> Array:
    """The transpose of `pad`, in place."""
    for target, source in reversed(list(_copies(gradient, borders))):
        add_cells(backend, target, source)
    return _inside(gradient, borders)


def add_part(backend: Allocator, sums: Array, totals: Array, borders: Sequence[Border], part: Sequence[slice]) -> None:
    """The same for a part of the padded array, into the totals of all cells."""
    whole, cut = _whole_and_cut(totals, sums, borders)
    for cells, own in _twins(totals, folded(backend, sums, whole), cut, part):
        add_cells(backend, own, cells)


def images_up_to(axis: Axis, cells: range, longest: int) -> list[tuple[range, int]]:
    """The positions that hold those cells, in runs that count so many times. As a rule, one is the cells' own."""
    border = Border.of(axis)
    ends = 0, border.low, border.low + border.size, border.padded
    runs = border.existing(pairwise(ends)) if len(cells) == border.size else border.images(cells)
    return [(run[at : at + longest], times) for run, times in counted(axis, runs) for at in range(0, len(run), longest)]


def _cells_of_stretches(
    border: Border, positions: range, lines: Array, first: int = 0
) -> Iterator[tuple[slice, Array]]:
    """With views of their cells. The axis comes first, and starts at that cell."""
    return ((own, lines[cells.start - first :: cells.step][: len(cells)]) for own, cells in border.stretches(positions))


def at_stretches(border: Border, positions: range, lines: Array) -> Iterator[tuple[slice, Array]]:
    """The same to read from, with a cell for each position."""
    for own, cells in _cells_of_stretches(border, positions, lines):
        yield own, np.broadcast_to(cells, (own.stop - own.start, *lines.shape[1:]))


def held_at(border: Border, positions: range, lines: Array) -> Array:
    """The cells there, of lines whose axis comes first. It is a view if they are one stretch."""
    views = [view for _, view in at_stretches(border, positions, lines)]
    return np.concatenate(views) if views[1:] else views[0]


def add_to_cells(
    backend: Allocator, border: Border, positions: range, sums: Array, totals: Array, first: int = 0
) -> None:
    """The transpose of that, into the totals from cell `first` on."""
    for own, cells in _cells_of_stretches(border, positions, totals, first):
        add_cells(backend, sums[own], cells)


def _finder(border: Border, indices: Array) -> Callable[[Array], Array]:
    """Of the cells at some positions. A table is quicker, if it is short."""
    is_short = 4 * border.padded <= indices.size
    return border.cells(library_of(indices).arange(border.padded)).take if is_short else border.cells


def renumber(indices: Array, shape: Shape, dims: Shape, borders: Sequence[Border]) -> None:
    """From positions in the padded planes to the cells that they repeat."""
    finders, sizes = {border.dim: _finder(border, indices) for border in borders}, padded_shape(shape, borders)
    for (own,) in in_tiles(RENUMBERED, indices):
        rest, cells, spacing = own, 0, 1
        for dim in reversed(dims):
            position = rest
            if dim != dims[0]:
                rest = rest // sizes[dim]  # which NumPy does many times as quickly as divmod
                position = position - rest * sizes[dim]
            cells = cells + (finders[dim](position) if dim in finders else position) * spacing
            spacing *= shape[dim]
        library_of(own).copyto(own, cells, where=own >= 0)
