"""The gradient of windows whose cycles go in pieces, which would hold the sums of a whole plane several times over.

It goes in portions of the plane instead. Those are smallest if they are lines, which share no cells.
"""

from math import inf, isfinite, prod

from ndpool.model.geometry import Axis
from ndpool.model.reductions import Keeps, Mean
from ndpool.model.windows import resized

from .arrays import Array
from .backend import Backend
from .cutting import ROUNDED, in_tiles, summing_dtype
from .portions import Gradient

HELD_SUMS = 5  # times a portion's sums: they, a piece's, its shares and the backend's buffers
SAFE_SHARE = 2.0**60  # no window has enough taps for a sum of such to overflow
LARGEST_SHARE = 1 / 3  # of 16-bit cells in a portion: widened and summarised, more would take as much as all


def _along_other_axes(whole: Gradient, dim: int, rule: Mean) -> Gradient:
    """The first step of a mean's gradient, which leaves that axis as dy has it. A fixed divisor is for the second."""
    count = whole.problem.axes[dim].count
    problem = whole.problem.with_axis(dim, Axis(count, count))
    problem = problem._replace(reduction=Mean(divisor=1)) if rule.divisor else problem
    return whole._replace(problem=problem, shape=resized(whole.shape, (whole.first + dim,), [count]))


def _along_lines(whole: Gradient, dim: int) -> Gradient:
    """The second step, along that axis alone."""
    problem, shape, at = whole.problem, whole.shape, whole.first + dim
    problem = problem._replace(outer=prod(shape[:at]), axes=(problem.axes[dim],), inner=prod(shape[at + 1 :]))
    return whole._replace(problem=problem, first=at, borders=())


def _may_have_overflowed(backend: Backend, dy: Array, shares: Array) -> bool:
    """As shares can before the second step divides them. But dy may itself hold what is not finite."""
    if dy.dtype == "float16" or (isfinite(shares.min()) and isfinite(shares.max())):
        return False
    sizes = (abs(backend.cast(own, shares.dtype)) for (own,) in in_tiles(ROUNDED, dy))
    return any(((own > SAFE_SHARE) & (own < inf)).any() for own in sizes)


def spread_pieced(
    whole: Gradient, dim: int, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool
) -> bool:
    """As the backend's `backward`, with cycles along that axis. False if it is still to be done, in one portion."""
    whole = whole.following([own for own in whole.borders if own.dim == whole.first + dim]).following_deep_borders()
    rule, dtype = whole.problem.reduction, summing_dtype(dx)
    reads = rule.keeps is Keeps.INPUT
    given = (dy.nbytes + (1 + reads) * dx.nbytes) // (1 + whole.problem.is_on_copies)

    def lengths(own: Gradient) -> list[int] | None:
        return own.lengths((HELD_SUMS + reads) * prod(own.shape) * dtype.itemsize, given)

    has_other_axes = bool(whole.problem.squeezed().axes[1:])
    if isinstance(rule, Mean) and not reads and has_other_axes:
        others, lines = _along_other_axes(whole, dim, rule), _along_lines(whole, dim)
        is_in_place = (dx.shape, dx.dtype) == (others.shape, dtype) and not accumulate  # a line is read, then written
        shares = dx if is_in_place else whole.backend.empty(others.shape, dtype)
        others.spread_by(lengths(others) or dy.shape, dy, None, shares, False, ordered)
        if not _may_have_overflowed(whole.backend, dy, shares):
            lines.spread_by(lengths(lines) or shares.shape, shares, None, dx, accumulate, ordered)
            return True
        del shares
    largest = LARGEST_SHARE if reads and has_other_axes and dx.itemsize == 2 else 1
    if not (cut := lengths(whole)) or whole.share(cut) > largest:
        return False
    whole.spread_by(cut, dy, kept, dx, accumulate, ordered)
    return True
