// Turns the taps that forward kernels record into the indices that users see: row-major within the
// pooled axes, or for darknet within the WHOLE_ARRAY. One thread owns one output element.
#include "direct/direct.cuh"

extern "C" __global__ void taps_to_indices(const Tap* __restrict__ taps, UserIndex* __restrict__ indices, Geometry g,
                                           Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Window window(g, output);
    Tap tap = taps[output];
    indices[output] = tap == NO_TAP ? -1 : window.cell_of(tap, WHOLE_ARRAY ? window.outer : 0);
}
