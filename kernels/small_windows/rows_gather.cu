// The gradient of small windows, channels first, vectorised along aligned rows. One thread owns a
// patch of dx, STRIP strides high and VECTOR cells wide, and writes each of its rows in one store.
#include "small_windows/small_windows.cuh"
#include "support/strip_grid.cuh"

extern "C" __global__ void rows_gather(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                       Value* __restrict__ dx, Geometry g, StripGrid grid) {
    StripOwner me(grid, 0);
    if (me.outer >= g.outer) return;
    int d = me.slice, first = me.strip * STRIP;

    Sum<1> patch[PATCH_ROWS][VECTOR] = {};
    bool needs_mending = gather_patch<1, VECTOR, PAD_W>(
        g, d, first, me.column * (VECTOR / STRIDE_W), g.axis[H].windows(),
        [&](int od, int oh, int ow, bool exists) {
            int output = output_row(g, me.outer, od, oh) + ow;
            return Share<1>(load<1>(dy + output), load_taps<1>(taps, output), exists);
        },
        patch);

#pragma unroll
    for (int r = 0; r < PATCH_ROWS; ++r) {
        Sum<VECTOR> row;
#pragma unroll
        for (int c = 0; c < VECTOR; ++c) row.total[c] = patch[r][c].total[0];
        int h = first * STRIDE_H - g.axis[H].pad + r;
        if (g.axis[H].cells().holds(h)) store_gradient(dx + (input_row(g, me.outer, d, h) + me.column * VECTOR), row);
    }
    mend_each(needs_mending ? PATCH_ROWS * VECTOR : 0, [&](int i) {
        int h = first - g.axis[H].pad + i / VECTOR;
        if (!g.axis[H].cells().holds(h)) return;
        int input = input_row(g, me.outer, d, h) + me.column * VECTOR + i % VECTOR;
        mend<true>(dy, g, input, dx[input]);
    });
}
