// The deterministic gradient, for any problem. One thread owns one element of dx and visits the
// windows over it in a fixed order.
#include "direct/direct.cuh"

extern "C" __global__ void direct_gather(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                         Value* __restrict__ dx, Geometry g, Index inputs) {
    Index input = global_thread();
    if (input >= inputs) return;
    Accumulator sum = ACCUMULATE ? cast<Accumulator>(dx[input]) : 0;
    Cell(g, input).for_each_window([&](Index output, Index tap, const Index(&window)[RANK]) {
        if (AVERAGE) sum = add(sum, g.scale(window).apply(cast<Accumulator>(dy[output])));
        else if (taps[output] == Tap(tap)) sum = add(sum, cast<Accumulator>(dy[output]));
    });
    dx[input] = cast<Value>(sum);
}
