// Large windows of stride 1, channels first. A block owns a tile of planes, staged in shared
// memory; a thread's lanes are the same position in LANES planes. The results overwrite the staged
// input, which the second pass no longer needs.
#include "separable/separable.cuh"

extern "C" __global__ void separable_planes(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                            Geometry g, SeparableTiling tiling) {
    const Axis &height = g.axis[H], &width = g.axis[W];
    PlaneTile tile(g, tiling.tile);
    Band band(height, tiling.tile, tile.band);

    Staged<Value> input(0, tile.run(band.rows, height.size, width.size));
    StagedResults results(g, tiling.tile, tile, band.windows);
    input.fetch(x);
    finish_copies();
    __syncthreads();

    bool needs_mending = pool_separably<1>(
        g, tiling, band, tile.plane_groups(),
        [&](int group, int, int h, int w) {
            return tile.read(input.data + (h - band.rows.begin) * width.size, height.size * width.size, group, w);
        },
        [&](int group, int, int oh, int ow, const Result<LANES>& result) { results.put(group, oh, ow, result); });
    mend_together(needs_mending, results.values.run.length(),
                  [&](int i) { mend<false>(x, g, results.values.run.begin + i, results.values.data[i]); });
    results.flush(y, taps);
}
