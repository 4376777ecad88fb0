"""Builds a multiscale pyramid of a uint16 volume and of its labels, from Zarr to Zarr, on a local Dask cluster whose
workers have less memory than the volume.

Needs ndpool's cpu extra, dask[array,distributed], zarr and matplotlib.
"""

import argparse
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster, progress

import ndpool

WORKERS, WORKER_BYTES = 2, 640 * 2**20
PLANE, CHUNK, LEVELS = (1001, 1203), (64, 256, 256), 5
CELL = 150  # from one ball to the next

# ceil_mode keeps the ragged edges, whose windows have fewer cells. A mean of labels would invent new ones.
HALVE = {
    "image": partial(ndpool.avg_pool, kernel_size=(2, 2, 2), ceil_mode=True, dtype="uint16"),
    "labels": partial(ndpool.mode_pool, kernel_size=(2, 2, 2), ceil_mode=True),
}


def balls(name, block_info):
    """Stands in for a scan and its segmentation. It compresses well, so that the example needs little disk."""
    places = np.ix_(*(np.arange(*bounds, dtype=np.int32) for bounds in block_info[None]["array-location"]))
    z, y, x = ((place // CELL).astype(np.uint16) for place in places)
    across, down, along = ((place % CELL - CELL // 2).astype(np.int16) ** 2 for place in places)
    labels = (across + down + along < (0.45 * CELL) ** 2) * (1 + 100 * z + 10 * y + x)
    return labels if name == "labels" else labels * 7919 % 40000 + (places[2] % 8 * 2000).astype(np.uint16)


def save(client, array, group, name):
    target = group.create_array(name, shape=array.shape, chunks=array.chunksize, dtype=array.dtype, overwrite=True)
    work = client.compute(da.store(array, target, lock=False, compute=False))
    progress(work)
    client.gather(work)
    print()


def build_pyramid(client, group, name):
    """Each level is made of the one before it."""
    for level in range(1, LEVELS):
        start, finer = time.perf_counter(), da.from_zarr(group[f"{name}/{level - 1}"])
        coarser = HALVE[name](finer).rechunk(CHUNK)
        save(client, coarser, group, f"{name}/{level}")
        print(f"{name} {finer.shape} -> {coarser.shape}, {coarser.dtype}, in {time.perf_counter() - start:.1f} s")


def check_ragged_corner(group, name):
    """It spans several chunks."""
    finer, coarser = group[f"{name}/0"], group[f"{name}/1"]
    first = [max(size - 150, 0) for size in coarser.shape]
    expected = HALVE[name](finer[tuple(slice(2 * at, None) for at in first)])
    np.testing.assert_array_equal(coarser[tuple(slice(at, None) for at in first)], expected, strict=True)
    print(f"the far corner of the {name} agrees with pooling in memory")


def draw(group, path):
    from matplotlib.figure import Figure

    figure = Figure((2.6 * LEVELS, 4.8), layout="constrained")
    for name, plots in zip(HALVE, figure.subplots(2, LEVELS), strict=True):
        for level, plot in enumerate(plots):
            volume = group[f"{name}/{level}"]
            section = volume[min(CELL // 2 >> level, volume.shape[0] - 1)]
            shown, colours = (section, "gray") if name == "image" else (np.ma.masked_equal(section, 0) % 19, "tab20")
            plot.imshow(shown, colours, interpolation="nearest")
            plot.set(title=f"{name}, {'x'.join(map(str, volume.shape))}", xticks=[], yticks=[])
    figure.savefig(path, dpi=70)
    print(f"saved {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--times", type=float, default=2, help="the volume's size over all workers' memory (default: 2)"
    )
    parser.add_argument("--folder", type=Path, help="where to keep pyramid.zarr (default: a temporary one)")
    parser.add_argument("--picture", type=Path, default=Path("pyramid.png"), help="default: pyramid.png")
    options = parser.parse_args()
    if not options.times > 0:
        parser.error("--times must be positive")
    shape = int(options.times * WORKERS * WORKER_BYTES / (2 * PLANE[0] * PLANE[1])) | 1, *PLANE

    cluster = LocalCluster(
        n_workers=WORKERS, threads_per_worker=1, memory_limit=WORKER_BYTES, host="127.0.0.1", dashboard_address=None
    )
    place = nullcontext(options.folder) if options.folder else tempfile.TemporaryDirectory()
    with place as folder, cluster, Client(cluster) as client:
        group, chunks = zarr.open_group(Path(folder, "pyramid.zarr")), da.empty(shape, chunks=CHUNK).chunks
        for name in HALVE:
            volume = da.map_blocks(partial(balls, name), chunks=chunks, meta=np.empty((0, 0, 0), np.uint16))
            print(
                f"writing {volume.nbytes / 2**30:.1f} GiB of {name}, with {WORKERS} workers of {WORKER_BYTES >> 20} MiB"
            )
            save(client, volume, group, f"{name}/0")
            build_pyramid(client, group, name)
            check_ragged_corner(group, name)
        draw(group, options.picture)


if __name__ == "__main__":
    main()
