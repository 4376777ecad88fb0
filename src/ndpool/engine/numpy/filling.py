"""Makes a block's results and stores them, in such a way that Ctrl-C is heard however large the block is.

One NumPy operation on a huge block can take seconds. Such a block is left to a helper thread, which
writes to none of the caller's arrays, and so need not be waited for.
"""

import sys
from collections.abc import Callable, Sequence
from math import prod
from threading import Event
from typing import Any

import numpy as np

from ndpool.engine import float_mode
from ndpool.engine.arrays import Array
from ndpool.engine.finishing import on_a_thread, takes_interrupts
from ndpool.engine.host import IS_LENT
from ndpool.model.geometry import ceil_div
from ndpool.model.problem import Problem

LONG_ELEMENTS = 2**21


def largest_array(problem: Problem) -> int:
    return max(prod(problem.input_shape), prod(problem.output_shape))


def store(target: Array, values: Array, accumulate: bool = False) -> None:
    values = values.reshape(target.shape)
    target[...] = values + target.astype(np.float64) if accumulate else values


def _on_a_helper(work: Callable[[], Any]) -> Any:
    abandoned, mode = Event(), float_mode.current()

    def stop_if_abandoned(*event: Any) -> None:
        if abandoned.is_set():
            raise KeyboardInterrupt

    @np.errstate(all="ignore")
    def run() -> Any:
        float_mode.adopt(mode)
        sys.setprofile(stop_if_abandoned)  # which is called at each call of a function
        try:
            return work()
        finally:
            sys.setprofile(None)

    try:
        return on_a_thread(run, "ndpool-numpy")
    finally:
        abandoned.set()


def fill(
    elements: int, targets: Sequence[Array], make: Callable[[], Sequence[Array]], accumulate: bool = False
) -> None:
    """make() gives the values for each target, by operations on up to so many elements. A None is skipped."""

    def pairs() -> list[tuple[Array, Array]]:
        return [
            (own, values.reshape(own.shape)) for own, values in zip(targets, make(), strict=False) if own is not None
        ]

    for target, values in (
        _on_a_helper(pairs) if elements > LONG_ELEMENTS and takes_interrupts() and not IS_LENT.get() else pairs()
    ):
        longest, pieces = target.shape.index(max(target.shape)), ceil_div(target.size, LONG_ELEMENTS)
        parts = (np.array_split(array, pieces, longest) if pieces > 1 else [array] for array in (target, values))
        for part, own in zip(*parts, strict=True):
            store(part, own, accumulate)
