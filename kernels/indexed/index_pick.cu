// The gradient of unpooling. One thread owns one output element and reads the input at its index.
#include "indexed/indexed.cuh"

extern "C" __global__ void index_pick(const Value* __restrict__ x, const UserIndex* __restrict__ indices,
                                      Value* __restrict__ y, Geometry g, Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Index input = indexed_input(Window(g, output), indices[output]);
    Accumulator value = input < 0 ? 0 : cast<Accumulator>(x[input]);
    y[output] = cast<Value>(ACCUMULATE ? add(value, cast<Accumulator>(y[output])) : value);
}
