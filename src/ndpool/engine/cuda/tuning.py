"""The thresholds and tile sizes of the strategies. benchmarks/tune.py races other values against these."""

from typing import NamedTuple


class Tuning(NamedTuple):
    threads: int = 128
    blocks_per_multiprocessor: int = 4  # tiles shrink until there are this many

    # Windows up to these limits are compiled in as constants.
    small_extent: int = 7
    small_taps: int = 32
    small_stride: int = 4
    least_vector_bytes: int = 8  # along a row
    gathered_windows: int = 9  # with more over a cell, a maximum's gradient is added by atomicAdd
    separable_taps: int = 16  # from this many taps on, windows of stride 1 take two passes
    separable_extent: int = 32

    # Rows of windows per thread, by how far windows overlap. That is slight up to the first of these heights over
    # strides, and much from the second.
    overlaps: tuple[float, float] = (1.25, 2)
    strips: tuple[int, int, int] = (1, 2, 4)
    gather_strips: tuple[int, int, int] = (1, 1, 4)
    line_strip: int = 4  # 1-D problems, whose rows are separate lines
    planes_strip: int = 7
    max_planes_strip: int = 4  # going forward
    patch_cells: int = 16  # of a gradient, which have to fit in registers
    any_strip_rows: int = 10  # that a thread reads, for any dtype
    any_gather_rows: int = 4  # and of a gradient, that it writes
    separable_strip: int = 10
    scatter_strip: int = 7
    ordered_strip: int = 4
    spread_rows: int = 16

    # Bytes of one pixel's channels that neighbouring threads take, or the number of channels.
    slab_bytes: int = 256
    separable_slab_bytes: int = 128
    scatter_channels: tuple[int, int] = (64, 32)  # the second where boxes have wide halos
    ordered_channels: int = 16

    # Shared memory per block, the threads that work on it, and the planes that share a thread.
    planes_tile_bytes: int = 32768
    separable_tile_bytes: int = 32768
    scatter_tile_bytes: int = 32768
    slab_tile_bytes: int = 49152
    tile_threads: int = 256
    box_threads: int = 512
    separable_rereads: float = 1.5  # the most rows that a band reads for each that it makes
    plane_lanes: int = 4
    staged_planes: int = 8  # with fewer planes in a box, its gradients are read straight from global memory
    staged_excess: int = 2  # and so they are if they lie in a run this many times as long

    # Loads that a thread has in flight, and that it makes before its team would rather grow.
    batch: int = 4
    max_batch: int = 2  # maxima keep their taps in registers too
    team_visits: int = 256
    largest_team: int = 512
    column_width: int = 4  # narrower windows gain nothing from being reduced by columns

    # Channels that share a box's weights: in a block, and in a thread of the deterministic gradient.
    region_channels: int = 128
    region_lanes: int = 16

    # Going axis by axis.
    most_visits: int = 8  # for each element of input and output; any other way that makes more is passed over
    idle_elements: int = 2  # for each resident thread; from that size on, so is one that leaves multiprocessors idle
    chunk: int = 8  # a power of two
    core_chunks: int = 3  # a longer core is made of chunks
    groups: tuple[int, ...] = (8, 4, 1)  # targets per thread
    norm_group: int = 4  # each merge of a norm is a power, and more of them take seconds to compile
    group_stride: int = 4  # beyond it, one
    folded_positions: int = 2**13  # the most that hold one cell, since a single thread goes through them
    ordered_stretches: int = 32  # of a padded axis, each of which takes a launch

    def halved(self) -> "Tuning":
        """For twice as many blocks."""
        tiles = {name: value // 2 for name, value in self._asdict().items() if name.endswith("tile_bytes")}
        return self._replace(threads=max(self.threads // 2, 32), **tiles)
