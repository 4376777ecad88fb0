// The gradient of max pooling, by atomicAdd in shared memory. A block owns a box of dx. One thread
// owns a strip of windows in one layer, and adds each gradient to the cell that won.
//
// Float atomics in shared memory are a retry loop, so the threads of a warp must rarely meet in a
// cell. Hence they take different layers where there are enough, and add up a run of windows with
// the same winner in a register first. Planes as layers need dy STAGED, to keep its loads coalesced.
#include "max_gradient/gradient_tile.cuh"

struct ScatterTiling {
    Divisor strips;   // per column of windows
    int skew;         // columns by which each layer is rotated, which spreads even planes over the banks
    int taps_offset;  // of the staged taps in shared memory, in bytes; the gradients follow the sums
};

// The cell under a tap of the window that starts at (d, h, w) in the box, or a negative number if it is outside.
DEVICE int cell_under(const GradientTile& tile, int d, int h, int w, int tap, bool exists) {
    const Geometry& g = tile.g;
    int row = tile.before(W, tap), kd = FIRST_AXIS == D ? tile.before(H, row) : 0;
    d += kd, h += row - kd * g.axis[H].taps, w += tap - row * g.axis[W].taps;
    if (CHANNELS_LAST && !WHOLE) {
        exists &= tile.holds(W, w) & tile.holds(H, h) & (FIRST_AXIS != D || tile.holds(D, d));
        return exists ? (d * tile.tiling.cells[H] + h) * tile.tiling.cells[W] + w : -1;
    }
    // A contiguous box needs one test at most.
    int cell = (d * g.axis[H].size + h) * g.axis[W].size + w;
    if (!WHOLE) exists &= cell < tile.cells[D].length() * tile.cells[H].length() * tile.cells[W].length();
    return exists ? cell : -1;
}

DEVICE void scatter_strip(const GradientTile& tile, const Strip& strip, int layer, int od, int first, int ow) {
    int d = FIRST_AXIS == D ? tile.start(D, od) : 0, w = tile.start(W, ow), cells[STRIP + 1];
#pragma unroll
    for (int s = 0; s < STRIP; ++s)
        cells[s] = cell_under(tile, d, tile.start(H, first + s), w, strip.winners[s], strip.has_winner(s));
    cells[STRIP] = -1;

    Accumulator amounts[STRIP];
#pragma unroll
    for (int s = 0; s < STRIP; ++s) {
        amounts[s] = cast<Accumulator>(strip.gradients[s]);
        if (MERGE_RUNS && s > 0 && cells[s] == cells[s - 1]) amounts[s] = add(amounts[s - 1], amounts[s]);
    }
    Accumulator* sums = &tile.sum(layer, 0);
#pragma unroll
    for (int s = 0; s < STRIP; ++s)
        if ((cells[s] >= 0) & !(MERGE_RUNS && cells[s] == cells[s + 1])) atomicAdd(&sums[cells[s] * SLAB], amounts[s]);
}

// Where windows are DENSE, at most 32 registers: a full set of warps hides the retry loops best.
// Only data-centre GPUs hold 2048 threads per multiprocessor.
constexpr bool FILL_WITH_WARPS = DENSE && (PTX_LEVEL == 800 || PTX_LEVEL == 900 || PTX_LEVEL == 1000);

extern "C" __global__ void __launch_bounds__(1024, FILL_WITH_WARPS ? 2 : 1)
    tile_scatter(const Value* __restrict__ dy, const Tap* __restrict__ taps, Value* __restrict__ dx, Geometry g,
                 BoxTiling tiling, ScatterTiling work) {
    constexpr bool LAYERS_FIRST = CHANNELS_LAST || STAGED;
    GradientTile tile(g, tiling);
    Range run = STAGED ? tile.output_run() : Range{0, 0};
    Staged<Value> gradients(tiling.sums_bytes, run);
    Staged<Tap> winners(work.taps_offset, run);
    if (STAGED) gradients.fetch(dy), winners.fetch(taps);
    tile.clear(tiling.sums_bytes);
    if (STAGED) finish_copies();
    __syncthreads();

    for (int item = threadIdx.x; item < tiling.layers * tiling.windows[D] * work.strips * tiling.windows[W];
         item += blockDim.x) {
        int rest = unsigned(item) / SLAB, layer = STAGED ? tiling.layers.peel(rest) : unsigned(item) % SLAB;
        int column = tiling.windows[W].peel(rest);
        int first = tile.windows[H].begin + work.strips.peel(rest) * STRIP;
        int od = FIRST_AXIS == D ? tile.windows[D].begin + tiling.windows[D].peel(rest) : 0;
        if (!LAYERS_FIRST) layer = rest;
        if (STAGED && WHOLE) column += layer * work.skew, column = tiling.windows[W].remainder(column);
        int ow = tile.windows[W].begin + column;
        if (layer >= tile.layers || od >= tile.windows[D].end || first >= tile.windows[H].end ||
            ow >= tile.windows[W].end)
            continue;

        Strip strip(STAGED ? gradients.data : dy, STAGED ? winners.data : taps,
                    tile.output(layer, od, first, ow) - run.begin, tile.output_pitch(), tile.windows[H].end - first);
        scatter_strip(tile, strip, layer, od, first, ow);
    }
    __syncthreads();
    tile.flush(dx);
}
