"""Large 2-D windows of stride 1, in two passes through shared memory."""

from ndpool.model.geometry import UNIT, ceil_div, even_piece
from ndpool.model.reductions import Mean

from ..structs import struct
from ..task import Device, Launch, Task, lanes_for, make_launch, sum_dtype
from ..tuning import Tuning
from .common import (
    SECTOR_BYTES,
    even_threads,
    plane_lanes,
    planes_per_block,
    staged_bytes,
    tuned_view,
    window_constants,
)


def separable(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = tuned_view(task)
    if view is None or view.axes[0] != UNIT or view.taps < tuning.separable_taps:
        return None
    _, height, width = view.axes
    if any(axis.den > 1 or axis.step > 1 or not 1 < axis.taps <= tuning.separable_extent for axis in (height, width)):
        return None
    strip, segment = min(height.taps, tuning.separable_strip), min(width.taps, tuning.separable_strip)
    sum_bytes = 8 if sum_dtype(view) == "float64" else 4
    partial_bytes = sum_bytes if isinstance(view.reduction, Mean) else view.itemsize * (2 if task.keep_taps else 1)
    channels_last = view.inner > 1
    slab = lanes_for(view, view.inner, tuning.separable_slab_bytes)

    def rows_read(strips: int) -> int:
        return min(height.size, strips * strip + height.taps - 1)

    def regions(planes: int, strips: int) -> tuple[int, int, int]:
        """Bytes of shared memory for the staged values, the taps and the first pass's lines."""
        lines = planes * slab * rows_read(strips) * width.count * partial_bytes
        if channels_last:
            return 0, 0, lines
        cells = ((planes - 1) * height.size + rows_read(strips)) * width.size
        windows = ((planes - 1) * height.count + min(strips * strip, height.count)) * width.count
        taps = windows * view.tap_bytes if task.keep_taps else 0
        return staged_bytes(max(cells, windows) * view.itemsize), staged_bytes(taps), lines

    def tallest_band() -> int:
        strips = 1
        while strips < all_strips and sum(regions(1, strips + 1)) <= device.shared_bytes_per_block:
            strips += 1
        return even_piece(all_strips, strips)

    # Bands read the rows that they share twice. Narrow the slab rather than let that grow.
    all_strips = ceil_div(height.count, strip)
    strips = tallest_band()
    while slab * view.itemsize > SECTOR_BYTES and (
        rows_read(strips) > tuning.separable_rereads * strips * strip
        or sum(regions(1, strips)) > device.shared_bytes_per_block
    ):
        slab //= 2
        strips = tallest_band()
    if channels_last:
        count, lanes = 1, lanes_for(view, slab)
    else:
        fitting = max(1, tuning.separable_tile_bytes // sum(regions(1, all_strips))) if strips == all_strips else 1
        lanes = plane_lanes(fitting if view.itemsize == 2 else min(fitting, 2), tuning)  # two words of registers
        count = planes_per_block(view, device, tuning, fitting, lanes)
    values, taps, lines = regions(count, strips)
    if values + taps + lines > device.shared_bytes_per_block:
        return None

    packs = slab // lanes if channels_last else 1
    bands, segments, slabs = ceil_div(all_strips, strips), ceil_div(width.count, segment), view.inner // slab
    items = ceil_div(count, lanes) * packs * max(rows_read(strips) * segments, strips * width.count)
    tiling = struct(
        "SeparableTiling",
        tile=dict(planes=count, bands=bands, strips=strips, columns=width.count, result_offset=0, taps_offset=values),
        segments=segments,
        rows=rows_read(strips),
        slabs=slabs,
        lines_offset=values + taps,
    )
    return make_launch(
        "separable_channels" if channels_last else "separable_planes",
        task,
        view,
        ceil_div(view.outer, count) * bands * slabs,
        even_threads(items, tuning.tile_threads if channels_last else tuning.threads),
        tiling,
        shared_bytes=values + taps + lines,
        **window_constants(view),
        STRIP=strip,
        SEGMENT=segment,
        LANES=lanes,
        PACKS=packs,
    )
