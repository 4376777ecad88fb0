// Rounds gradients that were summed in float32 to a 16-bit type, once. One thread owns one element.
#include "direct/direct.cuh"

extern "C" __global__ void round_sums(const Accumulator* __restrict__ sums, Value* __restrict__ dx, Index inputs) {
    Index input = global_thread();
    if (input >= inputs) return;
    dx[input] = cast<Value>(ACCUMULATE ? add(sums[input], cast<Accumulator>(dx[input])) : sums[input]);
}
