// Small 2-D windows, channels first, any width. A block stages a tile of the input in shared
// memory, pools it there, and streams the results out. One thread owns a strip of STRIP outputs at
// the same position in LANES planes.
#include "small_windows/small_windows.cuh"
#include "support/plane_tile.cuh"

extern "C" __global__ void planes_forward(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                          Geometry g, PlaneTiling tiling) {
    const Axis &height = g.axis[H], &width = g.axis[W];
    PlaneTile tile(g, tiling);
    int band_rows = tiling.strips * STRIP;
    Range windows = Range{tile.band * band_rows, (tile.band + 1) * band_rows}.within(height.windows());
    Range rows = Range{height.window(windows.begin).begin, height.window(windows.end - 1).end}.within(height.cells());

    Staged<Value> input(0, tile.run(rows, height.size, width.size));
    StagedResults results(g, tiling, tile, windows);
    input.fetch(x);
    finish_copies();
    __syncthreads();

    bool needs_mending = false;
    for (int item = threadIdx.x; item < tile.plane_groups() * tiling.strips * tiling.columns; item += blockDim.x) {
        int group = item;
        int ow = tiling.columns.peel(group), first = windows.begin + tiling.strips.peel(group) * STRIP;

        Partial<LANES> strip[STRIP];
        pool_strip<LANES>(
            g, 0, first, rows,
            [&](int, int h, bool inside) {
                return pool_row<LANES>(width, ow * STRIDE_W - width.pad, inside, [&](int w) {
                    return tile.read(input.data + w, height.size * width.size, group, (h - rows.begin) * width.size);
                });
            },
            strip);
        needs_mending |= overflowed(strip);

#pragma unroll
        for (int s = 0; s < STRIP; ++s) {
            int oh = first + s;
            Result<LANES> result(strip[s], [&](int) { return small_window_scale(g, 0, oh, ow); });
            if (oh < windows.end) results.put(group, oh, ow, result);
        }
    }
    mend_together(needs_mending, results.values.run.length(),
                  [&](int i) { mend<false>(x, g, results.values.run.begin + i, results.values.data[i]); });
    results.flush(y, taps);
}
