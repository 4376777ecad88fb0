// The gradient of small windows, at any dilation and alignment. One thread owns STRIP elements of dx that lie a
// dilation below one another, and neighbouring threads own neighbouring elements of a row. Each window over the strip
// is read once, in a fixed order.
#include "direct/summary.cuh"

// The window whose first tap is at that position of the padded axis, or -1.
template <int STRIDE>
DEVICE int window_from(const Axis& axis, int corner) {
    return corner >= 0 && corner % STRIDE == 0 && corner / STRIDE < axis.count ? corner / STRIDE : -1;
}

// Calls visit(window, tap) for the windows with a tap on a cell.
template <int WINDOW, int STRIDE, class Visit>
DEVICE void each_window_over(const Axis& axis, int cell, Visit visit) {
    constexpr int STEP = DILATED ? 1 : STRIDE;
#pragma unroll
    for (int turn = 0; turn < WINDOW; turn += STEP) {
        int tap = (cell + axis.pad) % STEP + turn;
        int window = window_from<STRIDE>(axis, cell + axis.pad - tap * axis.dilation);
        if (tap < WINDOW && window >= 0) visit(window, tap);
    }
}

extern "C" __global__ void strips_gather(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                         Value* __restrict__ dx, const double* __restrict__ summaries,
                                         const Value* __restrict__ x, Geometry g, Divisor strips) {
    const Axis &depth = g.axis[0], &height = g.axis[1], &width = g.axis[2];
    int outer = global_thread(), channel = g.inner.peel(outer), column = width.size.peel(outer);
    int strip = strips.peel(outer), slice = depth.size.peel(outer), strand = DILATED ? height.dilation.peel(strip) : 0;
    if (outer >= g.outer) return;
    int spacing = DILATED ? height.dilation.value : 1, top = strip * STRIP * spacing + strand;  // in the padded axis

    Accumulator sums[STRIP] = {};
    each_window_over<WINDOW_D, STRIDE_D>(depth, slice, [&](int od, int d) {
#pragma unroll
        for (int r = 1 - WINDOW_H; r < STRIP; ++r) {
            if (!DILATED && r % STRIDE_H) continue;  // strips are whole strides
            int oh = window_from<STRIDE_H>(height, top + r * spacing);
            if (oh < 0) continue;
            each_window_over<WINDOW_W, STRIDE_W>(width, column, [&](int ow, int w) {
                int window[RANK] = {od, oh, ow};
                int at = (((outer * depth.count + od) * height.count + oh) * width.count + ow) * g.inner + channel;
                Accumulator share = cast<Accumulator>(dy[at]);
                if (OMIT_NAN) share = multiply(share, cast<Accumulator>(((const Summary*)summaries)[at].weight));
                else if (AVERAGE) share = g.scale(window).apply(share);
                Tap winner = AVERAGE ? NO_TAP : taps[at];
#pragma unroll
                for (int h = 0; h < WINDOW_H; ++h)
                    if (r + h >= 0 && r + h < STRIP && (AVERAGE || winner == Tap((d * WINDOW_H + h) * WINDOW_W + w)))
                        sums[r + h] = add(sums[r + h], share);
            });
        }
    });
#pragma unroll
    for (int i = 0; i < STRIP; ++i) {
        int row = top + i * spacing - height.pad;
        if (!height.cells().holds(row)) continue;
        int at = (((outer * depth.size + slice) * height.size + row) * width.size + column) * g.inner + channel;
        Accumulator cell = OMIT_NAN ? cast<Accumulator>(x[at]) : 0, sum = cell == cell ? sums[i] : 0;
        dx[at] = cast<Value>(ACCUMULATE ? add(sum, cast<Accumulator>(dx[at])) : sum);
    }
}
