"""Pools a Zarr volume that is several times the memory of the workers who do it, on a local Dask cluster.

Needs ndpool's cpu extra, dask[array,distributed] and zarr.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster, progress

import ndpool

WORKERS, WORKER_BYTES = 2, 640 * 2**20
SIDE, CHUNK = 1024, (32, 256, 256)
WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}


def pattern(block_info):
    """Stands in for a scan. It compresses well, so that the example needs little disk."""
    z, y, x = np.ix_(*(np.arange(*bounds) for bounds in block_info[None]["array-location"]))
    return (z % 13).astype(np.float32) + (y % 7 * (x % 11)).astype(np.float32)


def save(client, array, path):
    target = zarr.create_array(path, shape=array.shape, chunks=array.chunksize, dtype=array.dtype, overwrite=True)
    work = client.compute(da.store(array, target, lock=False, compute=False))
    progress(work)
    client.gather(work)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--times", type=float, default=4, help="the volume's size over all workers' memory (default: 4)"
    )
    parser.add_argument("--folder", help="where to keep the volumes while it runs (default: a temporary one)")
    options = parser.parse_args()
    shape = int(options.times * WORKERS * WORKER_BYTES) // (4 * SIDE * SIDE), SIDE, SIDE
    cluster = LocalCluster(
        n_workers=WORKERS, threads_per_worker=1, memory_limit=WORKER_BYTES, host="127.0.0.1", dashboard_address=None
    )
    with tempfile.TemporaryDirectory(dir=options.folder) as folder, cluster, Client(cluster) as client:
        source, result = Path(folder, "volume.zarr"), Path(folder, "pooled.zarr")
        volume = da.map_blocks(pattern, chunks=da.empty(shape, chunks=CHUNK).chunks, dtype=np.float32)
        print(f"writing {volume.nbytes / 2**30:.1f} GiB, with {WORKERS} workers of {WORKER_BYTES // 2**20} MiB each")
        save(client, volume, source)

        print("pooling it")
        start = time.perf_counter()
        pooled = ndpool.max_pool3d(da.from_zarr(source), **WINDOW)
        save(client, pooled, result)
        print(f"{shape} -> {pooled.shape} in {time.perf_counter() - start:.0f} s")

        corner = ndpool.max_pool3d(zarr.open_array(source)[:80, :600, :600], **WINDOW)
        np.testing.assert_array_equal(zarr.open_array(result)[:40, :300, :300], corner)
        print("a corner across several chunks agrees with pooling in memory")


if __name__ == "__main__":
    main()
