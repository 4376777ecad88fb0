"""Cuts a problem into blocks along any of its dimensions, so that what is made of one block is small."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndpool.model.dtypes import ITEMSIZE, scale_dtype
from ndpool.model.geometry import Axis, even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Tally, Variance
from ndpool.model.windows import Shape

from .arrays import Array, library_of, on_gpu
from .backend import Allocator
from .sweeping import Direction

SHORTEST_ROW = 64  # of the last dimension, along which vectors run
LEAST_ALLOWANCE = 2**22  # bytes; for a smaller array, sparing memory would only cost time
ROUNDED = 2**18
Extent = Callable[[Direction, int], int]  # the room that so many targets take


class Block(NamedTuple):
    problem: Problem
    cells: tuple[slice, ...]
    windows: tuple[slice, ...]


def footprint(problem: Problem) -> int:
    """The bytes of input and output. A tally is no result of the user's, whose arrays may be as narrow as the input."""
    result_size = problem.itemsize if isinstance(problem.reduction, Tally) else ITEMSIZE[problem.result_dtype]
    return prod(problem.input_shape) * problem.itemsize + prod(problem.output_shape) * result_size


def allowance_for(problem: Problem) -> int:
    return max(problem.room or footprint(problem) // (1 + problem.is_on_copies), LEAST_ALLOWANCE)


def summary_sizes(problem: Problem) -> tuple[int, ...]:
    """The bytes of each number that a gradient which reads the input works out for a window."""
    if isinstance(problem.reduction, Variance):
        return ITEMSIZE[scale_dtype(problem.dtype)], ITEMSIZE["float64"]
    return (ITEMSIZE["float64"],) * (problem.reduction.keeps is Keeps.INPUT)


def touched(direction: Direction, targets: int) -> int:
    return max(direction.most_sources(targets), targets)


def lengths_within(
    directions: Sequence[Direction],
    budget: int,
    extent: Extent = touched,
    keeps_taps: bool = False,
    row: int = SHORTEST_ROW,
) -> list[int]:
    """In targets, along each dimension. The first are cut first, and an unpooled last one no shorter than `row`."""
    lengths = [direction.targets for direction in directions]
    for dim, (axis, _) in enumerate(directions):
        room = prod(map(extent, directions, lengths))
        # The rims of one cut do not call for another, which would leave blocks that must be copied.
        # A part of an adaptive axis may number taps otherwise, and one with a mode needs all its cells.
        if 2 * room > 3 * budget and not (keeps_taps and axis.den > 1) and not axis.mode:
            # Where windows share their cells, a block's rim is done again by the next.
            least = 4 * Direction(axis, False).rim - 3 if extent is touched else 1
            least = row if dim == len(lengths) - 1 and axis.is_identity and extent is touched else least
            lengths[dim] = even_piece(lengths[dim], max(lengths[dim] * budget // room, least))
    return lengths


def runs_of(total: int, length: int) -> list[range]:
    return [range(start, min(start + length, total)) for start in range(0, total, length)]


def piece_of(direction: Direction, targets: range) -> tuple[slice, slice, Axis]:
    axis, sources = direction.axis, range(direction.sources)
    is_cut = len(targets) < direction.targets
    if is_cut and direction.backward and not axis.mode:  # which stays whole, as any window may reach those cells
        sources = axis.windows_over(targets) or range(1)
        start, phase = divmod(sources[0] * axis.step + axis.phase, axis.den)
        axis = axis._replace(
            size=len(targets), count=len(sources), pad_lo=axis.pad_lo + targets[0] - start, phase=phase
        )
    elif is_cut and not direction.backward:
        sources, axis = axis.part(targets)
    return slice(sources.start, sources.stop), slice(targets.start, targets.stop), axis


def pieces(directions: Sequence[Direction], lengths: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """For each piece with so many targets each way: its sources, its targets, and the axes between them."""
    along = (
        [piece_of(own, run) for run in runs_of(own.targets, n)] for own, n in zip(directions, lengths, strict=True)
    )
    return (tuple(zip(*piece, strict=True)) for piece in product(*along))


def tiles(shape: Shape, budget: int) -> Iterator[tuple[slice, ...]]:
    """Of about so many elements, and none for an empty array."""
    directions = [Direction(Axis(n, n), False) for n in shape]
    return (cells for cells, _, _ in (pieces(directions, lengths_within(directions, budget)) if all(shape) else ()))


def in_tiles(budget: int, *arrays: Array) -> Iterable[Sequence[Array]]:
    """The same part of each, with its axes in the order of the first one's memory. On a GPU, all at once."""
    if arrays[0].size <= budget or on_gpu(arrays[0]):
        return [arrays]
    order = sorted(range(arrays[0].ndim), key=lambda dim: -abs(arrays[0].strides[dim]))
    turned = [array.transpose(order) for array in arrays]
    return ([array[tile] for array in turned] for tile in tiles(turned[0].shape, budget))


def summing_dtype(gradient: Array) -> np.dtype[Any]:
    """In which to add to it, so that it is rounded once."""
    return np.dtype(np.float32 if gradient.itemsize == 2 else gradient.dtype)


def sums_for(gradient: Array) -> Array:
    return np.empty_like(gradient, summing_dtype(gradient))


def round_into(backend: Allocator, sums: Array, target: Array, accumulate: bool) -> None:
    """Rounds once. Where that takes copies, it goes tile by tile."""
    if accumulate and sums.dtype == target.dtype:
        return backend.add(sums, target)
    for part, own in in_tiles(ROUNDED, target, sums):
        backend.copy(backend.cast(own + backend.cast(part, own.dtype) if accumulate else own, part.dtype), part)


@contextmanager
def rounded_once(backend: Allocator, gradient: Array) -> Iterator[Array]:
    """Where to add up a gradient: itself, or a wider array that is rounded into it afterwards."""
    sums = gradient if gradient.itemsize > 2 else sums_for(gradient)
    yield sums
    if sums is not gradient:
        round_into(backend, sums, gradient, False)


def written_or_added(backend: Allocator, write: Callable[[Array], None], gradient: Array, adds: bool) -> None:
    """For a kernel that may store a result twice, and so cannot add it itself."""
    write(sums := sums_for(gradient) if adds else gradient)
    if adds:
        round_into(backend, sums, gradient, True)


def all_axes(problem: Problem, shape: Shape, first: int) -> list[Axis]:
    """The input has `shape`, and the problem's axes start at its dimension `first`."""
    unpooled = [Axis(n, n) for n in shape]
    return [*unpooled[:first], *problem.axes, *unpooled[first + len(problem.axes) :]]


def blocks(
    problem: Problem,
    shape: Shape,
    first: int,
    budget: int,
    keeps_taps: bool,
    extent: Extent = touched,
    row: int = SHORTEST_ROW,
) -> Iterator[Block]:
    """A window is never cut."""
    directions = [Direction(axis, False) for axis in all_axes(problem, shape, first)]
    return blocks_of(problem, first, directions, lengths_within(directions, budget, extent, keeps_taps, row))


def blocks_of(problem: Problem, first: int, directions: Sequence[Direction], lengths: Sequence[int]) -> Iterator[Block]:
    """With so many windows along each dimension."""
    stop = first + len(problem.axes)
    for cells, windows, parts in pieces(directions, lengths):
        outer, inner = (prod(axis.size for axis in own) for own in (parts[:first], parts[stop:]))
        yield Block(problem._replace(outer=outer, axes=parts[first:stop], inner=inner), cells, windows)


@contextmanager
def written_densely(target: Array | None) -> Iterator[Array]:
    """A block of a result, or a dense array that is copied into it afterwards."""
    if target is None or target.flags.c_contiguous:
        yield target
    else:
        yield (dense := library_of(target).empty(target.shape, target.dtype))
        target[...] = dense
