// The gradient of max pooling from indices that the user kept. One thread owns one output element
// and adds its gradient at its index. Indices may repeat, hence atomicAdd; any outside the input are
// skipped, since raising would need the host to wait. The pooled axes arrive flattened into one.
#include "direct.cuh"

extern "C" __global__ void index_scatter(const Value* __restrict__ dy, const UserIndex* __restrict__ indices,
                                         Accumulator* __restrict__ sums, Geometry g, Index outputs) {
    Index cells = g.axis[0].size;
    Index output = global_thread();
    if (output >= outputs) return;
    Window window(g, output);
    UserIndex cell = indices[output];
    if (cell < 0 || cell >= cells) return;
    Index input = (window.outer * cells + Index(cell)) * g.inner + window.inner;
    atomicAdd(&sums[input], cast<Accumulator>(dy[output]));
}
