// Adaptive and large windows, channels first. A block owns a few whole rows of the output. First a
// thread reduces LANES columns down the windows' height, which reads the input in coalesced rows.
// Then a thread owns one output and combines its columns from shared memory.
//
// A thread's columns are one vector if rows are ALIGNED_ROWS, and otherwise `packs` apart.
#include "large_windows/large_windows.cuh"

struct ColumnTiling {
    int output_rows;  // per block
    Divisor packs;    // per input row
};

// One entry in 16 is left empty, so that threads a vector apart use different banks.
DEVICE Candidate& column(unsigned index) { return shared_at<Candidate>(0)[index + index / 16]; }

extern "C" __global__ void reduce_columns(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                          Geometry g, ColumnTiling tiling) {
    const Axis &depth = g.axis[D], &height = g.axis[H], &width = g.axis[W];
    int first_row = blockIdx.x * tiling.output_rows;
    int rows = min(tiling.output_rows, g.outer * depth.count * height.count - first_row);

    for (int item = threadIdx.x; item < rows * tiling.packs; item += blockDim.x) {
        int row = item, pack = tiling.packs.peel(row);
        int outer = first_row + row, oh = height.count.peel(outer), od = depth.count.peel(outer);
        Range front = depth.window(od), slices = front.within(depth.cells());
        Range top = height.window(oh), lines = top.within(height.cells());
        auto w = [&](int lane) { return ALIGNED_ROWS ? pack * LANES + lane : pack + lane * tiling.packs; };

        Seen<LANES> seen;
        for (int d = slices.begin; d < slices.end; ++d) {
            const Value* cells = x + ((outer * depth.size + d) * height.size + lines.begin) * width.size;
            Seen<LANES> slice = reduce_visits<LANES>(lines.length(), [&](int visit) {
                bool inside = visit < lines.length();
                if (ALIGNED_ROWS) return inside ? load<LANES>(cells + w(0) + visit * width.size) : neutral<LANES>();
                unsigned line = min(visit, lines.length() - 1) * width.size;
                auto values =
                    Pack<Value, LANES>::of([&](int lane) { return (cells + min(w(lane), width.size - 1))[line]; });
                return choose(inside, values, neutral<LANES>());
            });
            seen.merge(slice, (d - front.begin) * height.taps + lines.begin - top.begin);
        }
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane)
            if (ALIGNED_ROWS || w(lane) < width.size)
                column(row * width.size + w(lane)) = seen.candidate(lane, 0, width.taps);
    }
    __syncthreads();

    for (int item = threadIdx.x; item < rows * width.count; item += blockDim.x) {
        int row = item, window[RANK];
        window[W] = width.count.peel(row);
        int outer = first_row + row;
        window[H] = height.count.peel(outer);
        window[D] = depth.count.peel(outer);
        Range whole = width.window(window[W]), cells = whole.within(width.cells());

        Candidate result = no_candidate();
#pragma unroll 4
        for (int w = cells.begin; w < cells.end; ++w)
            result.absorb(column(row * width.size + w).shifted(w - whole.begin));
        result.store_as(g, window, y, taps, first_row * width.count + item);
    }
}
