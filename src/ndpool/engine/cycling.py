"""Dilated windows that go round an axis many times, on a copy in the order of its cycles.

There is then a window at each place. Those that nobody asked for are dropped, and for a gradient their shares are zero.
All arrays are in the problem's order, whose axes start at their dimension `first`.
"""

from collections.abc import Callable, Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

from ndpool.model.borders import Border
from ndpool.model.cycles import Cycles, Order
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div, even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Ranking
from ndpool.model.repeats import shortened
from ndpool.model.windows import Shape, resized

from .arrays import Array
from .backend import Backend
from .cutting import Block, all_axes, allowance_for, blocks_of, lengths_within, runs_of, summary_sizes, summing_dtype
from .spreading import part_of
from .sweeping import Direction

LONGEST_PERIOD = 2**31  # whose square fits 64 bits
BUFFERS_SHARE = 3 / 8  # of the memory that is left, for a backend that may take its allowance two and a half times
REREADINGS = 3, 14  # of each summary along few lines, and if those are pooled across too


class Moved(NamedTuple):
    """The arrays of a pass."""

    backward: bool
    by_cell: int  # how many
    by_window: tuple[int, ...]  # the bytes of each one's elements


class Cycling(NamedTuple):
    problem: Problem
    dim: int
    planes: int  # that are copied at a time
    pieces: list[range]  # of the places

    def groups(self, shape: Shape, first: int) -> Iterator[Block]:
        """Of whole planes, so that they are dense."""
        directions = [Direction(axis, False) for axis in all_axes(self.problem, shape, first)]
        lengths = *lengths_within(directions[:first], self.planes, row=1), *(own.targets for own in directions[first:])
        return blocks_of(self.problem, first, directions, lengths)

    def parts(self, group: Problem) -> Iterator[tuple[Problem, Order]]:
        """Each with the order of its windows."""
        cycles = Cycles(group.axes[self.dim])
        return ((group.with_axis(self.dim, cycles.windows_at(own)), cycles.windows(own)) for own in self.pieces)


def _room_beside_all_shares(backend: Backend, problem: Problem, dim: int, shares_bytes: int) -> int | None:
    """In bytes, for a mean along one axis, whose gradient then needs no pieces. None if those are quicker."""
    if problem.is_on_copies or problem.squeezed().axes[1:] or backend.leaves_whole_arrays:
        return None
    room, cells = int(BUFFERS_SHARE * (3 * allowance_for(problem) - shares_bytes)), prod(problem.input_shape)
    # With little room, few lines go in many parts. But the wider totals of a lone line's pieces would leave none.
    is_lone = problem.itemsize == 2 and cells == problem.axes[dim].size
    return room if room >= cells * problem.itemsize or is_lone or not has_few_lines(backend, problem, dim) else None


