// A block's tile is either several whole planes, or a band of rows in one plane.
#pragma once
#include "support/staging.cuh"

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
    DEVICE int plane(int group, int lane) const {
        return lane == 0 ? group * LANES : min(group * LANES + lane, planes - 1);
    }

    // `line` points into the first plane, at what a thread keeps fixed, and `offset` is what it
    // varies. With one address per lane and line in a register, an access costs one addition.
    template <class T>
    DEVICE T& element(T* line, int plane_size, int group, int lane, int offset) const {
        char* start = (char*)line + plane(group, lane) * (plane_size * int(sizeof(T)));
        return *(T*)(start + offset * int(sizeof(T)));
    }

    template <class T>
    DEVICE Pack<T, LANES> read(const T* line, int plane_size, int group, int offset) const {
        return Pack<T, LANES>::of([&](int lane) { return element(line, plane_size, group, lane, offset); });
    }

    template <class T>
    DEVICE void write(T* line, int plane_size, int group, int offset, Pack<T, LANES> values) const {
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) element(line, plane_size, group, lane, offset) = values[lane];
    }
};

// Where a forward kernel collects the outputs of its tile, rows `windows` of each plane.
struct StagedResults {
    const PlaneTile& tile;
    int first_row, width, plane_size;
    Staged<Value> values;
    Staged<Tap> winners;

    DEVICE StagedResults(const Geometry& g, const PlaneTiling& tiling, const PlaneTile& tile, Range windows)
        : tile(tile),
          first_row(windows.begin),
          width(g.axis[W].count),
          plane_size(g.axis[H].count * width),
          values(tiling.result_offset, tile.run(windows, g.axis[H].count, width)),
          winners(tiling.taps_offset, values.run) {}

    DEVICE void put(int group, int oh, int ow, const Result<LANES>& result) const {
        tile.write(values.data + ow, plane_size, group, (oh - first_row) * width, result.values);
        if (KEEP_TAPS) tile.write(winners.data + ow, plane_size, group, (oh - first_row) * width, result.taps);
    }

    DEVICE void flush(Value* y, Tap* taps) const {
        values.flush(y);
        if (KEEP_TAPS) winners.flush(taps);
    }
};
