// The gradient of max pooling, by atomicAdd in shared memory. A block owns a box of dx. One thread
// takes one window in LANES layers, and adds each gradient to the cell that won.
#include "gradient_tile.cuh"

// One window's gradients, and where it starts relative to the box.
struct Delivery {
    bool exists;
    int layer, start[RANK];
    Pack<Value, LANES> gradients;
    Pack<Tap, LANES> winners;
};

DEVICE Delivery fetch(const GradientTile& tile, const Value* dy, const Tap* taps, int item) {
    Delivery delivery = {};
    if (CHANNELS_LAST) delivery.layer = unsigned(item) % (PACKS * VECTOR / LANES) * LANES, item = unsigned(item) / (PACKS * VECTOR / LANES);
    int window = 0, stride = 1;
    delivery.exists = true;
#pragma unroll
    for (int a = RANK - 1; a >= FIRST_AXIS; --a) {
        const Axis& axis = tile.g.axis[a];
        int o = tile.windows[a].begin + tile.tiling.windows[a].peel(item);
        delivery.exists &= o < tile.windows[a].end;
        delivery.start[a] = (SLIDING ? o * axis.step - axis.pad : axis.window(o).begin) - tile.cells[a].begin;
        window += o * stride;
        stride *= axis.count;
    }
    if (!CHANNELS_LAST) delivery.layer = item * LANES;
    delivery.exists &= CHANNELS_LAST ? item == 0 : delivery.layer < tile.layers;
    if (!delivery.exists) return delivery;

    auto output = [&](int lane) { return tile.output(min(delivery.layer + lane, tile.layers - 1), window); };
    if (CHANNELS_LAST) {
        delivery.gradients = load<LANES>(dy + output(0));
        delivery.winners = load<LANES>(taps + output(0));
    } else {
        delivery.gradients = Pack<Value, LANES>::of([&](int lane) { return dy[output(lane)]; });
        delivery.winners = Pack<Tap, LANES>::of([&](int lane) { return taps[output(lane)]; });
    }
    return delivery;
}

DEVICE void deliver(const GradientTile& tile, const Delivery& delivery) {
    if (!delivery.exists) return;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
        int tap = delivery.winners[lane], cell = 0, stride = 1;
        bool inside = (CHANNELS_LAST || delivery.layer + lane < tile.layers) && !(DARKNET && tap == NO_TAP);
#pragma unroll
        for (int a = RANK - 1; a >= FIRST_AXIS; --a) {
            int at = delivery.start[a] + (a == FIRST_AXIS ? tap : tile.g.axis[a].taps.peel(tap));
            inside &= unsigned(at) < unsigned(tile.cells[a].length());
            cell += at * stride;
            stride *= tile.tiling.cells[a];
        }
        if (inside) atomicAdd(&tile.sum(delivery.layer + lane, cell), cast<Accumulator>(delivery.gradients[lane]));
    }
}

extern "C" __global__ void tile_scatter(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                        Value* __restrict__ dx, Geometry g, BoxTiling tiling) {
    GradientTile tile(g, tiling);
    tile.clear(tiling.sums_chunks);
    __syncthreads();

    int items = (tile.layers + LANES - 1) / LANES * tiling.windows[D] * tiling.windows[H] * tiling.windows[W];
    for (int item = threadIdx.x; item < items; item += BATCH * blockDim.x) {
        Delivery batch[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; ++b) batch[b] = fetch(tile, dy, taps, item + b * blockDim.x);
#pragma unroll
        for (int b = 0; b < BATCH; ++b) deliver(tile, batch[b]);
    }
    __syncthreads();
    tile.flush(dx);
}
