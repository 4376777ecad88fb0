// The gradient of ROI align in a fixed order. One block owns a tile of one image's cells in LANES channels, and one
// thread a cell of it. They go through the boxes in order, and share each box's weights between tile and bins.
#include "regions/regions.cuh"

struct Tiling {
    Index extent[RANK];
};

// Whether the box may have a sample within a cell of the tile, or be clamped into it.
DEVICE bool touches(const Regions& r, const Accumulator* box, Index image, const Tiling& tiling,
                    const Index (&corner)[RANK]) {
    if (!(cast<double>(box[0]) >= image && cast<double>(box[0]) < image + 1) || image_of(r, box) < 0) return false;
    bool is_near = true;
#pragma unroll
    for (int a = 0; a < RANK; ++a) {
        Side side(r, box, a);
        double end = side.start + side.length, slack = 2 + fabs(side.length) * 0x1p-50;
        is_near &= (side.length < 0 ? side.start : end) + slack >= corner[a];
        is_near &= (side.length < 0 ? end : side.start) - slack <= corner[a] + tiling.extent[a];
    }
    return is_near;
}

template <int A = 0, class Visit>
DEVICE void for_each_bin(const Regions& r, const Accumulator* const (&rows)[RANK], Index bin, Accumulator weight,
                         Visit visit) {
    if constexpr (A == RANK) {
        visit(bin, weight);
    } else {
        for (Index own = 0; own < r.bins[A]; ++own)
            if (bit_cast<Unsigned<sizeof(Accumulator)>>(rows[A][own]))
                for_each_bin<A + 1>(r, rows, bin * r.bins[A] + own, multiply(weight, rows[A][own]), visit);
    }
}

extern "C" __global__ void roi_gather(const Value* __restrict__ dy, const Accumulator* __restrict__ boxes,
                                      Value* __restrict__ dx, Regions r, Tiling tiling, int entries) {
    Accumulator* weights = shared_at<Accumulator>(0);
    int* touching = shared_at<int>(entries * sizeof(Accumulator));
    const Accumulator* rows[RANK];
    Index image = blockIdx.x, within = threadIdx.x, corner[RANK], cell = 0, pitch = 1, room = entries;
    bool exists = true;
#pragma unroll
    for (int a = RANK - 1; a >= 0; --a) {
        Index extent = tiling.extent[a], tiles = (r.size[a] + extent - 1) / extent, own = within % extent;
        corner[a] = image % tiles * extent, image /= tiles, within /= extent;
        room -= extent * r.bins[a], rows[a] = weights + room + own * r.bins[a];
        exists &= corner[a] + own < r.size[a], cell += (corner[a] + own) * pitch, pitch *= r.size[a];
    }
    Index slabs = (r.channels + LANES - 1) / LANES, first = image % slabs * LANES;
    image /= slabs;

    Accumulator sums[LANES] = {};
    for (Index batch = 0; batch < r.boxes; batch += blockDim.x) {
        Index own = batch + threadIdx.x;
        touching[threadIdx.x] = own < r.boxes && touches(r, boxes + own * (1 + 2 * RANK), image, tiling, corner);
        __syncthreads();
        for (int i = 0; i < blockDim.x; ++i) {
            if (!touching[i]) continue;
            Accumulator* matrix = weights;
#pragma unroll
            for (int a = 0; a < RANK; matrix += tiling.extent[a] * r.bins[a], ++a)
                for (Index entry = threadIdx.x; entry < tiling.extent[a] * r.bins[a]; entry += blockDim.x) {
                    double weight = 0;
                    Index wanted = corner[a] + entry / r.bins[a];
                    auto take = [&](Index at, double share) { weight += at == wanted ? share : 0; };
                    Side(r, boxes + (batch + i) * (1 + 2 * RANK), a).for_each_share(entry % r.bins[a], take);
                    matrix[entry] = cast<Accumulator>(weight);
                }
            __syncthreads();
            for_each_bin(r, rows, 0, 1, [&](Index bin, Accumulator weight) {
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) {
                    Index output = r.at(batch + i, min(first + lane, r.channels - 1), r.all_bins) + bin * r.spacing;
                    sums[lane] = multiply_add(cast<Accumulator>(dy[output]), weight, sums[lane]);
                }
            });
            __syncthreads();
        }
        __syncthreads();
    }

#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
        if (!exists || first + lane >= r.channels) return;
        Index input = r.at(image, first + lane, r.cells) + cell * r.spacing;
        dx[input] = cast<Value>(ACCUMULATE ? add(sums[lane], cast<Accumulator>(dx[input])) : sums[lane]);
    }
}
