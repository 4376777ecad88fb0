// Small windows of any dtype, dilation and alignment. One thread owns STRIP outputs below one another, and
// neighbouring threads own neighbouring elements of a row. Each input row is reduced once for the whole strip.
#include "any_reduction/states.cuh"

using Kept = Choice<SUMMARISE, double, Tap>;

extern "C" __global__ void strips(const Value* __restrict__ x, Output* __restrict__ y, Kept* __restrict__ kept,
                                  const unsigned char* __restrict__ where, const Weight* __restrict__ weights,
                                  Geometry g, Rule rule, Divisor strips) {
    const Axis &depth = g.axis[0], &height = g.axis[1], &width = g.axis[2];
    int outer = global_thread(), channel = g.inner.peel(outer), column = width.count.peel(outer);
    int top = strips.peel(outer) * STRIP, slice = depth.count.peel(outer);
    if (outer >= g.outer) return;
    Ends ends{g, 0, nullptr, nullptr, y, (Tap*)kept, (Summary*)kept, {rule, where, weights}};

    State states[STRIP];
#pragma unroll 1
    for (int d = 0; d < WINDOW_D; ++d) {
        int plane = slice * STRIDE_D - depth.pad + d * depth.dilation;
        if (!depth.cells().holds(plane)) continue;
#pragma unroll
        for (int r = 0; r < (STRIP - 1) * STRIDE_H + WINDOW_H; ++r) {
            if (STRIDE_H > WINDOW_H && r % STRIDE_H >= WINDOW_H) continue;
            int row = top * STRIDE_H - height.pad + r * height.dilation;  // a dilated strip has one row of outputs
            int start = ((outer * depth.size + plane) * height.size + height.cells().clamp(row)) * width.size;
            State across;
#pragma unroll
            for (int w = 0; w < WINDOW_W; ++w) {
                // A load in the padding is clamped and dropped, which keeps all loads in flight together.
                int cell = column * STRIDE_W - width.pad + w * width.dilation;
                int at = (start + width.cells().clamp(cell)) * g.inner + channel;
                State state = State::of(ends, element(x, at), at);
                state.shift(w);
                across.merge(width.cells().holds(cell) && height.cells().holds(row) ? state : State{});
            }
#pragma unroll
            for (int i = 0; i < STRIP; ++i) {
                int h = r - i * STRIDE_H;
                if (h < 0 || h >= WINDOW_H) continue;
                State state = across;
                state.shift((d * WINDOW_H + h) * WINDOW_W);
                states[i].merge(state);
            }
        }
    }
#pragma unroll
    for (int i = 0; i < STRIP; ++i) {
        if (top + i >= height.count) return;
        int window[RANK] = {slice, top + i, column}, row = (outer * depth.count + slice) * height.count + top + i;
        states[i].finish(ends, (row * width.count + column) * g.inner + channel, g.scale(window));
    }
}
