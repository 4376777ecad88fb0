"""The gradient of windows whose cycles go in pieces, which would hold the sums of a whole plane several times over.

It goes in portions of the plane instead. Those are smallest if they are lines, which share no cells.
"""

from math import prod

from ndpool.model.geometry import Axis
from ndpool.model.reductions import Keeps, Mean
from ndpool.model.windows import resized

from .arrays import Array
from .cutting import summing_dtype
from .portions import Gradient

HELD_SUMS = 5  # at most, in times the bytes of a portion's own


def _other_axes(gradient: Gradient, dim: int) -> Gradient:
    """Whose cells along that one are its windows."""
    count = gradient.problem.axes[dim].count
    shape = resized(gradient.shape, (gradient.first + dim,), [count])
    return gradient._replace(problem=gradient.problem.with_axis(dim, Axis(count, count)), shape=shape)


def _one_axis(gradient: Gradient, dim: int, rule: Mean) -> Gradient:
    """What is left after those, which have taken any fixed divisor."""
    problem, shape, at = gradient.problem, gradient.shape, gradient.first + dim
    problem = problem._replace(outer=prod(shape[:at]), axes=(problem.axes[dim],), inner=prod(shape[at + 1 :]))
    rule = Mean(divisor=1) if rule.divisor else rule
    return gradient._replace(problem=problem._replace(reduction=rule), first=at, borders=())


def spread_pieced(
    whole: Gradient, dim: int, dy: Array, kept: Array, dx: Array, accumulate: bool, ordered: bool
) -> bool:
    """As the backend's `backward`, with cycles along that axis. False if no other axis needs or bears a cut."""
    whole = whole.following([own for own in whole.borders if own.dim == whole.first + dim]).following_deep_borders()
    rule, dtype = whole.problem.reduction, summing_dtype(dx)
    reads = rule.keeps is Keeps.INPUT
    given = (dy.nbytes + (1 + reads) * dx.nbytes) // (1 + whole.problem.is_on_copies)

    def lengths(own: Gradient) -> list[int] | None:
        return own.lengths((HELD_SUMS + reads) * prod(own.shape) * dtype.itemsize, given)

    if isinstance(rule, Mean) and not reads and whole.problem.squeezed().axes[1:]:
        others, lines = _other_axes(whole, dim), _one_axis(whole, dim, rule)
        shares = whole.backend.empty(others.shape, dtype)
        others.spread_by(lengths(others) or dy.shape, dy, None, shares, False, ordered)
        lines.spread_by(lengths(lines) or shares.shape, shares, None, dx, accumulate, ordered)
    elif cut := lengths(whole):
        whole.spread_by(cut, dy, kept, dx, accumulate, ordered)
    else:
        return False
    return True
