"""xarray's and Dask's own calls beside ndpool's on the same arrays, on one thread: python -m benchmarks.labelled.

The data is in memory, so that a time is the computation's and its bookkeeping's.
"""

import argparse
import os
from functools import partial

import dask
import dask.array as da
import numpy as np
import xarray as xr

import ndpool

from .facts import save_table
from .staged import progress
from .statistics import Race, measure, noise


def on_a_climate_grid(scale):
    values = noise((48, 720, 1440), "float32", scale)
    values[values < 600] = np.nan
    sizes = dict(zip(("time", "lat", "lon"), values.shape, strict=True))
    coords = {"time": xr.date_range("2000-01-01", periods=len(values))}
    coords |= {name: np.linspace(-89, 89, sizes[name]) for name in ("lat", "lon")}
    t = xr.DataArray(values, coords, tuple(sizes))
    weights, blocks = np.cos(np.deg2rad(t.lat)), {"lat": 4, "lon": 4}

    def weighted():
        sums = [own.coarsen(blocks, boundary="trim").sum() for own in (t * weights, t.notnull() * weights)]
        return sums[0] / sums[1]

    def race(name, ours, theirs, tolerance=1e-5):
        return Race(name, "", f"float32 {t.shape} with NaN", lambda: ours().values, lambda: theirs().values, tolerance)

    for name, function in ("mean", ndpool.avg_pool), ("max", ndpool.max_pool), ("std", ndpool.std_pool):
        theirs = getattr(t.coarsen(blocks, boundary="trim"), name)
        yield race(f"`coarsen(lat=4, lon=4).{name}()`", partial(function, t, blocks, nan="omit"), theirs)
    ours = partial(ndpool.avg_pool, t, blocks, nan="omit", weights=weights)
    yield race("the same mean by area, from two sums", ours, weighted)
    ours = partial(ndpool.avg_pool, t, {"time": 12}, nan="omit")
    yield race("`coarsen(time=12).mean()`", ours, t.coarsen(time=12, boundary="trim").mean)
    ours = partial(ndpool.avg_pool, t, {"time": 7}, 1, {"time": (6, 0)}, count_include_pad=False, nan="omit")
    yield race("`rolling(time=7).mean()`", ours, t.rolling(time=7, min_periods=1).mean, 1e-2)  # whose sums drift
    ours = partial(ndpool.avg_pool, t, {"lat": 5, "lon": 5}, 1, "same", count_include_pad=False, nan="omit")
    yield race("`rolling(lat=5, lon=5).mean()`", ours, t.rolling(lat=5, lon=5, center=True, min_periods=1).mean)


def on_a_chunked_volume(scale):
    import scipy.stats

    def rounded_mean(blocks, axis=None):
        return np.rint(blocks.mean(axis)).astype(blocks.dtype)

    def mode(blocks, axis=None):
        return scipy.stats.mode(blocks, axis).mode

    def race(name, x, ours, reduce):
        x = da.from_array(x, (64, 256, 256), name=False).persist()
        theirs = partial(da.coarsen, reduce, x, dict.fromkeys(range(3), 2))
        return Race(name, "", f"{x.dtype} {x.shape}", lambda: ours(x, (2, 2, 2)).compute(), lambda: theirs().compute())

    volume = noise((256, 512, 512), "uint16", scale)
    yield race(
        "`dask.array.coarsen` by 2, a rounded mean", volume, partial(ndpool.avg_pool, dtype="uint16"), rounded_mean
    )
    yield race("the same, SciPy's mode", (volume[:64] % 5).astype(np.uint32), ndpool.mode_pool, mode)


def rows(scale=1):
    with dask.config.set(scheduler="synchronous"):
        for race in (race for own in (on_a_climate_grid, on_a_chunked_volume) for race in own(scale)):
            row = measure(race)
            yield [race.group, race.work, f"{row['us'] / 1e3:.0f} ms", f"{row['peers_us'][''] / row['us']:.1f}x"]


def main():
    from .cpu import Cpu

    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ["NDPOOL_NUM_THREADS"] = "1"
    found = list(progress(rows()))
    save_table(
        "labelled",
        Cpu().name(),
        ["in place of", "on", "ndpool", "speed"],
        found,
        "numba",
        "xarray",
        "bottleneck",
        "dask",
    )
    print(*found, sep="\n")


if __name__ == "__main__":
    main()
