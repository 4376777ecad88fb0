// The gradient of maxima under a padding mode, with no padded array. One thread owns one output element, and adds its
// gradient by atomicAdd to the cell that its winner repeats. The geometry is that of the padded axes.
#include "direct/direct.cuh"
#include "support/borders.cuh"

struct Borders {
    Border axis[RANK];
};

extern "C" __global__ void bordered_scatter(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                            Accumulator* __restrict__ sums, Geometry g, Index outputs,
                                            Borders borders) {
    Index output = global_thread();
    if (output >= outputs || taps[output] == NO_TAP) return;
    Window window(g, output);
    Index position = window.cell_of(taps[output], 0), input = window.inner, spacing = g.inner;
#pragma unroll
    for (int a = RANK - 1; a >= 0; --a) {
        input += borders.axis[a].cell(g.axis[a].size.peel(position)) * spacing;
        spacing *= borders.axis[a].size;
    }
    atomicAdd(&sums[window.outer * spacing + input], cast<Accumulator>(dy[output]));
}
