"""Filters and downsampling of images, volumes and series, on one thread: python -m benchmarks.filters.

The peers are OpenCV, SciPy, scikit-image and Bottleneck. Each is checked against ndpool away from the edges, where
their rules differ, and gives a mean in the dtype that ndpool does unless it has no such option.
"""

import argparse
import os
from functools import partial
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

import ndpool

from . import record
from .cpu import Cpu, interleaved
from .facts import RESULTS, head_commit, versions
from .staged import progress

GREY, RGB, VOLUME, SERIES = (3000, 4000), (1500, 2000, 3), (128, 256, 256), (5_000_000,)
HOPELESS = 5  # a peer that takes this many times the best one's time is timed only once


class Work(NamedTuple):
    group: str
    shape: tuple
    dtype: str
    op: str  # "max" or "mean"
    window: int
    stride: int
    has_nan: bool = False

    def __str__(self):
        omitting = ", omitting NaN" * self.has_nan
        return f"{self.dtype} {self.shape}, {self.op} {self.window}, stride {self.stride}{omitting}"

    @property
    def identity(self):
        return {"group": self.group, "work": str(self)}

    @property
    def rank(self):
        return len(self.shape) - (self.shape[-1] == 3)

    def data(self):
        values = np.random.default_rng(0).random(self.shape, np.float32) * (255 if self.dtype == "uint8" else 60000)
        if self.has_nan:
            values[values < 600] = np.nan
        return values.astype(self.dtype)

    def ours(self, x):
        function, is_filter = ndpool.max_pool if self.op == "max" else ndpool.avg_pool, self.stride < self.window
        padding = 0 if not is_filter else [(self.window - 1, 0)] if self.rank == 1 else self.window // 2
        options = {"axes": tuple(range(self.rank)), "nan": "omit" if self.has_nan else "propagate"}
        if self.has_nan and self.op == "mean":  # as Bottleneck's is, at the start of the series
            options["count_include_pad"] = False
        return partial(function, x, self.window, self.stride, padding, **options)

    def peers(self, x):
        return dict((self._filters if self.stride < self.window else self._downsamplers)(x))

    @property
    def _size_and_kept(self):
        return (self.window,) * self.rank, (slice(None, None, self.stride),) * self.rank

    def through(self, ndimage, x):
        """SciPy's module or CuPy's, which have no strides."""
        size, kept = self._size_and_kept
        origin = -(self.window // 2) if self.stride == self.window else (self.window - 1) // 2 * (self.rank == 1)
        options = {"axes": tuple(range(self.rank)), "origin": origin}
        if self.op == "max":
            return lambda: ndimage.maximum_filter(x, size, **options)[kept]
        return lambda: ndimage.uniform_filter(x, size, np.result_type(x.dtype, np.float32), **options)[kept]

    @property
    def inside(self):
        """Of the result."""
        rim = self.window // self.stride
        return tuple(slice(rim, size // self.stride - rim) for size in self.shape[: self.rank])

    def _filters(self, x):
        import bottleneck
        import cv2
        from scipy import ndimage

        size, kept = self._size_and_kept
        if self.rank == 1:
            yield "bottleneck", partial(getattr(bottleneck, f"move_{self.op}"), x, self.window, min_count=1)
        if self.has_nan:
            return
        yield "scipy", self.through(ndimage, x)
        if self.rank == 2 and self.op == "max":
            yield "opencv", lambda: cv2.dilate(x, np.ones(size, np.uint8))[kept]
        elif self.rank == 2:
            yield "opencv", lambda: cv2.boxFilter(x, cv2.CV_32F, size)[kept]

    def _downsamplers(self, x):
        import cv2
        from skimage.measure import block_reduce

        block = (self.window,) * self.rank + (1,) * (x.ndim - self.rank)
        yield "scikit-image", partial(block_reduce, x, block, getattr(np, "nan" * self.has_nan + self.op))
        if self.rank == 2 and self.op == "mean":  # which rounds integers to their own type
            size = [n // self.window for n in x.shape[1::-1]]
            yield "opencv", partial(cv2.resize, x, size, interpolation=cv2.INTER_AREA)
        elif self.rank == 2:
            kernel, kept = np.ones(block[:2], np.uint8), (slice(None, None, self.window),) * 2
            yield "opencv", lambda: cv2.dilate(x, kernel, anchor=(0, 0))[kept]


def workload():
    images, ops = list(product((GREY, RGB), ("uint8", "uint16", "float32"))), ("max", "mean")
    for (shape, dtype), op, window in product(images, ops, (3, 9, 31, 101)):
        yield Work("image filters", shape, dtype, op, window, 1)
    for op in ops:
        yield Work("image filters", GREY, "float32", op, 101, 2)
    for (shape, dtype), op, window in product(images, ops, (2, 5, 20)):
        yield Work("image downsampling", shape, dtype, op, window, window)
    for dtype, op, (window, stride) in product(("uint16", "float32"), ops, ((3, 1), (15, 1), (51, 1), (2, 2), (8, 8))):
        yield Work("volumes", VOLUME, dtype, op, window, stride)
    windows = (5, 1), (101, 1), (1001, 1), (10001, 1), (500_001, 1), (100, 100)
    for (dtype, has_nan), op, pair in product(
        [("float32", False), ("float64", False), ("float64", True)], ops, windows
    ):
        yield Work("series", SERIES, dtype, op, *pair, has_nan)


def checked_seconds(work, name, run, expected):
    from .cliffs import seconds

    results, inside = [], work.inside
    took = seconds(lambda: results.append(run()))
    rounding = 0.51 if results[0].dtype.kind == "u" and work.op == "mean" else 0
    # Bottleneck's running sums drift, by this much in float32.
    np.testing.assert_allclose(results[0][inside], expected[inside], 0.05 if name == "bottleneck" else 1e-4, rounding)
    return took


def measure(work):
    x = work.data()
    ours, peers = work.ours(x), work.peers(x)
    expected = ours()
    times = {name: 1e6 * checked_seconds(work, name, run, expected) for name, run in peers.items()}
    close = [name for name in peers if times[name] < HOPELESS * min(times.values()) and times[name] < 1e5]
    own, *others = interleaved([ours, *(peers[name] for name in close)])
    times |= dict(zip(close, others, strict=True))
    return work.identity | {"us": round(own), "peers_us": {name: round(us) for name, us in times.items()}}


def tables(result):
    peers = sorted({peer for row in result["rows"] for peer in row["peers_us"]})
    groups = [(name, list(rows)) for name, rows in groupby(result["rows"], lambda row: row["group"])]
    lines = [[name, str(len(rows)), *record.leads(rows, peers)] for name, rows in [*groups, ("all", result["rows"])]]
    return [record.markdown(["", "rows", *peers, "best peer", "on the worst row"], lines)]


def main():
    import cv2

    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ["NDPOOL_NUM_THREADS"] = "1"
    cv2.setNumThreads(1)
    packages = versions("numba", "cv2", "scipy", "skimage", "bottleneck")
    result = {"kind": "filters", "device": Cpu().name(), "commit": head_commit(), "versions": packages}
    result["rows"] = [measure(work) for work in progress(list(workload()))]
    record.save(result, record.path_for(RESULTS, f"filters {result['device']}"))
    print(*tables(result))


if __name__ == "__main__":
    main()
