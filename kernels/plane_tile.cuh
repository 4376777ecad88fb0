// A block's tile is either several whole planes, or a band of rows in one plane.
#pragma once
#include "staging.cuh"

struct PlaneTiling {
    int planes;
    Divisor bands, strips, columns;  // bands per plane; strips and columns per band
    int result_offset, taps_offset;  // in shared memory, in bytes; the source comes first
};

struct PlaneTile {
    int first_plane, planes, band;

    DEVICE PlaneTile(const Geometry& g, const PlaneTiling& tiling) {
        int group = blockIdx.x;
        band = tiling.bands.peel(group);
        first_plane = group * tiling.planes;
        planes = min(tiling.planes, g.outer - first_plane);
    }

    // The flat run that holds `rows` of the tile's planes.
    DEVICE Range run(Range rows, int height, int width) const {
        return {(first_plane * height + rows.begin) * width, ((first_plane + planes - 1) * height + rows.end) * width};
    }

    // A thread's lanes are the same position in LANES planes, which share all index arithmetic.
    DEVICE int plane_groups() const { return (planes + LANES - 1) / LANES; }
    DEVICE int plane(int group, int lane) const { return lane == 0 ? group * LANES : min(group * LANES + lane, planes - 1); }

    template <class T>
    DEVICE Pack<T, LANES> read(const T* data, int plane_size, int group, int position) const {
        return Pack<T, LANES>::of([&](int lane) { return data[plane(group, lane) * plane_size + position]; });
    }
};
