"""A call in portions, where its passes would leave whole arrays: as CUDA's do, and those of cycles in pieces."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from ndpool.model.borders import Border
from ndpool.model.geometry import Axis, ceil_div, even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps
from ndpool.model.windows import Shape

from .arrays import Array
from .backend import Backend
from .cutting import Block, all_axes, blocks_of, lengths_within, round_into, summing_dtype, touched, written_densely
from .cycling import backward_in_cycles, first_part
from .operands import pool_beside
from .padded_blocks import padded_part
from .padding import add_part, folded, following, padded_shape
from .spreading import part_of
from .sweeping import Direction, sweep_order

MOST_HELD = 100  # bytes for a cell or a window, by any call
DEEP_GROWTH = 4  # of an axis by its padding, from which a pass is sooner done through the mode than on a copy


def may_hold_much(backend: Backend, problem: Problem) -> bool:
    """Tells most calls apart at once."""
    if not backend.leaves_whole_arrays:
        return False
    elements = problem.outer * problem.inner * prod(max(axis.size, axis.count) for axis in problem.axes)
    return MOST_HELD * elements > backend.unspared_bytes


def is_deep(axis: Axis) -> bool:
    """Whether its padding has a mode, and would take time in proportion to the windows' length to write out."""
    return axis.padded.size >= DEEP_GROWTH * max(axis.size, axis.count)


