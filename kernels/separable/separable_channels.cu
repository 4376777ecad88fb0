// Large windows of stride 1, channels last. A block owns a band of rows in a slab of PACKS * LANES
// channels; a thread's lanes are neighbouring channels. Both ends touch global memory directly.
#include "separable/separable.cuh"

extern "C" __global__ void separable_channels(const Value* __restrict__ x, Value* __restrict__ y,
                                              Tap* __restrict__ taps, Geometry g, SeparableTiling tiling) {
    const Axis &height = g.axis[H], &width = g.axis[W];
    int outer = blockIdx.x;
    int slab = tiling.slabs.peel(outer) * PACKS * LANES;
    Band band(height, tiling.tile, tiling.tile.bands.peel(outer));

    bool needs_mending = pool_separably<PACKS>(
        g, tiling, band, 1,
        [&](int, int pack, int h, int w) {
            return load<LANES>(x + (((outer * height.size + h) * width.size + w) * g.inner + slab + pack * LANES));
        },
        [&](int, int pack, int oh, int ow, const Result<LANES>& result) {
            result.store_pack(y, taps,
                              ((outer * height.count + oh) * width.count + ow) * g.inner + slab + pack * LANES);
        });
    constexpr int CHANNELS = PACKS * LANES;
    if (MAY_OVERFLOW)
        mend_together(needs_mending, band.windows.length() * width.count * CHANNELS, [&](int i) {
            int pixel = (outer * height.count + band.windows.begin) * width.count + i / CHANNELS;
            int output = pixel * g.inner + slab + i % CHANNELS;
            mend<false>(x, g, output, y[output]);
        });
}
