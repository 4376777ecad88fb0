"""What every backend provides. All arrays are dense, in the memory order that the Problem describes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf
from typing import Any

from ndpool.model.cycles import Order
from ndpool.model.problem import Problem
from ndpool.model.regions import Regions

from .arrays import Array

# Takes the GPU's number and stream, and the addresses of the source, the target and the taps. If it returns False,
# the general way must be taken after all.
Shortcut = Callable[[int, int, int, int, int], bool]


class Allocator(ABC):
    """Arrays on one kind of device."""

    @abstractmethod
    def device_of(self, array: Array) -> AbstractContextManager[Any]:
        """The context in which to allocate and compute beside `array`."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array: ...

    @abstractmethod
    def clear(self, array: Array) -> None: ...

    @abstractmethod
    def dense(self, array: Array) -> Array:
        """`array` if it is C-contiguous and aligned, or else such a copy."""

    def copy(self, source: Array, target: Array) -> None:
        """Between arrays of one shape and dtype, in any memory orders."""
        target[...] = source

    def add(self, source: Array, target: Array) -> None:
        """Floats, to a target of the same shape that neither repeats an element nor shares one with the source."""
        target += source

    def converted(self, array: Array, dtype: Any) -> Array:
        """A C-contiguous copy."""
        return array.astype(dtype, order="C")

    def cast(self, array: Array, dtype: Any) -> Array:
        """In the same memory order, and `array` itself if it has that dtype."""
        return array.astype(dtype, copy=False)

    @abstractmethod
    def address(self, array: Array) -> int: ...


class Backend(Allocator):
    name: str
    broadcasts = False  # whether it reads operands that have axes of one element; otherwise it gets them in blocks
    reads_views = False  # whether such a block may be a view that repeats its elements
    follows_modes = False  # whether it takes axes that have one, but for quantiles and modes going forward
    has_variance_gradient = False  # a quicker way than that of slopes.py
    leaves_whole_arrays = False  # between its passes, so that portions.py must bound its memory
    unspared_bytes = 0  # a call may always hold so many, since smaller blocks would not keep the device busy
    reordering_cost = inf  # to `reorder` a position takes as long as to pool so many of a padded axis
    few_lines = 0  # along fewer, a gradient with a summary for most cells walks such an axis slowly

    def check_usable(self) -> None:
        """Raises RuntimeError with the reason, if importing the backend was not enough."""

    def devices(self) -> str:
        """What it runs on, in words."""
        return "the CPU, with one thread"

    def held_bytes(self, problem: Problem, backward: bool, keeps_taps: bool) -> int:
        """About the most that a call's passes hold at once, if it `leaves_whole_arrays`."""
        raise NotImplementedError

    def prefers_modes(self, problem: Problem) -> bool:
        """Whether `forward` is best given this problem's modes, where `follows_modes` does not settle it."""
        return False

    def spreads_modes(self, problem: Problem, deterministic: bool) -> bool:
        """Whether its `backward` can be given them, which portions.py does to spare memory."""
        return False

    @abstractmethod
    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None, *operands: Array) -> None:
        """Fills y, and `taps` if given with where each winner was. `operands` have as many axes as x.

        Taps are numbered row-major from a window's corner, padding included. Their type's largest value means none.
        """

    @abstractmethod
    def indices(self, problem: Problem, taps: Array, indices: Array, whole: bool) -> None:
        """Fills the indices that users see: within a plane, or within the `whole` array."""

    @abstractmethod
    def backward(
        self, problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        """`kept` is what the reduction says that it keeps. Beside a 16-bit dy, the dx of a mean may be float32."""

    # The next three follow a user's indices, on a problem with one axis. Index -1 is skipped, and any other
    # that is out of range is skipped too or raises IndexError before anything is written.

    @abstractmethod
    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        """Adds each element of dy at its index."""

    @abstractmethod
    def place(self, problem: Problem, y: Array, indices: Array, x: Array) -> None:
        """Puts each element of y at its index, where the last one stays, and zeros elsewhere."""

    @abstractmethod
    def pick(self, problem: Problem, x: Array, indices: Array, y: Array, accumulate: bool) -> None:
        """Fills y with the elements of x at the indices, or zero."""

    # A box that is not finite or has no image gives zeros, or raises ValueError before anything is written.

    @abstractmethod
    def align(self, regions: Regions, x: Array, boxes: Array, y: Array) -> None: ...

    @abstractmethod
    def spread_regions(
        self, regions: Regions, dy: Array, boxes: Array, dx: Array, accumulate: bool, ordered: bool
    ) -> None: ...

    def forward_unspread(
        self, problem: Problem, first: int, x: Array, y: Array, taps: Array | None, *operands: Array
    ) -> bool:
        """`pool_beside`, if it can read the operands as they broadcast. False if they must be spread after all."""
        return False

    def forward_bordered(self, problem: Problem, x: Array, y: Array) -> bool:
        """`forward` of a quantile, whose padding has modes and is shorter than its axis. False if it needs a copy."""
        return False

    def reorder(self, order: Order, ordered: Array, other: Array, scatters: bool) -> None:
        """Copies each position of `ordered` from its place in `other`, or to it. Both are (lines, positions, inner)."""
        raise NotImplementedError

    # The next three are for one that `has_variance_gradient`. What they leave in dx is of no use at missing cells.

    def summarise_variance(self, problem: Problem, x: Array, scales: Array, means: Array, *operands: Array) -> None:
        """A cell's slope is its window's scale times its distance from the window's mean."""
        raise NotImplementedError

    def spread_variance(
        self, problem: Problem, dx: Array, dy: Array, x: Array, scales: Array, means: Array, adds: bool = False
    ) -> None:
        """It may overwrite the scales."""
        raise NotImplementedError

    def variance_gradient_at_once(
        self, problem: Problem, dtype: Any, dy: Array, x: Array, *operands: Array
    ) -> Array | None:
        """If it has a better way than those two steps. Here dy and the operands may be views."""
        return None

    def shortcut(self, problem: Problem, backward: bool, with_taps: bool, deterministic: bool) -> Shortcut | None:
        """`forward` or `backward` as one launch, for callers to whom making arrays would cost more than the work."""
        return None

    def bordered_shortcut(self, problem: Problem) -> Shortcut | None:
        """The same for `forward_bordered`."""
        return None

    @abstractmethod
    def explain(self, problem: Problem, x: Array | None, with_indices: bool, spread: Problem) -> list[str]:
        """How the problem would run, and `spread` for its gradient; x is None if it would be a fresh copy."""
