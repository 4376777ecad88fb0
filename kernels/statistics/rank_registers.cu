// Quantiles and modes of small windows. One thread owns one output element, and sorts its window in registers.
#include "statistics/keys.cuh"

constexpr int TAPS = WINDOW_D * WINDOW_H * WINDOW_W;

// Batcher's odd-even merge sort. Sorted runs of RUN are being merged, by exchanges between keys APART from each other.
template <int RUN = 1, int APART = 1>
DEVICE void sort(Key (&keys)[TAPS]) {
    if constexpr (RUN < TAPS) {
#pragma unroll
        for (int i = APART % RUN; i < TAPS - APART; ++i) {
            if ((i - APART % RUN) / APART % 2 || i / (2 * RUN) != (i + APART) / (2 * RUN)) continue;
            Key a = keys[i], b = keys[i + APART];
            keys[i] = a < b ? a : b, keys[i + APART] = a < b ? b : a;
        }
        sort<(APART > 1 ? RUN : 2 * RUN), (APART > 1 ? APART / 2 : 2 * RUN)>(keys);
    }
}

// An index that is known only at run time would send the keys to memory. Masks keep the compiler from making one.
DEVICE Key at_rank(const Key (&sorted)[TAPS], Index rank) {
    Key found = 0;
#pragma unroll
    for (int i = 0; i < TAPS; ++i) found |= sorted[i] & -Key(i == rank);
    return found;
}

DEVICE Key most_frequent(const Key (&sorted)[TAPS], int count) {
    Key best = sorted[0];
#pragma unroll
    for (int i = 1, run = 1, longest = 1; i < TAPS; ++i) {
        run = sorted[i] == sorted[i - 1] ? run + 1 : 1;
        if (i < count && (run > longest || is_nan(sorted[i]))) best = sorted[i], longest = run;
    }
    return best;
}

// Of the cells with that key, the one that has that rank if they keep their order.
DEVICE Tap stable_tap(const Key (&keys)[TAPS], unsigned present, Key key, Index rank) {
    Tap tap = 0;
#pragma unroll
    for (int i = 0; i < TAPS; ++i) rank -= keys[i] < key;
#pragma unroll
    for (int i = 0; i < TAPS; ++i)
        if (keys[i] == key && (present >> i & 1) && rank-- == 0) tap = i;
    return tap;
}

extern "C" __global__ void rank_registers(const Value* __restrict__ x, Output* __restrict__ y, Tap* __restrict__ taps,
                                          const unsigned char* __restrict__ where, const Weight* __restrict__ weights,
                                          Geometry g, Rule rule, Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Window window(g, output);
    Presence cells{rule, where, weights};
    Key keys[TAPS], sorted[TAPS];
    unsigned present = 0;
    int count = 0;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
        // A load in the padding is clamped and dropped, which keeps all loads in flight together.
        int own[RANK] = {tap / (WINDOW_H * WINDOW_W), tap / WINDOW_W % WINDOW_H, tap % WINDOW_W};
        Index input = window.outer;
        bool is_present = true;
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            const Axis& axis = g.axis[a];
            Index cell = window.at[a] * axis.step - axis.pad + own[a] * axis.dilation;
            is_present &= axis.cells().holds(cell), input = input * axis.size + axis.cells().clamp(cell);
        }
        input = input * g.inner + window.inner;
        Value value = element(x, input);
        is_present &= cells.holds(value, input);
        sorted[tap] = keys[tap] = is_present ? to_key(value) : MISSING;
        present |= unsigned(is_present) << tap, count += is_present;
    }
    if (count < rule.least) return cells.blank(y, taps, output);

    sort(sorted);
    Place place(count, is_nan(at_rank(sorted, count - 1)), rule.parameter);
    Key low = MODE ? most_frequent(sorted, count) : at_rank(sorted, place.lower);
    y[output] = place.between(low, at_rank(sorted, place.higher));
    if (KEEP_TAPS) taps[output] = stable_tap(keys, present, low, place.lower);
}
