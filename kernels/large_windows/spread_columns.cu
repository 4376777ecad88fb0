// The gradient of adaptive and large averages. One thread owns LANES neighbouring elements, along
// the row or across channels, in each of `strip_rows` rows of dx. Rows under the same windows get
// the same values, so it sums only where the windows change.
#include "support/strip_grid.cuh"

// What the windows in `slices` and `rows` give to this thread's lanes.
DEVICE Sum<LANES> sum_shares(const Value* dy, const Geometry& g, const StripOwner& me, int w, Range slices,
                             Range rows) {
    Range columns = g.axis[W].windows_over({w, w + (ALONG_ROW ? LANES : 1)});
    Sum<LANES> sum = {};
#pragma unroll 1
    for (int od = slices.begin; od < slices.end; ++od)
#pragma unroll 1
        for (int oh = rows.begin; oh < rows.end; ++oh)
#pragma unroll 1
            for (int ow = columns.begin; ow < columns.end; ++ow) {
                int window[RANK] = {od, oh, ow}, output = (output_row(g, me.outer, od, oh) + ow) * g.inner + me.channel;
                Scale scale = g.scale(window);
                if (ALONG_ROW) {
                    Accumulator share = scale.apply(cast<Accumulator>(dy[output]));
                    Range cells = g.axis[W].window(ow);
#pragma unroll
                    for (int lane = 0; lane < LANES; ++lane)
                        if (cells.holds(w + lane)) sum.total[lane] = add(sum.total[lane], share);
                } else {
                    sum.merge(Sum<LANES>::of(load<LANES>(dy + output)).divided(scale));
                }
            }
    return sum;
}

extern "C" __global__ void spread_columns(const Value* __restrict__ dy, const Tap* __restrict__, Value* __restrict__ dx,
                                          Geometry g, StripGrid grid, int strip_rows) {
    StripOwner me(grid, LANES);
    if (me.outer >= g.outer) return;
    const Axis& height = g.axis[H];
    int d = me.slice, w = me.column * (ALONG_ROW ? LANES : 1);
    Range slices = g.axis[D].windows_over({d, d + 1});

    int h = me.strip * strip_rows, end = min(h + strip_rows, height.size.value);
    while (h < end) {
        Range rows = height.windows_over({h, h + 1});
        Sum<LANES> sum = sum_shares(dy, g, me, w, slices, rows);
        // The same windows apply until the first of them ends or the next one begins.
        int stop = end;
        if (rows.begin < rows.end) stop = min(stop, height.window(rows.begin).end);
        if (rows.end < height.count) stop = min(stop, height.window(rows.end).begin);
        for (; h < stop; ++h) store_gradient(dx + ((input_row(g, me.outer, d, h) + w) * g.inner + me.channel), sum);
    }
}
