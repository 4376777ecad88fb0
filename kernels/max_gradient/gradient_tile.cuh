// A box of dx that one block sums in shared memory and then writes once, with vector stores. The
// block visits every window that reaches into the box and ignores the winners that fall outside.
//
// A box also has a number of layers: whole planes when channels come first, in which case it is one
// contiguous run of dx, and a slab of SLAB channels when they come last. WHOLE boxes span every axis.
#pragma once
#include "support/staging.cuh"

constexpr int VECTOR = sizeof(Chunk) / sizeof(Value);

struct BoxTiling {
    Divisor slabs, boxes[RANK];                  // how many there are; the planes or `outer` come last
    Divisor layers, cells[RANK], windows[RANK];  // the most that a box holds, or is reached by
    int tap_multiplier[RANK];                    // 65536 over the taps per axis, rounded up
    int sums_bytes;                              // shared memory starts with the sums
};

// The winners and gradients of STRIP windows below one another, all loaded before any is used.
// A short strip repeats its last window, because branches cost more than loads.
struct Strip {
    int length, winners[STRIP];
    Value gradients[STRIP];

    DEVICE Strip(const Value* dy, const Tap* taps, int first, int pitch, int length) : length(length) {
#pragma unroll
        for (int s = 0; s < STRIP; ++s) {
            unsigned output = first + min(s, length - 1) * pitch;
            winners[s] = taps[output];
            gradients[s] = dy[output];
        }
    }

    DEVICE bool has_winner(int s) const { return (s < length) & !(MAY_BE_EMPTY && winners[s] == NO_TAP); }
};

struct GradientTile {
    const Geometry& g;
    const BoxTiling& tiling;
    int outer, channel, layers, origin;
    Range cells[RANK], windows[RANK];

    DEVICE GradientTile(const Geometry& g, const BoxTiling& tiling) : g(g), tiling(tiling) {
        outer = blockIdx.x;
        channel = CHANNELS_LAST ? tiling.slabs.peel(outer) * SLAB : 0;
        cells[D] = windows[D] = {0, 1};
#pragma unroll
        for (int a = W; a >= FIRST_AXIS; --a) {
            int begin = WHOLE ? 0 : tiling.boxes[a].peel(outer) * tiling.cells[a];
            cells[a] = WHOLE ? g.axis[a].cells() : Range{begin, begin + tiling.cells[a]}.within(g.axis[a].cells());
            windows[a] = WHOLE ? g.axis[a].windows() : g.axis[a].windows_over(cells[a]);
        }
        if (!CHANNELS_LAST) outer *= tiling.layers;
        layers = CHANNELS_LAST ? SLAB : min(tiling.layers.value, g.outer - outer);
        origin = outer;
#pragma unroll
        for (int a = FIRST_AXIS; a <= W; ++a) origin = origin * g.axis[a].size + cells[a].begin;
    }

    DEVICE int volume() const { return tiling.cells[D] * tiling.cells[H] * tiling.cells[W]; }

    // Where window o starts on an axis, counted from the box's corner.
    DEVICE int start(int a, int o) const {
        return (SLIDING ? o * g.axis[a].step - g.axis[a].pad : g.axis[a].window(o).begin) - cells[a].begin;
    }

    DEVICE bool holds(int a, int position) const { return unsigned(position) < unsigned(cells[a].length()); }

    // Of a tap over the axes up to `a`, the part before `a`. One-byte taps need only a short multiply.
    DEVICE int before(int a, int tap) const {
        return sizeof(Tap) == 1 ? tap * tiling.tap_multiplier[a] >> 16 : g.axis[a].taps.divide(tap);
    }

    // The sum for a cell, numbered row-major in the box. Sums are ordered and aligned as dx is.
    DEVICE Accumulator& sum(int layer, int cell) const {
        return shared_at<Accumulator>(
            0)[(CHANNELS_LAST ? layer : (origin & (VECTOR - 1)) + layer * volume()) + cell * SLAB];
    }

    // The element of dy for a window, and the distance to the one below it.
    DEVICE int output(int layer, int od, int oh, int ow) const {
        int plane = CHANNELS_LAST ? outer : outer + layer;
        int window = ((plane * g.axis[D].count + od) * g.axis[H].count + oh) * g.axis[W].count + ow;
        return CHANNELS_LAST ? window * g.inner + channel + layer : window;
    }
    DEVICE int output_pitch() const { return g.axis[W].count * (CHANNELS_LAST ? g.inner.value : 1); }

    // Channels first: from the first row of windows that reaches the box to the end of the last.
    DEVICE Range output_run() const {
        int begin = output(0, windows[D].begin, windows[H].begin, 0);
        return {begin, max(begin, output(layers - 1, windows[D].end - 1, windows[H].end, 0))};
    }

    DEVICE static void clear(int bytes) {
#pragma unroll 2
        for (int i = threadIdx.x * sizeof(Chunk); i < bytes; i += blockDim.x * sizeof(Chunk)) *shared_at<Chunk>(i) = {};
    }

    DEVICE void flush(Value* dx) const {
        if (CHANNELS_LAST) flush_slab(dx);
        else flush_run(dx);
    }

    DEVICE void flush_run(Value* dx) const {
        int length = layers * cells[D].length() * cells[H].length() * cells[W].length();
        for_each_vector<VECTOR>(
            {origin, origin + length},
            [&](int i) { store_gradient(dx + i, reinterpret_cast<Sum<VECTOR>&>(sum(0, i - origin))); },
            [&](int i) { store_gradient(dx + i, Sum<1>{{sum(0, i - origin)}}); });
    }

    DEVICE void flush_slab(Value* dx) const {
        constexpr unsigned PACKS = larger(SLAB / VECTOR, 1);
        int layer = threadIdx.x % PACKS * VECTOR;
        for (int cell = threadIdx.x / PACKS; cell < volume(); cell += blockDim.x / PACKS) {
            int d = cell, w = tiling.cells[W].peel(d), h = FIRST_AXIS == D ? tiling.cells[H].peel(d) : d;
            if (FIRST_AXIS != D) d = 0;
            if (!WHOLE && !(holds(D, d) & holds(H, h) & holds(W, w))) continue;
            int input = origin + (WHOLE ? cell : (d * g.axis[H].size + h) * g.axis[W].size + w);
            store_gradient(dx + (input * g.inner + channel + layer), reinterpret_cast<Sum<VECTOR>&>(sum(layer, cell)));
        }
    }
};
