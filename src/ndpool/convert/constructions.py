"""The exact ways to pool one axis of a fixed size."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from math import gcd, isqrt
from typing import NamedTuple

from ndpool.model.geometry import adaptive_axis, ceil_div

from .limits import Limits, allows
from .steps import Concat, Gather, MatMul, Mul, Pool, Reduce, Slice, Step

Chain = tuple[Step, ...]

# A matrix product does this many times the arithmetic of a pool in about the same time.
MATMUL_SPEEDUP = 32
# Engines add a window up in one float32, which drifts by about 4e-5 over this many terms.
MOST_TERMS = 4096


class Construction(NamedTuple):
    """Each piece starts from the input. Their results are joined, and then go through `after`."""

    pieces: tuple[Chain, ...]
    after: Chain = ()
    fold: int = 1  # the axis is first cut into this many equal parts, which are pooled alike

    @property
    def pools(self) -> list[Pool]:
        return [step for step in self.pieces[0] + self.after if isinstance(step, Pool)]

    @property
    def is_only_pools(self) -> bool:
        return len(self.pieces) == self.fold == 1 and len(self.pools) == len(self.pieces[0] + self.after)


def cost(step: Step) -> int:
    """One for each node, and more for one that stands for needless arithmetic."""
    if isinstance(step, MatMul):
        return 1 + step.count // MATMUL_SPEEDUP
    return step.step if isinstance(step, Slice) else 1


def chain_cost(chain: Chain) -> int:
    return sum(map(cost, chain))


@dataclass(frozen=True)
class AxisPlanner:
    average: bool
    axis: int
    rank: int
    limits: Limits
    shortens: bool = False  # whether `limits` stand for MOST_TERMS, in place of the engine's

    def allows(self, *steps: Step) -> bool:
        may_weigh = self.shortens and self.limits.ops is None
        return allows(self.limits, self.average, *(step for step in steps if not (may_weigh and isinstance(step, Mul))))

    def constructions(self, size: int, count: int) -> Iterator[Construction]:
        """All that the limits permit, the ones that move least data first."""
        if size == count:
            yield Construction(((),))
            return
        for fold in sorted({1, gcd(size, count)}):
            axis = adaptive_axis(size // fold, count // fold)
            windows = [axis.window(o) for o in range(axis.count)]
            for found in (self.in_runs(windows), self.evened_out(windows)):
                if found and (len(found.pieces) == 1 or self.allows(Concat(self.axis))):
                    yield found._replace(fold=fold)
        if self.average and self.allows(product := MatMul(self.axis, size, count)):
            yield Construction(((product,),))

    def short_sums(self, size: int, count: int) -> list[Construction]:
        """Where a mean has more than MOST_TERMS terms, the constructions that split it, if the limits permit any."""
        axis = adaptive_axis(size, count)
        if not self.average or min(axis.taps, self.limits.max_kernel or axis.taps) <= MOST_TERMS:
            return []
        planner = replace(self, limits=replace(self.limits, max_kernel=MOST_TERMS), shortens=True)
        found = planner.in_runs([axis.window(o) for o in range(count)])
        return [found] if found and (len(found.pieces) == 1 or self.allows(Concat(self.axis))) else []

    def in_runs(self, windows: list[range]) -> Construction | None:
        """Cuts the windows into runs that are each a regular pool of a slice, as cheaply as possible."""
        best: dict[int, tuple[int, tuple[Chain, ...]]] = {len(windows): (0, ())}
        for first in reversed(range(len(windows))):
            options = [
                (chain_cost(piece) + rest[0], (piece, *rest[1]))
                for count, piece in self._runs_from(windows[first:], windows[-1].stop)
                if (rest := best.get(first + count)) and self.allows(*piece)
            ]
            if options:
                best[first] = min(options, key=lambda option: (option[0], len(option[1])))
        return Construction(best[0][1]) if 0 in best else None

    def _runs_from(self, windows: list[range], size: int) -> Iterator[tuple[int, Chain]]:
        """Pieces that give the first few of `windows`, each with how many it gives."""
        start, length = windows[0].start, len(windows[0])
        candidates = [(length, 1, 0, 1)]
        if start == 0:
            candidates.append((length, size - length + 1, 0, 1))  # a stride past the end saves the slice
        for pad in (0, 1) if len(windows) > 1 else ():
            kernel, stride, count = length + pad, windows[1].start - start + pad, 1
            for origin, window in enumerate(windows[1:] if stride else (), 1):
                if window.start != start - pad + origin * stride or not kernel - pad <= len(window) <= kernel:
                    break
                count += 1
                if len(window) < kernel:
                    break
            candidates += [(kernel, stride, pad, n) for n in (count, count - 1) if n > 1]

        for kernel, stride, pad, count in candidates:
            last = windows[count - 1]
            if self._fits(kernel, stride, pad):
                # Windows may be cut short only by the end of the slice, and some engines want room for a whole one.
                for stop in {last.stop, size if len(last) == kernel else last.stop}:
                    if kernel <= stop - start and (stop - start + 2 * pad - kernel) // stride + 1 == count:
                        pool = (self._pool(kernel, stride, pad),) if kernel * stride > 1 else ()
                        yield count, self._slice(start, stop, size) + pool
            elif pad == 0 and (pools := self.split(kernel, stride, count)) is not None:
                yield count, self._slice(start, last.stop, size) + pools
        whole = self._in_blocks(length) if self.shortens else (Reduce((self.axis,)),)
        if whole:
            yield 1, self._slice(start, start + length, size) + whole

    def _in_blocks(self, length: int) -> Chain:
        """The mean of any length, even a prime, as a weighted mean of blocks. Padding shortens the outer two."""
        block = isqrt(length - 1) + 1
        count = ceil_div(length, block)
        pad = ceil_div(count * block - length, 2)
        if not self._fits(block, block, pad):
            return ()
        sizes = (min((b + 1) * block - pad, length) - max(b * block - pad, 0) for b in range(count))
        return (
            self._pool(block, block, pad),
            Mul(self.axis, tuple(n * count / length for n in sizes)),
            self._pool(count, 1),
        )

    def evened_out(self, windows: list[range]) -> Construction | None:
        """Lays the windows end to end, repeating cells until all have one length, and pools those."""
        longest, options = max(map(len, windows)), []
        for length in range(longest, 2 * longest + 1):
            pools = self.split(length, length, len(windows))
            if pools is not None and self.allows(*pools):
                options.append((chain_cost(pools), length, pools))
                if len(pools) <= 1:
                    break
        if not options:
            return None
        _, length, pools = min(options)
        rows = [list(islice(cycle(window), length)) for window in windows]
        if self.average and any(length % len(window) for window in windows):
            repeats = [Counter(row) for row in rows]
            weights = (
                length / (len(seen) * seen[cell]) for row, seen in zip(rows, repeats, strict=True) for cell in row
            )
            pools = (Mul(self.axis, tuple(weights)), *pools)
        cells = [cell for row in rows for cell in row]
        gather = Gather(self.axis, tuple(cells))
        pieces = ((gather,),) if self.allows(gather) else tuple(self._as_slices(cells, windows[-1].stop))
        return Construction(pieces, pools) if self.allows(*pools, *(s for piece in pieces for s in piece)) else None

    def _as_slices(self, cells: list[int], size: int) -> Iterator[Chain]:
        start = cells[0]
        for cell, following in zip(cells, [*cells[1:], -1], strict=True):
            if following != cell + 1:
                yield self._slice(start, cell + 1, size)
                start = following

    def split(self, kernel: int, stride: int, count: int) -> Chain | None:
        """Steps within the limits that together are one unpadded pool of an axis that it fills exactly."""
        size, stride = (count - 1) * stride + kernel, stride if count > 1 else 0
        chain: list[Step] = []
        while not self._fits(kernel, stride):
            most = min(kernel, self.limits.max_kernel or kernel)
            # A mean of means needs equal parts that do not overlap. Maxima may overlap, and so be any size.
            parts = [
                (step if self.average else most - (most - kernel) % step, step)
                for step in range(1, most + 1)
                if stride % step == 0 and not (self.average and kernel % step)
            ]
            parts = [(length, step) for length, step in parts if length >= max(step, 2)]
            if not parts and kernel == most:
                parts = [(kernel, stride)]
            if not parts:
                return None
            length, step = min(parts, key=lambda p: (not self._fits(*p), (kernel - p[0]) // p[1], -p[1]))
            if self._fits(length, step):
                chain.append(self._pool(length, step))
            else:
                chain += [self._pool(length, 1)] * (length > 1) + [Slice(self.axis, 0, size - length + 1, step)]
            size, kernel, stride = (size - length) // step + 1, (kernel - length) // step + 1, stride // step
        return (*chain, self._pool(kernel, stride or 1)) if max(kernel, stride) > 1 else tuple(chain)

    def _fits(self, kernel: int, stride: int, pad: int = 0) -> bool:
        limits = self.limits
        if pad and (not limits.padding or (self.average and limits.count_include_pad)):
            return False
        return kernel <= (limits.max_kernel or kernel) and stride <= (limits.max_stride or stride)

    def _pool(self, kernel: int, stride: int, pad: int = 0) -> Pool:
        return Pool.along(self.axis, self.rank, kernel, stride, pad)

    def _slice(self, start: int, stop: int, size: int) -> Chain:
        return () if (start, stop) == (0, size) else (Slice(self.axis, start, stop),)
