// The gradient of global pooling, channels first. dx is written as one flat stream, whatever the
// planes' size: a thread owns BATCH vectors of LANES elements, each within at most two planes.
#include "support/partial.cuh"

extern "C" __global__ void spread_planes(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                         Value* __restrict__ dx, Geometry g) {
    const Divisor& plane_size = g.axis[W].size;
    int total = g.outer * plane_size;
    auto share_of = [&](int plane) {
        plane = min(plane, g.outer - 1);
        Share<1> share(load<1>(dy + plane), load_taps<1>(taps, plane));
        if (AVERAGE) share.amount = share.amount.divided(g.fixed_scale);
        return share;
    };
    auto start_of = [](int b) { return int((blockIdx.x * BATCH + b) * blockDim.x + threadIdx.x) * LANES; };

    Sum<LANES> vectors[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
        int plane = start_of(b), cell = plane_size.peel(plane);
        Share<1> here = share_of(plane), next = share_of(plane + 1);
        int here_lane = here.winners[0] - cell, next_lane = next.winners[0] + plane_size - cell;
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) {
            bool is_here = AVERAGE ? lane < plane_size - cell : lane == here_lane;
            bool is_next = AVERAGE || lane == next_lane;
            vectors[b].total[lane] = is_here ? here.amount.total[0] : is_next ? next.amount.total[0] : 0;
        }
    }
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
        int start = start_of(b);
        if (start + LANES <= total) {
            store_gradient(dx + start, vectors[b]);
        } else if (start < total) {
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane)
                if (start + lane < total) store_gradient(dx + start + lane, Sum<1>{{vectors[b].total[lane]}});
        }
    }
}
