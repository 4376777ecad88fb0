// Sums, variances, and means and extremes with missing cells. One thread owns one output element and reads its window.
#include "any_reduction/states.cuh"

extern "C" __global__ void statistic_forward(
    const Value* __restrict__ x, Output* __restrict__ y, Tap* __restrict__ taps,
    const unsigned char* __restrict__ where, const Weight* __restrict__ weights, Geometry g, Rule rule, Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Window window(g, output);
    Ends ends{g, 0, nullptr, nullptr, y, taps, nullptr, {rule, where, weights}};
    State total;
    window.for_each_tap([&](Index input, Index tap) {
        State state = State::of(ends, element(x, input), input);
        state.shift(tap);
        total.merge(state);
    });
    total.finish(ends, output, g.scale(window.at));
}
