// Adaptive and large windows, channels first. A block owns a few whole rows of the output. First a
// thread reduces LANES neighbouring columns down the windows' height, which reads the input in
// coalesced rows. Then a thread owns one output and combines its columns from shared memory.
#include "large_windows.cuh"

struct ColumnTiling {
    int output_rows;  // per block
    Divisor packs;    // per input row
};

extern "C" __global__ void reduce_columns(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                          Geometry g, ColumnTiling tiling) {
    const Axis &depth = g.axis[D], &height = g.axis[H], &width = g.axis[W];
    Candidate* columns = shared_at<Candidate>(0);
    int first_row = blockIdx.x * tiling.output_rows;
    int rows = min(tiling.output_rows, g.outer * depth.count * height.count - first_row);

    for (int item = threadIdx.x; item < rows * tiling.packs; item += blockDim.x) {
        int row = item, w = tiling.packs.peel(row) * LANES;
        int outer = first_row + row, oh = height.count.peel(outer), od = depth.count.peel(outer);
        Range front = depth.window(od), slices = front.within(depth.cells());
        Range top = height.window(oh), lines = top.within(height.cells());

        Partial<LANES> partial = Partial<LANES>::of(neutral<LANES>());
        for (int d = slices.begin; d < slices.end; ++d) {
            const Value* cells = x + (((outer * depth.size + d) * height.size + lines.begin) * width.size + w);
            Partial<LANES> slice = reduce_visits<LANES>(lines.length(), [&](int visit) {
                return visit < lines.length() ? load<LANES>(cells + visit * width.size) : neutral<LANES>();
            });
            partial.merge(slice.shifted((d - front.begin) * height.taps + lines.begin - top.begin));
        }
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) columns[row * width.size + w + lane] = candidate(partial, lane, 0, width.taps);
    }
    __syncthreads();

    for (int item = threadIdx.x; item < rows * width.count; item += blockDim.x) {
        int row = item, window[RANK];
        window[W] = width.count.peel(row);
        int outer = first_row + row;
        window[H] = height.count.peel(outer);
        window[D] = depth.count.peel(outer);
        Range whole = width.window(window[W]), cells = whole.within(width.cells());

        Candidate result = Candidate::none();
#pragma unroll 4
        for (int w = cells.begin; w < cells.end; ++w) {
            Candidate column = columns[row * width.size + w];
            result.absorb({column.value, column.tap + w - whole.begin});
        }
        result.store_as(g, window, y, taps, first_row * width.count + item);
    }
}
