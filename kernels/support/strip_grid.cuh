// How kernels that give each thread one strip number their threads.
#pragma once
#include "support/partial.cuh"

// Channels go in slabs, so that a block covers enough neighbouring pixels to reuse what it caches.
struct StripGrid {
    Divisor packs, columns, strips, slabs, slices;  // fastest first; `outer` comes last
};

struct StripOwner {
    int channel, column, strip, slice, outer;

    DEVICE StripOwner(const StripGrid& grid, int channels_per_pack) {
        outer = global_thread();
        int pack = grid.packs.peel(outer);
        column = grid.columns.peel(outer);
        strip = grid.strips.peel(outer);
        channel = (grid.slabs.peel(outer) * grid.packs + pack) * channels_per_pack;
        slice = grid.slices.peel(outer);
    }
};

DEVICE int input_row(const Geometry& g, int outer, int d, int h) {
    return ((outer * g.axis[D].size + d) * g.axis[H].size + h) * g.axis[W].size;
}

DEVICE int output_row(const Geometry& g, int outer, int od, int oh) {
    return ((outer * g.axis[D].count + od) * g.axis[H].count + oh) * g.axis[W].count;
}
