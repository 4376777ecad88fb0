// The gradient of max pooling from indices that the user kept. One thread owns one output element
// and adds its gradient at its index. Indices may repeat, hence atomicAdd.
#include "indexed/indexed.cuh"

extern "C" __global__ void index_scatter(const Value* __restrict__ dy, const UserIndex* __restrict__ indices,
                                         Accumulator* __restrict__ sums, Geometry g, Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Index input = indexed_input(Window(g, output), indices[output]);
    if (input >= 0) atomicAdd(&sums[input], cast<Accumulator>(dy[output]));
}
