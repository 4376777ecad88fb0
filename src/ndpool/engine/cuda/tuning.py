"""The thresholds and tile sizes of the strategies. benchmarks/tune.py races other values against these."""

from typing import NamedTuple


class Tuning(NamedTuple):
    threads: int = 128

    # Windows up to these limits are compiled in as constants.
    small_extent: int = 7
    small_taps: int = 32
    small_stride: int = 4
    separable_taps: int = 16  # from this many taps on, windows of stride 1 take two passes
    separable_extent: int = 32

    # Rows of windows per thread, by how far windows overlap: by a fifth at most, by less than half, by more.
    strips: tuple[int, int, int] = (1, 2, 4)
    gather_strips: tuple[int, int, int] = (1, 1, 4)
    line_strip: int = 4  # 1-D problems, whose rows are separate lines
    planes_strip: int = 7
    separable_strip: int = 10
    scatter_strip: int = 7
    ordered_strip: int = 4
    spread_rows: int = 16

    # Bytes of one pixel's channels that neighbouring threads take, or the number of channels.
    slab_bytes: int = 256
    separable_slab_bytes: int = 128
    scatter_channels: int = 64  # half as many where boxes have wide halos
    ordered_channels: int = 16

    # Shared memory per block, the threads that work on it, and the planes that share a thread.
    planes_tile_bytes: int = 32768
    separable_tile_bytes: int = 32768
    scatter_tile_bytes: int = 32768
    slab_tile_bytes: int = 49152
    tile_threads: int = 256
    plane_lanes: int = 4
    staged_planes: int = 8  # with fewer planes in a box, its gradients are read straight from global memory

    # Loads that a thread has in flight, and that it makes before its team would rather grow.
    batch: int = 4
    max_batch: int = 2  # maxima keep their taps in registers too
    team_visits: int = 256
    largest_team: int = 512
    column_width: int = 4  # narrower windows gain nothing from being reduced by columns
