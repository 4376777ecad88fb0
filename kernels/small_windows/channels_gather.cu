// The gradient of small windows, vectorised across channels. One thread owns LANES neighbouring
// channels of a patch of dx, STRIP strides high and one wide, and writes each element once.
#include "small_windows/small_windows.cuh"
#include "support/strip_grid.cuh"

extern "C" __global__ void channels_gather(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                           Value* __restrict__ dx, Geometry g, StripGrid grid) {
    StripOwner me(grid, LANES);
    if (me.outer >= g.outer) return;
    int d = me.slice, first = me.strip * STRIP;

    Sum<LANES> patch[PATCH_ROWS][STRIDE_W] = {};
    bool needs_mending = gather_patch<LANES, STRIDE_W, 0>(
        g, d, first, me.column, g.axis[H].windows(),
        [&](int od, int oh, int ow, bool exists) {
            int output = (output_row(g, me.outer, od, oh) + ow) * g.inner + me.channel;
            return Share<LANES>(load<LANES>(dy + output), load_taps<LANES>(taps, output), exists);
        },
        patch);

#pragma unroll
    for (int r = 0; r < PATCH_ROWS; ++r)
#pragma unroll
        for (int c = 0; c < STRIDE_W; ++c) {
            int h = first * STRIDE_H - g.axis[H].pad + r, w = me.column * STRIDE_W - g.axis[W].pad + c;
            if (g.axis[H].cells().holds(h) && g.axis[W].cells().holds(w))
                store_gradient(dx + ((input_row(g, me.outer, d, h) + w) * g.inner + me.channel), patch[r][c]);
        }
    mend_each(needs_mending ? PATCH_ROWS * LANES : 0, [&](int i) {
        int h = first - g.axis[H].pad + i / LANES, w = me.column - g.axis[W].pad;
        if (!g.axis[H].cells().holds(h) || !g.axis[W].cells().holds(w)) return;
        int input = (input_row(g, me.outer, d, h) + w) * g.inner + me.channel + i % LANES;
        mend<true>(dy, g, input, dx[input]);
    });
}
