// Small windows, channels first, vectorised along aligned rows. One thread loads VECTOR cells of a
// row at once, and the few on either side singly. It owns the LANES outputs that start there, in
// each of STRIP output rows.
#include "small_windows/small_windows.cuh"
#include "support/strip_grid.cuh"

constexpr int LANES = VECTOR / STRIDE_W;
constexpr int SPAN = (LANES - 1) * STRIDE_W + WINDOW_W;

extern "C" __global__ void rows_forward(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                        Geometry g, StripGrid grid) {
    StripOwner me(grid, 0);
    if (me.outer >= g.outer) return;
    int od = me.slice, first = me.strip * STRIP, ow = me.column * LANES;
    int own = me.column * VECTOR, left = own - PAD_W;

    int column[SPAN];
#pragma unroll
    for (int i = 0; i < SPAN; ++i)
        column[i] = i < PAD_W ? max(left + i, 0) : i < PAD_W + VECTOR ? left + i : min(left + i, g.axis[W].size - 1);

    Partial<LANES> strip[STRIP];
    pool_strip<LANES>(
        g, od, first, g.axis[H].cells(),
        [&](int d, int h, bool inside) {
            const Value* cells = x + input_row(g, me.outer, d, h);
            Pack<Value, VECTOR> vector = load<VECTOR>(cells + own);
            Value span[SPAN];
#pragma unroll
            for (int i = 0; i < SPAN; ++i) {
                span[i] = i >= PAD_W && i < PAD_W + VECTOR ? vector[i - PAD_W] : cells[column[i]];
                if (AVERAGE && column[i] != left + i) span[i] = Value{};
            }
            Partial<LANES> row;
#pragma unroll
            for (int k = 0; k < WINDOW_W; ++k) {
                auto values = Pack<Value, LANES>::of([&](int lane) { return span[lane * STRIDE_W + k]; });
                auto numbers = Pack<LaneTap, LANES>::of(
                    [&](int lane) { return column[lane * STRIDE_W + k] - (left + lane * STRIDE_W); });
                auto tap = Partial<LANES>::of(values, true, numbers);
                if (k == 0) row = tap;
                else row.merge(tap);
            }
            return row.unless_padding(inside);
        },
        strip);

#pragma unroll
    for (int s = 0; s < STRIP; ++s) {
        int oh = first + s;
        Result<LANES> result(strip[s], [&](int lane) { return small_window_scale(g, od, oh, ow + lane); });
        if (oh >= g.axis[H].count) continue;
        int output = output_row(g, me.outer, od, oh) + ow;
        if (ALIGNED_OUTPUT) {
            result.store_pack(y, taps, output);
        } else {
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                if (ow + lane >= g.axis[W].count) continue;
                y[output + lane] = result.values[lane];
                if (KEEP_TAPS) taps[output + lane] = result.taps[lane];
            }
        }
    }
    mend_each(overflowed(strip) ? STRIP * LANES : 0, [&](int i) {
        int oh = first + i / LANES, column = ow + i % LANES;
        if (oh >= g.axis[H].count || column >= g.axis[W].count) return;
        int output = output_row(g, me.outer, od, oh) + column;
        mend<false>(x, g, output, y[output]);
    });
}
