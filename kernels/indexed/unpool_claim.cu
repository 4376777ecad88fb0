// The first half of unpooling. One thread owns one pooled element and claims the cell at its index.
// A claim is the element's offset plus one, so the last of several wins, and zero is unclaimed.
#include "indexed/indexed.cuh"

extern "C" __global__ void unpool_claim(const UserIndex* __restrict__ indices, Claim* __restrict__ claims, Geometry g,
                                        Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Index input = indexed_input(Window(g, output), indices[output]);
    if (input >= 0) atomicMax(&claims[input], Claim(output) + 1);
}
