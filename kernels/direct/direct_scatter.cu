// The gradient of max and average pooling, for any problem. One thread owns one output element and
// adds its gradient to the inputs it came from. Windows may overlap, hence atomicAdd.
#include "direct/direct.cuh"

extern "C" __global__ void direct_scatter(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                          Accumulator* __restrict__ sums, Geometry g, Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Window window(g, output);
    Accumulator gradient = cast<Accumulator>(dy[output]);
    if (AVERAGE) {
        Accumulator share = g.scale(window.at).apply(gradient);
        window.for_each_tap([&](Index input, Index) { atomicAdd(&sums[input], share); });
    } else if (taps[output] != NO_TAP) {
        Index input = window.cell_of(taps[output], window.outer) * g.inner + window.inner;
        atomicAdd(&sums[input], gradient);
    }
}
