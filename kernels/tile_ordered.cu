// The deterministic gradient of large 2-D max windows, in constant work per window. A block owns a
// box of dx and undoes the pooling one axis at a time, with a single writer for every sum.
//
// Windows in the same column that won in the same row won at the same cell. So first a thread owns
// one column of windows and sums their gradients by winning row. Then a thread owns one row of the
// box and adds those sums to their cells.
#include "gradient_tile.cuh"

extern "C" __global__ void tile_ordered(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                        Value* __restrict__ dx, Geometry g, BoxTiling tiling, int all_chunks) {
    const Axis &height = g.axis[H], &width = g.axis[W];
    GradientTile tile(g, tiling);
    int entries = tiling.layers * tiling.cells[H] * tiling.windows[W];
    Accumulator* row_sums = shared_at<Accumulator>(tiling.sums_chunks * sizeof(Chunk));
    unsigned short* row_cells = reinterpret_cast<unsigned short*>(row_sums + entries);
    auto entry = [&](int layer, int h, int column) {
        return CHANNELS_LAST ? (h * tiling.windows[W] + column) * (PACKS * VECTOR) + layer
                             : (layer * tiling.cells[H] + h) * tiling.windows[W] + column;
    };
    // Neighbouring threads take whichever of layer and position is contiguous in memory.
    auto split = [&](int item, const Divisor& positions, int& layer) {
        layer = CHANNELS_LAST ? unsigned(item) % (PACKS * VECTOR) : item;
        return CHANNELS_LAST ? int(unsigned(item) / (PACKS * VECTOR)) : positions.peel(layer);
    };
    tile.clear(all_chunks);
    __syncthreads();

    for (int item = threadIdx.x; item < tile.layers * tiling.windows[W]; item += blockDim.x) {
        int layer, column = split(item, tiling.windows[W], layer), ow = tile.windows[W].begin + column;
        if (ow >= tile.windows[W].end) continue;
        int left = width.window(ow).begin - tile.cells[W].begin;
        for (int first = tile.windows[H].begin; first < tile.windows[H].end; first += BATCH) {
            Value gradients[BATCH];
            int winners[BATCH];
#pragma unroll
            for (int b = 0; b < BATCH; ++b) {
                int output = tile.output(layer, min(first + b, tile.windows[H].end - 1) * width.count + ow);
                gradients[b] = dy[output];
                winners[b] = taps[output];
            }
#pragma unroll
            for (int b = 0; b < BATCH; ++b) {
                int oh = first + b, kh = winners[b], w = left + width.taps.peel(kh);
                int h = (SLIDING ? oh * height.step - height.pad : height.window(oh).begin) + kh - tile.cells[H].begin;
                bool inside = unsigned(h) < unsigned(tile.cells[H].length()) && unsigned(w) < unsigned(tile.cells[W].length());
                if (oh >= tile.windows[H].end || !inside || (DARKNET && winners[b] == NO_TAP)) continue;
                int at = entry(layer, h, column);
                row_sums[at] = add(row_sums[at], cast<Accumulator>(gradients[b]));
                row_cells[at] = w;
            }
        }
    }
    __syncthreads();

    // An entry that no window chose adds zero to the row's first cell.
    for (int item = threadIdx.x; item < tile.layers * tiling.cells[H]; item += blockDim.x) {
        int layer, h = split(item, tiling.cells[H], layer);
        if (h >= tile.cells[H].length()) continue;
#pragma unroll 4
        for (int column = 0; column < tile.windows[W].length(); ++column) {
            int at = entry(layer, h, column);
            Accumulator& sum = tile.sum(layer, h * tiling.cells[W] + row_cells[at]);
            sum = add(sum, row_sums[at]);
        }
    }
    __syncthreads();
    tile.flush(dx);
}