def _within_memory(backend: Backend, problem: Problem, dim: int, moved: Moved) -> Cycling:
    """Copies take half of what the call may: those of some planes, or else one plane's windows at some places."""
    axis, room = problem.axes[dim], max(allowance_for(problem), backend.unspared_bytes) // 2
    period, cell_bytes = Border.of(axis).period, moved.by_cell * problem.itemsize * prod(problem.input_shape[1:])
    place_bytes = sum(moved.by_window) * prod(problem.output_shape[1:]) // axis.count
    if planes := room // (cell_bytes + period * place_bytes):
        return Cycling(problem, dim, min(planes, problem.outer), [range(period)])
    has_shares_alone = moved == Moved(True, 1, (problem.itemsize,))
    if has_shares_alone and (left := _room_beside_all_shares(backend, problem, dim, period * place_bytes)):
        return Cycling(problem._replace(is_on_copies=True, room=left), dim, 1, [range(period)])
    pieces = runs_of(period, even_piece(period, max(room // place_bytes, 1)))
    return Cycling(problem._replace(is_on_copies=True), dim, 1, pieces)


def has_few_lines(backend: Backend, problem: Problem, dim: int, times: int = 1) -> bool:
    """Along that axis, even if there were so many times more."""
    return times * prod(problem.input_shape) < backend.few_lines * problem.axes[dim].size


def _has_short_bands(backend: Backend, problem: Problem, dim: int) -> bool:
    """Very few lines that are pooled across too. What one pass leaves for the next is then most of the array."""
    return bool(problem.squeezed().axes[1:]) and has_few_lines(backend, problem, dim, times=2)


def _beside_summaries(backend: Backend, cycling: Cycling) -> Cycling:
    """A piece of a 16-bit gradient holds those too, beside wider totals. Each further one costs a whole pass."""
    problem, pieces = cycling.problem, cycling.pieces
    if problem.itemsize > 2 or len(pieces) == 1 or not (summary_bytes := sum(summary_sizes(problem))):
        return cycling
    place_bytes = summary_bytes * prod(problem.output_shape[1:]) // problem.axes[cycling.dim].count
    shares = 2 if _has_short_bands(backend, problem, cycling.dim) else 3
    places = min(max(shares * allowance_for(problem) // place_bytes, 1), len(pieces[0]))
    return cycling._replace(pieces=runs_of(pieces[-1].stop, even_piece(pieces[-1].stop, places)))


def _slowness(backend: Backend, problem: Problem, dim: int, backward: bool) -> float:
    """Of a walk along the padded axis. Few lines are walked in parts, each of which reads all the summaries."""
    if not (backward and summary_sizes(problem) and has_few_lines(backend, problem, dim)):
        return 1 + backward
    return 2 + REREADINGS[_has_short_bands(backend, problem, dim)] / problem.axes[dim].step


def _along(backend: Backend, problem: Problem, dim: int, moved: Moved) -> Cycling | None:
    """If it pays."""
    axis = problem.axes[dim]
    if axis.mode in (None, "edge") or (period := Border.of(axis).period) > LONGEST_PERIOD:
        return None
    has_own_starts = axis.count <= period // gcd(axis.step, period)
    if period % axis.dilation == 0 or not has_own_starts or axis.padded.window(axis.count - 1).stop > axis.padded.size:
        return None
    pieces = (cycling := _within_memory(backend, problem, dim, moved)).pieces
    strands = axis.dilation if moved.backward else min(Direction(axis, False).strands[1], axis.count)
    walked = shortened(axis)[0].padded.size * strands // axis.dilation
    # Other axes that shrink the array are swept first, but it is moved whole, and a position at a time.
    share = prod(min(other.count / other.size, 1) for n, other in enumerate(problem.axes) if n != dim)
    narrowness = ceil_div(ITEMSIZE["float32"], prod(problem.input_shape[dim + 2 :]) * problem.itemsize)
    moves = (moved.by_cell * axis.size + len(moved.by_window) * len(pieces) * axis.count) * narrowness / share
    left = walked - backend.reordering_cost * moves / _slowness(backend, problem, dim, moved.backward)
    pays = left > 0 and left > sum(shortened(Cycles(axis).windows_at(own))[0].padded.size for own in pieces)
    if not pays:
        return None
    return _beside_summaries(backend, cycling) if moved.backward else cycling


def cycling_of(backend: Backend, problem: Problem, moved: Moved) -> Cycling | None:
    rule = problem.reduction
    if isinstance(rule, Ranking) or (moved.backward and rule.keeps is Keeps.TAPS):  # which cost their taps either way
        return None
    return next(filter(None, (_along(backend, problem, dim, moved) for dim in range(len(problem.axes)))), None)


def pieced_dim(backend: Backend, problem: Problem) -> int | None:
    """The axis, if any, along which its gradient would be added up from pieces of the windows."""
    moved = Moved(True, 1 + (problem.reduction.keeps is Keeps.INPUT), (problem.itemsize,))
    return cycling.dim if (cycling := cycling_of(backend, problem, moved)) and cycling.pieces[1:] else None


def first_part(backend: Backend, problem: Problem, backward: bool) -> Problem:
    """The first that the backend would be given, if the pass has just a source and a target."""
    if not (cycling := cycling_of(backend, problem, Moved(backward, 1, (ITEMSIZE[problem.result_dtype],)))):
        return problem
    return first_part(backend, next(cycling.parts(cycling.problem._replace(outer=cycling.planes)))[0], backward)


class Lines(NamedTuple):
    """Moves arrays along one of their dimensions."""

    backend: Backend
    dim: int

    def like(self, array: Array, length: int) -> Array:
        return self.backend.empty(resized(array.shape, (self.dim,), [length]), array.dtype)

    def _reorder(self, order: Order, ordered: Array, other: Array, scatters: bool) -> None:
        ordered, other = (own.reshape(prod(own.shape[: self.dim]), own.shape[self.dim], -1) for own in (ordered, other))
        self.backend.reorder(order, ordered, other, scatters)

    def gather(self, order: Order, source: Array, target: Array) -> Array:
        self._reorder(order, target, self.backend.dense(source), False)
        return target

    def scatter(self, order: Order, source: Array, target: Array) -> Array:
        self._reorder(order, self.backend.dense(source), target, True)
        return target

    def gathered(self, order: Order, array: Array) -> Array:
        """An operand that is the same all along stays as it is."""
        length = array.shape[self.dim]
        return self.gather(order, array, self.like(array, length)) if length > 1 else array

    def among_zeros(self, order: Order, array: Array, length: int) -> Array:
        self.backend.clear(zeros := self.like(array, length))
        return self.scatter(order, array, zeros)


def pool_in_cycles(
    backend: Backend,
    problem: Problem,
    first: int,
    pool: Callable[..., None],
    sources: Sequence[Array],
    results: Sequence[Array],
) -> None:
    """Or else as it is. pool(problem, sources, results) does each part. The results are dense."""
    moved = Moved(False, len(sources), tuple(own.itemsize for own in results))
    if not (cycling := cycling_of(backend, problem, moved)):
        return pool(problem, sources, results)
    lines, cells = Lines(backend, first + cycling.dim), Cycles(problem.axes[cycling.dim]).cells()
    for group, at, targets in cycling.groups(sources[0].shape, first):
        copies = [lines.gathered(cells, part_of(own, at)) for own in sources]
        for part, windows in cycling.parts(group):
            made = [lines.like(own[targets], part.axes[cycling.dim].count) for own in results]
            pool_in_cycles(backend, part, first, pool, copies, made)
            for result in results:
                lines.gather(windows, made.pop(0), result[targets])
        del copies


def spread_in_cycles(
    backend: Backend,
    problem: Problem,
    first: int,
    spread: Callable[..., None],
    by_window: Sequence[Array],
    by_cell: Sequence[Array],
    dx: Array,
    accumulate: bool,
) -> None:
    """Or else as it is. spread(problem, by_window, by_cell, dx, accumulate) does each part. dx is dense."""
    moved = Moved(True, 1 + len(by_cell), tuple(own.itemsize for own in by_window))
    if not (cycling := cycling_of(backend, problem, moved)):
        return spread(problem, by_window, by_cell, dx, accumulate)
    lines, cells = Lines(backend, first + cycling.dim), Cycles(problem.axes[cycling.dim]).cells()
    for group, at, sources in cycling.groups(dx.shape, first):
        copies, totals = [lines.gathered(cells, part_of(own, at)) for own in by_cell], dx[at]
        if cycling.pieces[1:] and dx.itemsize == 2:
            totals = backend.empty(totals.shape, summing_dtype(dx))
        if accumulate:
            backend.copy(backend.cast(lines.gathered(cells, dx[at]), totals.dtype), totals)
        for number, (part, windows) in enumerate(cycling.parts(group)):
            shares = [lines.among_zeros(windows, own[sources], part.axes[cycling.dim].count) for own in by_window]
            spread_in_cycles(backend, part, first, spread, shares, copies, totals, accumulate or number > 0)
            del shares
        del copies
        lines.scatter(cells, backend.converted(totals, dx.dtype), dx[at])


def backward_in_cycles(
    backend: Backend, problem: Problem, first: int, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool
) -> None:
    """As the backend's `backward`."""

    def spread(part: Problem, shares: Sequence[Array], read: Sequence[Array], sums: Array, adds: bool) -> None:
        backend.backward(part.squeezed(), shares[0], read[0] if read else kept, sums, adds, ordered)

    read = [kept] * (problem.reduction.keeps is Keeps.INPUT)
    spread_in_cycles(backend, problem, first, spread, [dy], read, dx, accumulate)
