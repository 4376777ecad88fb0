// Global pooling of small planes whose size is no multiple of a vector, channels first. A block
// stages one plane per thread in shared memory, and that thread reduces it.
#include "large_windows/large_windows.cuh"
#include "support/staging.cuh"

extern "C" __global__ void reduce_planes(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                         Geometry g) {
    int size = g.axis[W].size, first = blockIdx.x * blockDim.x, plane = global_thread();
    Staged<Value> input(0, {first * size, min(first + int(blockDim.x), g.outer) * size});
    input.fetch(x);
    finish_copies();
    __syncthreads();
    if (plane >= g.outer) return;

    const Value* cells = input.data + threadIdx.x * size;
    Partial<1> partial = Partial<1>::of(neutral<1>());
#pragma unroll 8
    for (int tap = 0; tap < size; ++tap)
        partial.merge(Partial<1>::of(load<1>(cells + tap), true, Pack<LaneTap, 1>::filled(tap)));
    Result<1>(partial, [&](int) { return g.fixed_scale; }).store_pack(y, taps, plane);
    if (MAY_OVERFLOW && !is_finite(cast<Accumulator>(y[plane]))) {
        double shrunk = 0;
        mend_each(size, [&](int tap) { shrunk += cast<double>(cells[tap]) * SHRINK; });
        y[plane] = unshrunk(shrunk, g.fixed_scale);
    }
}
