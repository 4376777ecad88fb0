"""Derivatives of the classic reductions, made of steps that their library can differentiate further."""

from dataclasses import replace
from math import inf
from typing import Any, Protocol

from ndpool.engine.slopes import Selecting
from ndpool.model.call import Call, Move, moving
from ndpool.model.reductions import Extreme, Mean, Norm
from ndpool.model.regions import Align


class Library(Selecting, Protocol):
    def locate(self, call: Call, taps: Any, like: Any) -> Any:
        """The indices, within the pooled axes of an input of that shape."""


def tangent(library: Library, call: Call, dx: Any, kept: Any) -> Any:
    """How the result moves when the input moves by dx. It is the transpose of the gradient."""
    xp = library.xp
    match call.operation:
        case Extreme():
            indices = library.locate(replace(call, indices="plane"), kept, dx)
            return library.run(moving(Move("pick"), call.windows.dims, tuple(kept.shape)), dx, indices)
        case Move() | Align():
            return library.run(call, dx, kept)
        case Mean(omit_nan=False):
            return library.run(call, dx)
        case Mean():
            nans, others = xp.isnan(kept), library.constant(kept)
            has_numbers = ~xp.isnan(library.run(call, xp.where(nans, others, 0)))
            return xp.where(has_numbers, library.run(call, xp.where(nans, others, dx)), 0)
        case Norm(p):
            return library.cast(_norm_tangent(library, call, p, *_widened(library, dx, kept))[0], dx)
        case other:
            raise NotImplementedError(f"{other} has its derivatives in engine/slopes.py")


def _widened(library: Library, *arrays: Any) -> list[Any]:
    return [library.converted(array, "float64") for array in arrays]


def _norm_tangent(library: Library, call: Call, p: float, dx: Any, x: Any) -> tuple[Any, Any, Any]:
    """sum(sign(x) * |x| ** (p - 1) * dx) * y ** (1 - p). Also gives y and x, with ones for their zeros."""
    if p == inf:
        raise NotImplementedError("lp_pool with norm_type=inf has only a first gradient here: use max_pool(abs(x))")
    xp, norms = library.xp, library.run(call, x)
    norms, nonzero = xp.where(norms == 0, 1, norms), xp.where(x == 0, 1, x)
    # Powers are of ratios to this, which keeps them from overflowing.
    unit = xp.nan_to_num(library.constant(norms), nan=0.0, posinf=0.0).max() if 0 not in norms.shape else 1
    sums = library.run(_summing(call), xp.sign(x) * (abs(nonzero) / unit) ** (p - 1) * dx)
    return sums * (norms / unit) ** (1 - p), norms, nonzero


def _summing(call: Call) -> Call:
    return Call(call.windows, Mean(divisor=1))


def curvature(library: Library, call: Call, dx: Any, x: Any, dy: Any) -> Any:
    """How the gradient G(dy) moves when the input moves by dx, or None where it does not.

    Only a norm's does, by (p - 1) * (G(dy) / x * dx - G(dy * tangent(dx) / y)).
    """
    if not isinstance(call.operation, Norm):
        return None
    like, p, (dx, x, dy) = dx, call.operation.p, _widened(library, dx, x, dy)
    moved, norms, nonzero = _norm_tangent(library, call, p, dx, x)
    # The same as G(dy) / x, which for p = 2 is smooth at zero too.
    own = library.spread(_summing(call), dy / norms, None, x) if p == 2 else library.spread(call, dy, x, x) / nonzero
    return library.cast((p - 1) * (own * dx - library.spread(call, dy * moved / norms, x, x)), like)
