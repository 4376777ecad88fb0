"""The thresholds and tile sizes of the strategies. benchmarks/tune.py races other values against these."""

from typing import NamedTuple


class Tuning(NamedTuple):
    threads: int = 256

    # Windows up to these limits are compiled in as constants.
    small_extent: int = 7
    small_taps: int = 32
    small_stride: int = 4
    separable_taps: int = 16  # from this many taps on, windows of stride 1 take two passes
    separable_extent: int = 32

    # Rows of windows per thread.
    rows_strip: int = 4
    rows_gather_strip: int = 2
    channels_strip: int = 4
    channels_gather_strip: int = 2
    planes_strip: int = 7
    planes_gather_strip: int = 4
    separable_strip: int = 10
    spread_rows: int = 32

    # Bytes of one pixel's channels that a thread, and that neighbouring threads, take.
    channels_bytes: int = 16
    slab_bytes: int = 256
    separable_bytes: int = 8
    separable_slab_bytes: int = 64
    scatter_slab_bytes: int = 64
    team_slab_bytes: int = 256

    # Shared memory per block, and the planes that share a thread.
    planes_tile_bytes: int = 32768
    separable_tile_bytes: int = 32768
    scatter_tile_bytes: int = 32768
    ordered_tile_bytes: int = 49152
    plane_lanes: int = 2
    scatter_lanes: int = 4

    # Loads that a thread has in flight, and that it makes before a team would rather grow.
    batch: int = 4
    scatter_batch: int = 2
    team_visits: int = 16
    column_width: int = 4  # narrower windows gain nothing from being reduced by columns
