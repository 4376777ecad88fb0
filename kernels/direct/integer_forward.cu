// Max and min pooling of integers and bool. One thread owns one output element and reads its window.
#include "direct/direct.cuh"

extern "C" __global__ void integer_forward(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                           Geometry g, Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Value best = 0;
    Tap winner = NO_TAP;
    Window(g, output).for_each_tap([&](Index input, Index tap) {
        Value value = element(x, input);
        if (winner == NO_TAP || beats(value, best)) best = value, winner = tap;
    });
    y[output] = best;
    if (KEEP_TAPS) taps[output] = winner;
}
