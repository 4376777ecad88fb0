// ROI align and its atomicAdd gradient. One block owns a slab of one box's channels. First a thread for each bin of
// each axis sums its samples into one weight per cell, in shared memory. Then each output is a short sum over those.
#include "regions/regions.cuh"

// An axis has room for size + 2 * bins entries. Neighbouring bins share at most two cells, so each finds its own place.
struct Lists {
    Accumulator* weights;
    int *cells, *begins, *ends;
};

DEVICE void list_bin(const Side& side, int bin, int room, int slot, Lists lists) {
    int begin = -1, end = -1;
    side.for_each_share(bin, [&](int cell, double share) {
        if (begin < 0) begin = end = room + cell + 2 * (side.length < 0 ? side.bins - 1 - bin : bin);
        int at = end;
        while (at > begin && lists.cells[at - 1] >= cell) --at;
        if (at == end) lists.cells[end] = cell, lists.weights[end++] = 0;
        lists.weights[at] = add(lists.weights[at], cast<Accumulator>(share));
    });
    lists.begins[slot] = begin, lists.ends[slot] = end;
}

template <int A = 0, class Visit>
DEVICE void for_each_cell(const Regions& r, Lists lists, const int (&slot)[RANK], int cell, Accumulator weight,
                          Visit visit) {
    if constexpr (A == RANK) {
        visit(cell, weight);
    } else {
        for (int at = lists.begins[slot[A]], end = lists.ends[slot[A]]; at < end; ++at)
            for_each_cell<A + 1>(r, lists, slot, cell * r.size[A] + lists.cells[at],
                                 multiply(weight, lists.weights[at]), visit);
    }
}

extern "C" __global__ void roi_shared(const Value* __restrict__ source, const Accumulator* __restrict__ boxes,
                                      Output* __restrict__ target, Regions r, int slab, int entries, int slots) {
    int slabs = (r.channels + slab - 1) / slab, number = blockIdx.x / slabs, first = blockIdx.x % slabs * slab;
    int channels = min(slab, r.channels - first);
    const Accumulator* box = boxes + number * (1 + 2 * RANK);
    int image = image_of(r, box), *cells = shared_at<int>(entries * sizeof(Accumulator));
    Lists lists{shared_at<Accumulator>(0), cells, cells + entries, cells + entries + slots};

    for (int slot = threadIdx.x; slot < slots && image >= 0; slot += blockDim.x) {
        int bin = slot, room = 0;
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            if (bin >= 0 && bin < r.bins[a]) list_bin(Side(r, box, a), bin, room, slot, lists);
            bin -= r.bins[a], room += r.size[a] + 2 * r.bins[a];
        }
    }
    __syncthreads();

    // A thread takes LANES channels at once, which are far enough apart for its neighbours to read neighbouring memory.
    int apart = (channels + LANES - 1) / LANES;
    for (int item = threadIdx.x; item < apart * r.all_bins; item += blockDim.x) {
        int own = CHANNELS_LAST ? item % apart : item / r.all_bins;
        int bin = CHANNELS_LAST ? item / apart : item % r.all_bins, slot[RANK];
#pragma unroll
        for (int a = RANK - 1, rest = bin, before = slots; a >= 0; rest /= r.bins[a], --a)
            before -= r.bins[a], slot[a] = before + rest % r.bins[a];
        auto for_each_lane = [&](auto visit) {
#pragma unroll
            for (int lane = 0, channel = own; lane < LANES; ++lane, channel += apart)
                if (channel < channels)
                    visit(lane, first + channel, r.at(number, first + channel, r.all_bins) + bin * r.spacing);
        };

        Accumulator sums[LANES] = {};
        if (image >= 0)
            for_each_cell(r, lists, slot, 0, 1, [&](int cell, Accumulator weight) {
                for_each_lane([&](int lane, int channel, int output) {
                    int input = r.at(image, channel, r.cells) + cell * r.spacing;
                    add_term(source, target, input, output, weight, sums[lane]);
                });
            });
        if (!BACKWARD) for_each_lane([&](int lane, int, int output) { target[output] = cast<Output>(sums[lane]); });
    }
}
