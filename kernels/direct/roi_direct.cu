// ROI align and its gradient, for any boxes. One thread owns one output element and visits its samples. Boxes may
// overlap, hence atomicAdd for the gradient.
#include "regions/regions.cuh"

template <int A = 0, class Visit>
DEVICE void for_each_cell(const Regions& r, const Accumulator* box, const Index (&bin)[RANK], Index cell, double weight,
                          Visit visit) {
    if constexpr (A == RANK) {
        visit(cell, weight);
    } else {
        Side(r, box, A).for_each_share(bin[A], [&](Index own, double share) {
            for_each_cell<A + 1>(r, box, bin, cell * r.size[A] + own, weight * share, visit);
        });
    }
}

extern "C" __global__ void roi_direct(const Value* __restrict__ source, const Accumulator* __restrict__ boxes,
                                      Output* __restrict__ target, Regions r) {
    Index output = Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x), bin[RANK];
    Index number = output / (r.channels * r.all_bins), rest = output / r.spacing;
    if (number >= r.boxes) return;
#pragma unroll
    for (int a = RANK - 1; a >= 0; --a) bin[a] = rest % r.bins[a], rest /= r.bins[a];
    const Accumulator* box = boxes + number * (1 + 2 * RANK);
    Index image = image_of(r, box), origin = r.at(image, (CHANNELS_LAST ? output : rest) % r.channels, r.cells);

    double sum = 0;
    if (image >= 0)
        for_each_cell(r, box, bin, 0, 1, [&](Index cell, double weight) {
            add_term(source, target, origin + cell * r.spacing, output, weight, sum);
        });
    if (!BACKWARD) target[output] = cast<Output>(sum);
}
