// The second half of unpooling. One thread owns one element of the result and copies its claimant, if any.
#include "direct/direct.cuh"

extern "C" __global__ void unpool_fill(const Value* __restrict__ y, const Claim* __restrict__ claims,
                                       Value* __restrict__ x, Index inputs) {
    Index input = global_thread();
    if (input >= inputs) return;
    Claim claim = claims[input];
    x[input] = claim ? y[claim - 1] : Value{};
}
