"""Packs the structs that kernels take by value. The order of fields is that of kernels/*.cuh."""

from typing import Any

import numpy as np

from ndpool.model.problem import Problem
from ndpool.model.reductions import counted_cells


class Divisor(int):
    """A field that kernels divide by."""

    def fields(self) -> tuple[int, int, int]:
        # Granlund and Montgomery: n // d == (n + (n * multiplier >> 32)) >> shift for n < 2**31.
        shift = (self - 1).bit_length()
        return int(self), 2**32 * (2**shift - self) // self + 1, shift


def _flatten(fields: tuple[int, ...], index: str) -> Any:
    flat = [part for field in fields for part in (field.fields() if isinstance(field, Divisor) else (field,))]
    return np.array(flat, np.int64).astype(index)  # multipliers are unsigned, and wrap


def pack(*fields: int) -> Any:
    """A struct of ints and Divisors."""
    flat = _flatten(fields, "int32")
    return flat.view([("fields", "int32", flat.shape)])


def geometry(problem: Problem, index: str, accumulator: str) -> Any:
    fields = [problem.outer, Divisor(problem.inner)]
    for axis in problem.axes:
        counted = counted_cells(problem.reduction, axis)
        fields += map(Divisor, (axis.size, axis.count, axis.taps, axis.step, axis.den, axis.dilation))
        fields += (axis.span, axis.pad_lo, axis.phase, counted.start, counted.stop)
    flat = _flatten(tuple(fields), index)
    divisor = np.array(problem.fixed_divisor or 1, accumulator)
    layout = np.dtype([("scale", accumulator, 2), ("fields", index, flat.shape)], align=True)
    return np.array([((divisor, 1 / divisor), flat)], layout)