def pool_in_portions(
    backend: Backend, problem: Problem, first: int, x: Array, y: Array, taps: Array, operands: Sequence[Array]
) -> bool:
    """As `pool_beside`, but False if the call needs no cutting.

    It is cut along the axis that is swept first. What that pass makes is then the portion's share of the whole, however
    much the windows overlap, and only cells are read twice. Later axes are cut, to a rim, if it has few windows.
    """
    if not may_hold_much(backend, problem):
        return False
    keeps_taps, room = taps is not None, max(2 * (x.nbytes + y.nbytes), backend.unspared_bytes)
    if (count := ceil_div(backend.held_bytes(problem.squeezed(), False, keeps_taps), room)) <= 1:
        return False
    directions, lengths = [Direction(axis, False) for axis in all_axes(problem, x.shape, first)], [*y.shape]
    swept = [first + dim for dim in sweep_order(problem, False, keeps_taps)]
    for dim in *range(first), *swept:
        if not (keeps_taps and directions[dim].axis.den > 1):  # a part of an adaptive axis may number taps otherwise
            least = 1 if dim == swept[0] else directions[dim].rim
            lengths[dim] = even_piece(y.shape[dim], max(y.shape[dim] // count, least))
            count = ceil_div(count * lengths[dim], y.shape[dim])
    for part, cells, windows in blocks_of(problem, first, directions, lengths):
        with written_densely(y[windows]) as values, written_densely(taps[windows] if keeps_taps else None) as own:
            pool_beside(backend, part, first, x[cells], values, own, [part_of(operand, cells) for operand in operands])
    return True


class Gradient(NamedTuple):
    """Of a padded problem, as the sum of those of some windows at a time. All is in the problem's order."""

    backend: Backend
    problem: Problem
    first: int
    borders: Sequence[Border]
    shape: Shape  # of the cells

    def _directions(self) -> list[Direction]:
        axes = all_axes(self.problem, padded_shape(self.shape, self.borders), self.first)
        return [Direction(axis, False) for axis in axes]

    def _fits(self, held: float, given: int) -> bool:
        return held <= max(2 * given, self.backend.unspared_bytes)

    def share(self, lengths: Sequence[int] | None) -> float:
        """Of all that is held, in one portion."""
        pairs = zip(self._directions(), lengths or (), strict=False)
        return prod(touched(own, length) / touched(own, own.targets) for own, length in pairs)

    def following(self, borders: Sequence[Border]) -> "Gradient":
        """Its portions keep those as modes."""
        problem = following(self.problem, self.first, borders)
        return self._replace(problem=problem, borders=[border for border in self.borders if border not in borders])

    def following_deep_borders(self) -> "Gradient":
        axes = following(self.problem, self.first, self.borders).axes
        return self.following([border for border in self.borders if is_deep(axes[border.dim - self.first])])

    def launched(self) -> Problem:
        return first_part(self.backend, self.problem, backward=True).squeezed()

    def _is_spared_by_modes(self, held: float, given: int, ordered: bool) -> bool:
        """Whether that is too much, and the backend would hold less if it followed them all itself."""
        if not self.borders or self._fits(held, given):
            return False
        backend, problem = self.backend, self.following(self.borders).launched()
        return backend.spreads_modes(problem, ordered) and backend.held_bytes(problem, True, False) < held

    def lengths(self, held: int, given: int, keeps_taps: bool = False) -> list[int] | None:
        """Of a portion, in windows. None if all of them fit, or would shrink only by much repeated work."""
        if self._fits(held, given):
            return None
        directions = self._directions()
        whole = [own.targets for own in directions]
        budget = prod(map(touched, directions, whole)) * max(given, self.backend.unspared_bytes) // held
        lengths = lengths_within(directions, budget, keeps_taps=keeps_taps, row=1)
        return None if lengths == whole else lengths

    def _are_apart(self, lengths: Sequence[int]) -> bool:
        """Whether no cell is in two portions."""
        cut = {dim: own.axis for dim, own in enumerate(self._directions()) if lengths[dim] < own.targets}
        return all(axis.is_identity for axis in cut.values()) and not any(own.dim in cut for own in self.borders)

    def add_up(
        self, lengths: Sequence[int], of_part: Callable[..., Array], read: Sequence[Array], dx: Array, accumulate: bool
    ) -> None:
        """of_part(problem, windows, *arrays) does a portion, given its part of the arrays that are read by cell."""
        backend, borders = self.backend, self.borders
        portions = blocks_of(self.problem, self.first, self._directions(), lengths)

        def sums_of(block: Block) -> Array:
            own = (padded_part(backend, array, borders, block.cells, {}) for array in read)
            return of_part(block.problem, block.windows, *own)

        if self._are_apart(lengths):
            for block in portions:
                round_into(backend, folded(backend, sums_of(block), borders), dx[block.cells], accumulate)
            return
        sums = dx if dx.itemsize > 2 else backend.empty(dx.shape, summing_dtype(dx))
        if sums is not dx or not accumulate:
            backend.clear(sums)
        for block in portions:
            add_part(backend, sums_of(block), sums, borders, block.cells)
        if sums is not dx:
            round_into(backend, sums, dx, accumulate)

    def spread(self, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> bool:
        """As the backend's `backward`, but False if the call needs no care for its memory or its padding."""
        own = self.following_deep_borders()
        is_followed = own.problem.has_modes and self.backend.spreads_modes(own.launched(), ordered)
        return (own if is_followed else self)._spread(dy, kept, dx, accumulate, ordered)

    def spread_by(
        self, lengths: Sequence[int], dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool
    ) -> None:
        """As the backend's `backward`, with so many windows in a portion."""
        backend, problem, dtype, keeps = self.backend, self.problem, summing_dtype(dy), self.problem.reduction.keeps

        def of_part(part: Problem, windows: tuple[slice, ...], x: Array = None) -> Array:
            shares, own = backend.dense(backend.cast(dy[windows], dtype)), None if x is None else backend.cast(x, dtype)
            if keeps is Keeps.TAPS:
                own = backend.dense(backend.cast(kept[windows], f"u{problem.tap_bytes}"))
            sums = backend.empty(tuple(axis.size for axis in all_axes(part, shares.shape, self.first)), dtype)
            backward_in_cycles(backend, part._replace(dtype=dtype.name), self.first, shares, own, sums, False, ordered)
            return sums

        self.add_up(lengths, of_part, [kept] * (keeps is Keeps.INPUT), dx, accumulate)

    def _spread(self, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool) -> bool:
        backend, problem, dtype, keeps = self.backend, self.problem, summing_dtype(dy), self.problem.reduction.keeps
        read = [kept] * (keeps is Keeps.INPUT)
        padded = bool(self.borders) * (1 + len(read)) * dtype.itemsize * prod(problem.input_shape)
        held = backend.held_bytes(self.launched(), True, False) + padded
        given = dy.nbytes + (1 + len(read)) * dx.nbytes
        lengths = self.lengths(held, given, keeps is Keeps.TAPS)
        is_whole = problem.has_modes and not (self.borders or lengths)
        if is_whole or self._is_spared_by_modes(held * self.share(lengths), given, ordered):
            own = backend.cast(kept, f"u{problem.tap_bytes}") if keeps is Keeps.TAPS else kept
            arrays = backend.dense(dy), None if own is None else backend.dense(own), dx
            backward_in_cycles(backend, self.following(self.borders).problem, self.first, *arrays, accumulate, ordered)
        elif lengths or problem.has_modes:
            self.spread_by(lengths or dy.shape, dy, kept, dx, accumulate, ordered)
        else:
            return False
        return True
