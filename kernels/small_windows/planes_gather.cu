// The gradient of small 2-D windows, channels first, any width. A block stages the gradients over
// its tile of dx in shared memory, gathers there, and streams the tile out. One thread owns a patch
// of dx, STRIP strides high and one wide, at the same position in LANES planes.
#include "small_windows/small_windows.cuh"
#include "support/plane_tile.cuh"

extern "C" __global__ void planes_gather(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                         Value* __restrict__ dx, Geometry g, PlaneTiling tiling) {
    const Axis &height = g.axis[H], &width = g.axis[W];
    PlaneTile tile(g, tiling);
    int top = tile.band * tiling.strips * PATCH_ROWS - height.pad;
    Range rows = Range{top, top + tiling.strips * PATCH_ROWS}.within(height.cells());
    if (rows.length() <= 0) return;
    Range windows = height.windows_over(rows);
    // Rows that no window reaches still need something staged to clamp to.
    windows.begin = min(windows.begin, windows.end - 1);

    Staged<Value> gradients(0, tile.run(windows, height.count, width.count));
    Staged<Tap> winners(tiling.taps_offset, gradients.run);
    Staged<Value> result(tiling.result_offset, tile.run(rows, height.size, width.size));
    gradients.fetch(dy);
    if (!AVERAGE) winners.fetch(taps);
    finish_copies();
    __syncthreads();

    bool needs_mending = false;
    for (int item = threadIdx.x; item < tile.plane_groups() * tiling.strips * tiling.columns; item += blockDim.x) {
        int group = item;
        int column = tiling.columns.peel(group),
            first = (tile.band * tiling.strips + tiling.strips.peel(group)) * STRIP;

        Sum<LANES> patch[PATCH_ROWS][STRIDE_W] = {};
        needs_mending |= gather_patch<LANES, STRIDE_W, 0>(
            g, 0, first, column, windows,
            [&](int, int oh, int ow, bool exists) {
                int plane_size = height.count * width.count, row = (oh - windows.begin) * width.count;
                return Share<LANES>(tile.read(gradients.data + ow, plane_size, group, row),
                                    AVERAGE ? Pack<Tap, LANES>{} : tile.read(winners.data + ow, plane_size, group, row),
                                    exists);
            },
            patch);

#pragma unroll
        for (int r = 0; r < PATCH_ROWS; ++r)
#pragma unroll
            for (int c = 0; c < STRIDE_W; ++c) {
                int h = first * STRIDE_H - height.pad + r, w = column * STRIDE_W - width.pad + c;
                Pack<Value, LANES> values = patch[r][c].rounded();
                if (rows.holds(h) && width.cells().holds(w))
                    tile.write(result.data + w, height.size * width.size, group, (h - rows.begin) * width.size, values);
            }
    }
    mend_together(needs_mending, result.run.length(),
                  [&](int i) { mend<true>(dy, g, result.run.begin + i, result.data[i]); });
    result.flush(dx);
}
