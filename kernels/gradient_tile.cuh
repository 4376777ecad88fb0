// A box of dx that one block sums in shared memory and then writes once, with vector stores. The
// block visits every window that reaches into the box and ignores the winners that fall outside.
//
// A box also has a number of layers: whole planes when channels come first, in which case it is one
// contiguous run of dx, and a slab of channels when they come last.
#pragma once
#include "staging.cuh"

constexpr int VECTOR = sizeof(Chunk) / sizeof(Value);

struct BoxTiling {
    Divisor slabs, boxes[RANK];  // how many there are; the planes or `outer` come last
    Divisor layers, cells[RANK], windows[RANK];  // the most that a box holds, or is reached by
    int sums_chunks;                             // the size of the sums in shared memory
};

struct GradientTile {
    const Geometry& g;
    const BoxTiling& tiling;
    int outer, channel, layers, origin;
    Range cells[RANK], windows[RANK];

    DEVICE GradientTile(const Geometry& g, const BoxTiling& tiling) : g(g), tiling(tiling) {
        outer = blockIdx.x;
        channel = tiling.slabs.peel(outer) * tiling.layers;
#pragma unroll
        for (int a = RANK - 1; a >= FIRST_AXIS; --a) {
            int begin = tiling.boxes[a].peel(outer) * tiling.cells[a];
            cells[a] = {begin, min(begin + tiling.cells[a], g.axis[a].size.value)};
            windows[a] = g.axis[a].windows_over(cells[a]);
        }
        if (!CHANNELS_LAST) outer *= tiling.layers;
        layers = CHANNELS_LAST ? tiling.layers : min(tiling.layers.value, g.outer - outer);
        origin = outer;
#pragma unroll
        for (int a = FIRST_AXIS; a < RANK; ++a) origin = origin * g.axis[a].size + cells[a].begin;
    }

    DEVICE int volume() const { return tiling.cells[D] * tiling.cells[H] * tiling.cells[W]; }

    // The sum for a cell, numbered row-major in the box. Channels first, sums are aligned like dx.
    // Channels last, they are grouped by their place in a vector, which spreads a warp over the banks.
    DEVICE Accumulator& sum(int layer, int cell) const {
        Accumulator* sums = shared_at<Accumulator>(0);
        if (!CHANNELS_LAST) return sums[(origin & (VECTOR - 1)) + layer * volume() + cell];
        return sums[(unsigned(layer) % VECTOR * volume() + cell) * PACKS + unsigned(layer) / VECTOR];
    }

    // The element of dy for a window, numbered row-major over the axes.
    DEVICE int output(int layer, int window) const {
        int windows = g.axis[D].count * g.axis[H].count * g.axis[W].count;
        return CHANNELS_LAST ? (outer * windows + window) * g.inner + channel + layer : (outer + layer) * windows + window;
    }

    DEVICE static void clear(int chunks) {
        for (int i = threadIdx.x; i < chunks; i += blockDim.x) shared_memory[i] = {};
    }

    DEVICE void flush(Value* dx) const {
        if (CHANNELS_LAST) flush_slab(dx);
        else flush_run(dx);
    }

    DEVICE void flush_run(Value* dx) const {
        int length = layers;
#pragma unroll
        for (int a = FIRST_AXIS; a < RANK; ++a) length *= cells[a].length();
        for_each_vector<VECTOR>({origin, origin + length},
            [&](int i) { store_gradient(dx + i, reinterpret_cast<Sum<VECTOR>&>(sum(0, i - origin))); },
            [&](int i) { store_gradient(dx + i, Sum<1>{{sum(0, i - origin)}}); });
    }

    DEVICE void flush_slab(Value* dx) const {
        for (int item = threadIdx.x; item < volume() * PACKS; item += blockDim.x) {
            int layer = unsigned(item) % PACKS * VECTOR, cell = unsigned(item) / PACKS;
            int rest = cell, offset = 0, stride = 1;
            bool inside = true;
#pragma unroll
            for (int a = RANK - 1; a >= FIRST_AXIS; --a) {
                int at = a == FIRST_AXIS ? rest : tiling.cells[a].peel(rest);
                inside &= at < cells[a].length();
                offset += at * stride;
                stride *= g.axis[a].size;
            }
            if (!inside) continue;
            Sum<VECTOR> vector;
#pragma unroll
            for (int lane = 0; lane < VECTOR; ++lane) vector.total[lane] = sum(layer + lane, cell);
            store_gradient(dx + ((origin + offset) * g.inner + channel + layer), vector);
        }
    }
};
