// Small windows, vectorised across channels. One thread owns LANES neighbouring channels of STRIP
// outputs below one another. With one lane this serves any layout and alignment.
#include "small_windows/small_windows.cuh"
#include "support/strip_grid.cuh"

extern "C" __global__ void channels_forward(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                            Geometry g, StripGrid grid) {
    StripOwner me(grid, LANES);
    if (me.outer >= g.outer) return;
    int od = me.slice, first = me.strip * STRIP, ow = me.column;
    int left = ow * STRIDE_W - g.axis[W].pad;

    Partial<LANES> strip[STRIP];
    pool_strip<LANES>(
        g, od, first, g.axis[H].cells(),
        [&](int d, int h, bool inside) {
            int row = input_row(g, me.outer, d, h) * g.inner + me.channel;
            return pool_row<LANES>(g.axis[W], left, inside,
                                   [&](int w) { return load<LANES>(x + (row + w * g.inner)); });
        },
        strip);

#pragma unroll
    for (int s = 0; s < STRIP; ++s) {
        int oh = first + s;
        Result<LANES> result(strip[s], [&](int) { return small_window_scale(g, od, oh, ow); });
        if (oh < g.axis[H].count)
            result.store_pack(y, taps, (output_row(g, me.outer, od, oh) + ow) * g.inner + me.channel);
    }
    mend_each(overflowed(strip) ? min(STRIP, g.axis[H].count - first) * LANES : 0, [&](int i) {
        int output = (output_row(g, me.outer, od, first + i / LANES) + ow) * g.inner + me.channel + i % LANES;
        mend<false>(x, g, output, y[output]);
    });
}
