// The deterministic gradient of large 2-D max windows, in constant work per window. A block owns a
// box of dx and undoes the pooling one axis at a time, with a single writer for every sum.
//
// Windows in the same column that won in the same row won at the same cell. So first a thread owns
// one column of windows and sums their gradients by winning row. Then a thread owns one row of the
// box and adds those sums to their cells.
#include "max_gradient/gradient_tile.cuh"

// `pitch` is the entries per row, made odd so that the owners of rows use different banks.
extern "C" __global__ void tile_ordered(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                        Value* __restrict__ dx, Geometry g, BoxTiling tiling, int pitch,
                                        int all_bytes) {
    GradientTile tile(g, tiling);
    Accumulator* row_sums = shared_at<Accumulator>(tiling.sums_bytes);
    unsigned short* row_cells = reinterpret_cast<unsigned short*>(row_sums + tiling.layers * tiling.cells[H] * pitch);
    auto entry = [&](int layer, int h, int column) {
        return CHANNELS_LAST ? (h * pitch + column) * SLAB + layer : (layer * tiling.cells[H] + h) * pitch + column;
    };
    // Neighbouring threads take whichever of layer and position is contiguous in memory.
    auto split = [&](int item, const Divisor& positions, int& layer) {
        layer = CHANNELS_LAST ? unsigned(item) % SLAB : item;
        return CHANNELS_LAST ? int(unsigned(item) / SLAB) : positions.peel(layer);
    };
    tile.clear(all_bytes);
    __syncthreads();

    for (int item = threadIdx.x; item < tile.layers * tiling.windows[W]; item += blockDim.x) {
        int layer, column = split(item, tiling.windows[W], layer), ow = tile.windows[W].begin + column;
        if (ow >= tile.windows[W].end) continue;
        for (int first = tile.windows[H].begin; first < tile.windows[H].end; first += STRIP) {
            Strip strip(dy, taps, tile.output(layer, 0, first, ow), tile.output_pitch(), tile.windows[H].end - first);
#pragma unroll
            for (int s = 0; s < STRIP; ++s) {
                int kh = tile.before(W, strip.winners[s]);
                int h = tile.start(H, first + s) + kh, w = tile.start(W, ow) + strip.winners[s] - kh * g.axis[W].taps;
                bool lands = strip.has_winner(s) & (WHOLE || tile.holds(H, h) & tile.holds(W, w));
                // What does not land adds zero to an entry of this thread's, which is cheaper than a branch.
                int at = entry(layer, lands ? h : 0, column);
                row_sums[at] = add(row_sums[at], lands ? cast<Accumulator>(strip.gradients[s]) : 0);
                if (lands) row_cells[at] = w;
            }
        }
    }
    __syncthreads();

    for (int item = threadIdx.x; item < tile.layers * tiling.cells[H]; item += blockDim.x) {
        int layer, h = split(item, tiling.cells[H], layer);
        if (!tile.holds(H, h)) continue;
#pragma unroll 4
        for (int column = 0; column < tile.windows[W].length(); ++column) {
            int at = entry(layer, h, column);
            Accumulator amount = row_sums[at], &sum = tile.sum(layer, h * tiling.cells[W] + row_cells[at]);
            if (bit_cast<Unsigned<sizeof amount>>(amount)) sum = add(sum, amount);  // most entries were never chosen
        }
    }
    __syncthreads();
    tile.flush(dx);
}
