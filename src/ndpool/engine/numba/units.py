"""A thread's side of sharing out a kernel's work, as code in the kernel. threads.py has the caller's side."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import mul

from ndpool.model.dtypes import ITEMSIZE

from .vectors import Number, Pointer, Value, Variable, divide_up, loop, section, select, smaller, splat, when

CLAIMS_PER_THREAD = 32
SPINS = 2**15  # some tens of microseconds, after which the caller sleeps until its helpers finish
SCRATCH_ALIGNMENT = 64

# `progress` is made of cache lines: the number of threads with two flags, the units done with the threads inside the
# kernel, and each stretch's units claimed.
LINE, THREADS, STOP, OVERFLOWED, DONE, INSIDE, CLAIMED = 8, 0, 1, 2, 8, 9, 16


class Worker:
    def __init__(
        self,
        grid: Sequence[Number],
        progress: Pointer,
        me: Value,
        scratch: Value,
        table: Pointer,
        leave: Callable[[], None],
    ) -> None:
        self.grid, self.progress, self.me, self.scratch, self._leave = grid, progress, me, scratch, leave
        self.table = table  # whatever numbers the launch brings beyond its settings

    def _are_units_done(self) -> Value:
        return self.progress.fetch_add(DONE, 0) == reduce(mul, self.grid)

    def enter(self) -> None:
        """One that comes too late leaves before it touches its scratch, which the caller may have freed."""
        self.progress.fetch_add(INSIDE, 1)
        with when(self._are_units_done()):
            self._leave()
        self.stop_if_asked()

    def allocate(self, dtype: str, elements: Number) -> Pointer:
        """Room of this thread's own."""
        start = (self.scratch + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT
        self.scratch = start + elements * ITEMSIZE[dtype]
        return Pointer(start, dtype)

    def stop_if_asked(self) -> None:
        """Done before each unit. A kernel whose units can be long does it within them too."""
        with when(self.progress.peek(STOP) != 0, likely=False):
            self._leave()

    def report_overflow(self) -> None:
        self.progress.store(OVERFLOWED, splat(1, "int64"))

    def units(self) -> Iterator[tuple[Value, ...]]:
        """Loops over the coordinates in the grid that fall to this thread."""
        progress, threads, units = self.progress, self.progress.load(THREADS), reduce(mul, self.grid)
        stretch = divide_up(units, threads)
        claim = divide_up(stretch, select(threads == 1, 1, CLAIMS_PER_THREAD))
        for turn in loop(0, threads):
            owner = (self.me + turn) % threads
            stop = smaller((owner + 1) * stretch, units)
            with section() as leave:
                for _ in loop(0, CLAIMS_PER_THREAD):
                    begin = owner * stretch + progress.fetch_add(CLAIMED + LINE * owner, claim)
                    with when(begin >= stop):
                        leave()
                    end = smaller(begin + claim, stop)
                    for unit in _count(self.grid, begin, end):
                        self.stop_if_asked()
                        yield unit
                    progress.fetch_add(DONE, end - begin)

    def await_others(self) -> Value:
        """Whether all units are done and all threads have left. The caller gives its helpers a moment."""
        self.progress.fetch_add(INSIDE, -1)
        is_over = Variable(splat(0, "int64"))
        with section() as leave:
            for _ in loop(0, select(self.me == 0, SPINS, 0)):
                with when(self._are_units_done()), when(self.progress.fetch_add(INSIDE, 0) == 0):
                    is_over.set(1)
                    leave()
        return is_over.value


def _count(grid: Sequence[Number], begin: Value, end: Value) -> Iterator[tuple[Value, ...]]:
    """Carries from one coordinate to the next, which is much cheaper than dividing for each unit."""
    first: list[Number] = []
    rest = begin
    for extent in reversed(grid):
        first.insert(0, rest % extent)
        rest = rest // extent
    counters = Variable(*first)
    for _ in loop(begin, end):
        coordinates = counters.values
        yield coordinates
        following: list[Number] = []
        carry = 1
        for coordinate, extent in zip(reversed(coordinates), reversed(grid), strict=True):
            wraps = coordinate + carry == extent
            following.insert(0, select(wraps, 0, coordinate + carry))
            carry = select(wraps, 1, 0)
        counters.set(*following)
