"""The thresholds and tile sizes of the CPU strategies."""

from typing import NamedTuple

from numba.core.codegen import get_host_cpu_features


class Tuning(NamedTuple):
    vector_bytes: int = 32
    # For sorting networks and for narrow cells taken to float64, which are bound by arithmetic.
    register_bytes: int = 64 if "+avx512bw" in get_host_cpu_features() else 32
    block_vectors: int = 4  # worked on side by side, to hide each instruction's latency

    # Windows up to these limits are compiled in as constants.
    small_extent: int = 8
    small_stride: int = 4
    block_extent: int = 16  # the same for windows that do not overlap, of sums or of integers
    lifted_block: int = 4  # from this side on, those go down first, but for plain ones with three channels
    constant_divisor: int = 64  # and for the divisor of a mean that stays an integer
    few_channels: int = 4  # up to this many, vectors run along the row
    some_channels: int = 32  # and with fewer than this, at stride 1

    windows_abreast: int = 8  # where no other kernel takes a single channel

    small_plane: int = 1024  # cells; such planes can be transposed in groups
    plane_group: int = 16
    short_row: int = 8  # that is needless from this many narrow windows in a row,
    long_run: int = 8  # or this many vectors in a wide window's row

    unit_bytes: int = 16384  # of input, for a unit of work
    burst_bytes: int = 8192  # windows larger than a unit are read this much at a time
    least_burst: int = 4  # and at least this many taps
    slab_bytes: int = 16384  # of the states that a sweep takes those into
    prefetch_bytes: int = 1024  # how far ahead, where a kernel reads several rows at once
    run_prefetch_bytes: int = 4096  # and where it reads one
    short_row_bytes: int = 4096  # the CPU's own prefetcher follows only one row in a page
    long_row_bytes: int = 1024  # beyond this, tall blocks are quicker in bursts
    near_bytes: int = 2**18  # what stays in the second-level cache
    farthest_prefetch: int = 65536
    strips: tuple[int, int] = (4, 2)  # rows of narrow windows made at once, where they share most rows and elsewhere
    tall_strip: int = 5  # for windows at least as high, which are bound by arithmetic and not by memory
    cache_way_bytes: int = 4096  # where rows are a multiple of this long, strips are the lower
    strip_terms: int = 100  # the most that are written out for those, which bounds the time of a compile

    column_bytes: int = 256  # of states that go down side by side, or half as many
    column_line: int = 2048  # cells

    separable_taps: int = 16  # from this many taps on, windows of stride 1 are reduced one axis at a time
    separable_radix: int = 5  # the most terms in one pass along the width
    separable_long_row: int = 16  # from this many vectors in a row, two go side by side
    van_herk_rows: int = 7
    separable_tile_bytes: int = 131072
    separable_line_bytes: int = 2048
    separable_group_bytes: int = 8192

    rolling_taps: int = 32  # from this many on, the rows under windows of stride 1 pass through a ring
    rolling_vectors: int = 7  # of states that are merged side by side
    rolling_line_bytes: int = 4096
    # Of states under a window's row, beyond which many channels are swept, and few.
    rolling_rim_bytes: tuple[int, int] = (3072, 8192)
    # The most that a row's passes may cost, for states of up to 8 bytes and for longer ones. Sweeps transpose instead.
    rolling_terms: tuple[int, int] = (28 * register_bytes // 32, 18 * register_bytes // 32)
    ring_bytes: int = 3 * 2**19
    rolling_rims: int = 3  # a piece is at least this many windows wide, and twice that if the ring has room

    # From this many across, the sums of bytes and of wider integers keep running.
    running_taps: tuple[int, int] = (13, 5)
    running_bytes: int = 128  # of sums side by side
    running_line_bytes: int = 65536

    sweep_lines: int = 16  # with fewer channels than this, lines are mostly transposed
    stream_bytes: int = 2048  # a slab is cut no narrower than this for the sake of the threads,
    fewest_units: int = 16  # which want this many units
    reordered_cells: int = 2**16  # from this many on, the axes of an extreme may go in any order
    tall_rows: int = 256  # more under a window do not stay in the first-level cache
    shrinking_by_tap: float = 1.8  # times as much, for an axis to go first at the price of comparing taps
    sweep_rims: int = 4  # a piece is this many times the targets that share sources with the next
    sweep_state_bytes: int = 8 * register_bytes  # of channels that go side by side
    near_suffix_bytes: int = 192 * register_bytes
    fewest_lanes: int = 8  # of lines or channels
    tall_lanes: int = register_bytes // 4  # of channels, however long the window: each row is another cache line
    burst_taps: int = 4  # at stride 1, up to this many are merged anew for each target
    burst_strides: float = 2  # and this many more for each further step of the stride
    stage_bytes: int = 65536  # of transposed lines
    suffix_bytes: int = 2**21  # this much scratch is allowed however small the array
    digested_sources: int = 64  # a window with so many takes them from digests,
    rereadings: float = 3.5  # if blocks would read each this often for their cores
    digests_per_block: int = 16  # a block is then cut to stay in the cache, but to no fewer targets than so many have
    band_bytes: int = 2**21  # left by one sweep for the next
    scan_taps: int = 64  # from this many on, a few lines are scanned and not transposed
    scan_bytes: int = 256  # of states that a scan takes at once
    scan_table_bytes: int = 8192
    scan_positions: int = 16
    # From these on, scans beat uncached segments: bytes for each part of a state, and a gradient's elements.
    scanned_strides: tuple[int, int] = (16, 128)
    skimmed_elements: int = 4096  # from one window to the next, for any number of lines to be scanned
    picked_sources: int = 8  # up to this many, each uneven run has a lane of its own,
    picked_lines: int = 4  # on up to this many lines for each channel
    transposed_rim_bytes: int = 3 * 2**19  # under a window of each lane; beyond it, segments leave the cache
    further_cache: int = 4  # times as much at a stride, if that is short or the state has taps or is a variance's
    segmented_elements: int = 16384  # a line this long is worth cutting into a segment for each lane
    segmented_spans: int = 64  # and if it is dilated and strided, this many windows long
    fewest_unwoven: tuple[int, int] = (4, 6)  # strands, and more where a scan only skims them
    most_unwoven: int = 160  # between those they are first copied apart, if their line is less than
    unwoven_spans: int = 16  # this many windows long
    bundle_elements: tuple[int, int] = (2**16, 2**20)  # the fewest that are worth a call, and the most that are wanted
    few_bordered_lines: int = 32  # with fewer along a padding mode, a call goes by the kernels for plain padding,
    long_bordered_cells: int = 4096  # if they are at least this long

    woven_taps: int = 1024  # from this many on, a dilated window on a line fills vectors by itself,
    woven_strides: tuple[int, int] = (2, 6)  # if those are at most this many strides, gathered and loaded whole,
    woven_windows: int = 6  # and at most this many windows share a cell
    woven_visit: int = 256  # taps that it takes before the next window has its turn

    spread_band: int = 64  # rows of a mean's gradient that are copied from one, if they lie under the same windows
    spread_cells: int = 32  # for each window, from which a mean's gradient goes by rows even on small planes
    spread_row: int = 12  # if those rows are this long
    phase_windows: int = 4  # with up to about this many over a cell, a dilated line's gradient has a lane to a stride,
    phase_taps: int = 512  # unless windows are longer than this
    gather_windows: int = 9  # with more over a cell, a maximum's gradient is scattered
    sparse_cells: int = 64  # and so it is with this many cells to a window
    gathered_cells: int = 24  # or this many, with channels first,
    gathered_vectors: int = 4  # or with more taps than this many vectors have lanes
    hidden_loops: float = 1 / 8  # over windows, for each element of a gathered gradient
    scattered_loops: float = 1.5  # as many take as long as to scatter one share
    loop_lanes: int = 40  # and one as long as to gather this many
    few_sums: int = 16  # with this many cells to a window, wider sums are kept only at the winners
    located_lanes: int = 8  # taps that are turned into indices at once
    scatter_bytes: int = 16384
    scatter_rims: int = 8  # a band is this many times the rows that it shares with the next

    network_taps: int = 1024  # the most that a sorting network takes
    network_bytes: int = 128  # of windows that go through one side by side
    written_exchanges: int = 340  # a network up to this long is compiled in, and a longer one is read from a table
    staged_span: int = 64  # elements across a window, up to which padding that repeats cells is staged
    gathered_lanes: int = 16
    written_taps: int = 16  # the same for one that sorts a whole window
    sorted_group: int = 8  # keys; a longer one merges two such groups at a time
    sliding_cells: int = 2048  # the least that are sorted at once for windows to slide over
    binned_rows: int = 128  # the least that the histograms of columns slide down

    tile_side_bytes: int = 1024  # of a copy into another memory order
    tile_prefetch_bytes: int = 256
    copied_row_bytes: int = 256  # rows this long that both arrays have are left to NumPy,
    copied_spaced_row: int = 12  # and from so many elements if those have gaps or are reversed
    picked_pitch_bytes: int = 16  # pixels so close are copied by shuffling vectors
    added_row: int = 64  # and so are sums along rows of this many elements

    raised_elements: int = 2**18  # in a block whose powers are taken first
    flat_lanes: int = register_bytes // 2

    region_units: int = 16  # the fewest that the gradient of ROI align is cut into

    global_part: int = 2**15  # cells in each part of a global window that is shared among threads
    global_planes: int = 64  # with fewer planes than this
