// Large 2-D windows of stride 1 in two passes, along the width into shared memory and then down
// the height. Width goes first because that keeps the first maximum in row-major order.
#pragma once
#include "small_windows/small_windows.cuh"
#include "support/plane_tile.cuh"

struct SeparableTiling {
    PlaneTiling tile;
    Divisor segments, rows;  // of the first pass: segments per row, and the most rows that a band reads
    Divisor slabs;           // of channels, when those come last
    int lines_offset;        // of the first pass's results in shared memory, in bytes
};

// COUNT consecutive windows of TAPS cells, in about three merges each (van Herk, Gil and Werman).
// All hold cell TAPS - 1, so each is a suffix up to that cell and a prefix after it. Nothing is
// subtracted, so an infinity stays within its windows.
template <int TAPS, int COUNT, class Read>
DEVICE void slide(Read read, Partial<LANES> (&windows)[COUNT]) {
    static_assert(COUNT <= TAPS);
    Partial<LANES> suffix, prefix;
#pragma unroll
    for (int i = TAPS - 1; i >= 0; --i) {
        Partial<LANES> cell = read(i);
        if (i < TAPS - 1) cell.merge(suffix);
        suffix = cell;
        if (i < COUNT) windows[i] = suffix;
    }
#pragma unroll
    for (int i = 1; i < COUNT; ++i) {
        if (i == 1) prefix = read(TAPS);
        else prefix.merge(read(TAPS + i - 1));
        windows[i].merge(prefix);
    }
}

// A band of output rows, and the input rows under it.
struct Band {
    Range windows, rows;

    DEVICE Band(const Axis& height, const PlaneTiling& tiling, int band) {
        windows = Range{band * tiling.strips * STRIP, (band + 1) * tiling.strips * STRIP}.within(height.windows());
        rows = Range{windows.begin - height.pad, windows.end - 1 - height.pad + WINDOW_H}.within(height.cells());
    }
};

// Pools `band` in `groups` sets of planes of PACKS packs each. read(group, pack, h, w) gives input
// lanes and write(group, pack, oh, ow, result) takes finished ones. A thread owns SEGMENT windows
// of one row in the first pass, and STRIP outputs of one column in the second. Returns whether its
// results need mending.
template <int PACKS, class Read, class Write>
DEVICE bool pool_separably(const Geometry& g, const SeparableTiling& tiling, Band band, int groups, Read read,
                           Write write) {
    const Axis &height = g.axis[H], &width = g.axis[W];
    auto line = [&](int group, int pack, int h, int ow) -> Partial<LANES>& {
        int row = group * tiling.rows + h - band.rows.begin;
        return shared_at<Partial<LANES>>(tiling.lines_offset)[(row * width.count + ow) * PACKS + pack];
    };

    for (int item = threadIdx.x; item < groups * tiling.rows * tiling.segments * PACKS; item += blockDim.x) {
        int pack = unsigned(item) % PACKS, group = unsigned(item) / PACKS;
        int first = tiling.segments.peel(group) * SEGMENT, h = band.rows.begin + tiling.rows.peel(group);
        if (h >= band.rows.end) continue;
        int left = first - width.pad;
        Partial<LANES> windows[SEGMENT];
        slide<WINDOW_W>(
            [&](int i) {
                int w = width.cells().clamp(left + i);
                return Partial<LANES>::of(read(group, pack, h, w), w == left + i,
                                          Pack<LaneTap, LANES>::filled(w - left));
            },
            windows);
#pragma unroll
        for (int s = 0; s < SEGMENT; ++s)
            if (first + s < width.count) line(group, pack, h, first + s) = windows[s].shifted(-s);
    }
    __syncthreads();

    bool needs_mending = false;
    for (int item = threadIdx.x; item < groups * tiling.tile.strips * width.count * PACKS; item += blockDim.x) {
        int pack = unsigned(item) % PACKS, group = unsigned(item) / PACKS;
        int ow = width.count.peel(group), first = band.windows.begin + tiling.tile.strips.peel(group) * STRIP;
        int top = first - height.pad;
        Partial<LANES> windows[STRIP];
        slide<WINDOW_H>(
            [&](int i) {
                int h = band.rows.clamp(top + i);
                return line(group, pack, h, ow).unless_padding(h == top + i).shifted((h - top) * WINDOW_W);
            },
            windows);
#pragma unroll
        for (int s = 0; s < STRIP; ++s) {
            int oh = first + s;
            Result<LANES> result(windows[s].shifted(-s * WINDOW_W),
                                 [&](int) { return small_window_scale(g, 0, oh, ow); });
            if (oh < band.windows.end) write(group, pack, oh, ow, result);
        }
        needs_mending |= overflowed(windows);
    }
    return needs_mending;
}
