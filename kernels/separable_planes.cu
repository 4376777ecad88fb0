// Large windows of stride 1, channels first. A block owns a tile of planes, staged in shared
// memory; a thread's lanes are the same position in LANES planes. The results overwrite the staged
// input, which the second pass no longer needs.
#include "separable.cuh"

extern "C" __global__ void separable_planes(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                            Geometry g, SeparableTiling tiling) {
    const Axis &height = g.axis[H], &width = g.axis[W];
    PlaneTile tile(g, tiling.tile);
    Band band(height, tiling.tile, tile.band);

    Staged<Value> input(0, tile.run(band.rows, height.size, width.size));
    Staged<Value> output(tiling.tile.result_offset, tile.run(band.windows, height.count, width.count));
    Staged<Tap> winners(tiling.tile.taps_offset, output.run);
    input.fetch(x);
    finish_copies();
    __syncthreads();

    pool_separably<1>(g, tiling, band, tile.plane_groups(),
        [&](int group, int, int h, int w) {
            return tile.read(input.data, height.size * width.size, group, (h - band.rows.begin) * width.size + w);
        },
        [&](int group, int, int oh, int ow, const Result<LANES>& result) {
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                int row = tile.plane(group, lane) * height.count + oh - band.windows.begin;
                result.store_lane(output.data, winners.data, row * width.count + ow, lane);
            }
        });
    __syncthreads();
    output.flush(y);
    if (KEEP_TAPS) winners.flush(taps);
}
