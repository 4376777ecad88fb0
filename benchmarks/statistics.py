"""Medians, modes, variances and missing cells, on one thread: python -m benchmarks.statistics.

Each row has one peer, which is checked against ndpool where it computes the same.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

import ndpool

from . import record
from .cliffs import seconds
from .cpu import Cpu, interleaved
from .facts import RESULTS, head_commit, versions
from .staged import progress

SLOW_SECONDS = 0.2  # a peer that takes longer is timed only once, after a first call


class Race(NamedTuple):
    group: str
    peer: str
    work: str
    ours: Callable
    theirs: Callable
    tolerance: float | None = 0  # None if their results differ by design


def noise(shape, dtype, scale=1):
    """`scale` shrinks each axis."""
    values = np.random.default_rng(0).random([max(size // scale, 16) for size in shape])
    return (values * (255 if dtype == "uint8" else 60000)).astype(dtype)


def median_filters(scale):
    import cv2
    from scipy import ndimage

    def ours(x, window):
        return partial(ndpool.median_pool, x, (window,) * x.ndim, 1, "same_lower", method="higher", padding_mode="edge")

    for shape, dtype, window in product([(480, 640), (1080, 1920), (3000, 4000)], ("uint8", "float32"), (3, 5)):
        x = noise(shape, dtype, scale)
        yield "3x3 and 5x5 medians", "OpenCV", x, window, ours(x, window), partial(cv2.medianBlur, x, window)
    for window in 7, 15, 31, 101, 255:
        x = noise((1080, 1920), "uint8", scale)
        yield "uint8 medians to 255x255", "OpenCV", x, window, ours(x, window), partial(cv2.medianBlur, x, window)
    images = product([(1000, 1000)], ("uint8", "float32"), (2, 4, 7, 9, 12, 15))
    for shape, dtype, window in [*images, ((100, 100, 100), "uint16", 3), ((100, 100, 100), "float32", 3)]:
        x = noise(shape, dtype, scale)
        theirs = partial(ndimage.median_filter, x, window, mode="nearest")
        yield "other medians to 15x15, and 3x3x3", "SciPy", x, window, ours(x, window), theirs


def series_and_blocks(scale):
    import bottleneck
    import xarray

    for dtype, window in product(("float32", "float64"), (5, 20, 101, 1001, 10001, 500_001)):
        x, window = noise((2_000_000,), dtype, scale), max(window // scale, 2)
        ours = partial(ndpool.median_pool, x, (window,), 1, [(window - 1, 0)])
        yield "moving medians", "Bottleneck", x, window, ours, partial(bottleneck.move_median, x, window, 1), 1e-6
    for dtype, window in product(("float32", "float64"), (2, 4, 5, 8, 10, 16, 64)):
        x, window = noise((2048, 2048), dtype, scale), min(window, max(2048 // scale, 16))
        x[x < 600] = np.nan
        ours = partial(ndpool.median_pool, x, (window, window), nan="omit")
        theirs = xarray.DataArray(x).coarsen(dim_0=window, dim_1=window, boundary="trim").median
        yield "block medians with NaN", "xarray", x, window, ours, theirs, 1e-6


def downsampling(scale):
    import cv2
    import tinybrain

    for side in (1, 13):  # of the cubes that have one label
        coarse = noise((256, 256, 256), "uint32", scale) % (5 if side == 1 else 60000)
        x = coarse[np.ix_(*[np.arange(len(coarse)) // side] * 3)]
        theirs = partial(tinybrain.downsample_segmentation, x.T, (2, 2, 2))  # which breaks ties otherwise
        yield (
            "2x2x2 modes",
            "tinybrain",
            x,
            f"2, cubes of {side}",
            partial(ndpool.mode_pool, x, (2, 2, 2)),
            theirs,
            None,
        )
    grey = noise((3000, 4000), "uint8", scale)
    for x in grey, np.dstack([grey[::2, ::2]] * 3):
        ours = partial(ndpool.avg_pool, x, 2, axes=(0, 1), dtype="uint8")
        theirs = partial(cv2.resize, x, (x.shape[1] // 2, x.shape[0] // 2), interpolation=cv2.INTER_AREA)
        yield "2x2 means into uint8", "OpenCV", x, 2, ours, theirs, None  # which rounds halves up


def beside_a_plain_mean(scale):
    x = noise((3000, 4000), "float32", scale)
    kinds = {
        "sums of uint16": partial(ndpool.sum_pool, x.astype(np.uint16)),
        "variances": partial(ndpool.var_pool, x),
        "means with `where`": partial(ndpool.avg_pool, x, where=x > 600),
        "means with `nodata`": partial(ndpool.avg_pool, np.where(x > 600, x, -1), nodata=-1),
        "means with a weight for each row": partial(
            ndpool.avg_pool, x, weights=np.cos(np.linspace(-1, 1, len(x)))[:, None]
        ),
    }
    for (group, ours), (window, stride) in product(kinds.items(), ((2, 2), (8, 8), (3, 1), (9, 1), (31, 1), (101, 1))):
        arguments = (window, window), stride, "same"
        plain = partial(ndpool.avg_pool, x, *arguments)
        yield group, "a plain mean", ours.args[0], f"{window}, stride {stride}", partial(ours, *arguments), plain, None


SETS = median_filters, series_and_blocks, downsampling, beside_a_plain_mean


def races(sets=SETS, scale=1):
    for group, peer, x, window, *runs in (entry for own in sets for entry in own(scale)):
        yield Race(group, peer, f"{x.dtype} {x.shape}, window {window}", *runs)


def measure(race):
    results, once = (race.ours(), race.theirs()), seconds(race.theirs)
    if race.tolerance is not None:
        np.testing.assert_allclose(*results, race.tolerance)
    own, theirs = (
        interleaved([race.ours, race.theirs]) if once < SLOW_SECONDS else (*interleaved([race.ours]), 1e6 * once)
    )
    return {"group": race.group, "work": race.work, "us": round(own), "peers_us": {race.peer: round(theirs)}}


def tables(result):
    groups = [(name, list(rows)) for name, rows in groupby(result["rows"], lambda row: row["group"])]
    lines = [[name, str(len(rows)), *rows[0]["peers_us"], *record.leads(rows, ())] for name, rows in groups]
    return [record.markdown(["", "rows", "against", "speed", "on the worst row"], lines)]


def main():
    import cv2

    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ["NDPOOL_NUM_THREADS"] = "1"
    cv2.setNumThreads(1)
    packages = versions("numba", "cv2", "scipy", "bottleneck", "xarray", "tinybrain")
    result = {"kind": "statistics", "device": Cpu().name(), "commit": head_commit(), "versions": packages}
    result["rows"] = [measure(race) for race in progress(races())]
    record.save(result, record.path_for(RESULTS, f"statistics {result['device']}"))
    print(*tables(result))


if __name__ == "__main__":
    main()
