"""The work of benchmarks.filters on a GPU, beside cupyx.scipy.ndimage: python -m benchmarks.gpu_filters.

Downsampling also has CuPy's reduction of a reshaped array as a peer. Neither has a moving window that omits NaN.
"""

import sys
from functools import cache, partial
from math import prod

import numpy as np

import ndpool

from . import filters, staged
from .facts import versions
from .run import checked_peers

MOST_VISITS = 2e11  # ndimage reads each window along each axis, and is left out where that would take seconds

tables = filters.tables


def is_close(actual, expected):
    return bool((abs(actual.astype(np.float64) - expected) <= 1e-4 * abs(expected)).all())


@cache
def check(work):
    with ndpool.use_backend("numpy"):
        expected = work.ours(work.data())()
    np.testing.assert_allclose(work.ours(on_gpu(work))().get(), expected, 4e-6 * (work.op == "mean"))


def own_time(gpu, work):
    check(work)
    return {"us": round(gpu.microseconds(work.ours(on_gpu(work))), 1), "peers_us": {}}


def on_gpu(work):
    import cupy

    return cupy.asarray(work.data())


def peers(work, x):
    import cupy
    from cupyx.scipy import ndimage

    if not work.has_nan and prod(work.shape) * work.window <= MOST_VISITS:
        yield "ndimage", lambda: work.through(ndimage, x)
    if work.stride == work.window and not (work.has_nan and work.op == "max"):  # nanmax waits for the GPU
        blocks = [n for size in work.shape[: work.rank] for n in (size // work.window, work.window)]
        reduce, within = getattr(cupy, "nan" * work.has_nan + work.op), tuple(range(1, len(blocks), 2))
        yield "reshape", lambda: partial(reduce, x.reshape(*blocks, *work.shape[work.rank :]), within)


def peer_times(gpu, work):
    x = on_gpu(work)
    expected = work.ours(x)()[work.inside]
    runs, notes = checked_peers(peers(work, x), lambda run: is_close(run()[work.inside], expected))
    return notes | {"peers_us": {name: round(gpu.microseconds(run), 1) for name, run in runs.items()}}


def describe(gpu):
    return {"versions": versions("cupy")}


def main(argv=None):
    options = staged.parser_for(__doc__).parse_args(argv)
    staged.require("cuda")
    from .gpu import Gpu

    stages = {"ndpool": own_time, "peers": peer_times}
    return staged.run(staged.Suite("gpu-filters", Gpu, list(filters.workload()), stages, describe), options, tables)


if __name__ == "__main__":
    sys.exit(main())
