// A Partial<N> is the reduction of part of a window, for N windows side by side: a Sum for
// averages, a Best for maxima. The tuned kernels are written once, against what the two share.
// They see every problem as three axes, depth, height and width, with 32-bit indices.
#pragma once
#include "support/overflow.cuh"

constexpr int D = 0, H = 1, W = 2;

// A tap while it is in a register: as wide as a value, so that one mask selects both.
using LaneTap = Unsigned<sizeof(Value)>;

template <int N>
struct alignas(smaller(sizeof(Accumulator) * N, 16)) Sum {
    Accumulator total[N];

    DEVICE static Sum of(Pack<Value, N> values, bool inside = true, Pack<LaneTap, N> = {}) {
        values = choose(inside, values, {});
        Sum sum;
#pragma unroll
        for (int lane = 0; lane < N; ++lane) sum.total[lane] = cast<Accumulator>(values[lane]);
        return sum;
    }

    DEVICE void merge(const Sum& later) {
#pragma unroll
        for (int lane = 0; lane < N; ++lane) total[lane] = add(total[lane], later.total[lane]);
    }

    DEVICE Sum shifted(int) const { return *this; }

    DEVICE Sum unless_padding(bool inside) const { return inside ? *this : Sum{}; }

    // Divides lane j by scale_of(j).
    template <class ScaleOf>
    DEVICE Sum scaled(ScaleOf scale_of) const {
        Sum sum;
#pragma unroll
        for (int lane = 0; lane < N; ++lane) sum.total[lane] = scale_of(lane).apply(total[lane]);
        return sum;
    }

    DEVICE Sum divided(Scale scale) const {
        return scaled([&](int) { return scale; });
    }

    DEVICE Pack<Value, N> rounded() const {
        if constexpr (sizeof(Value) == 2 && sizeof(Accumulator) == 4 && N > 1) {
            Pack<Value, N> values;
#pragma unroll
            for (int w = 0; w < N / 2; ++w)
                values.word[w] = round_pair<Dependent<Value, N>>(total[2 * w], total[2 * w + 1]);
            return values;
        } else {
            return Pack<Value, N>::of([&](int lane) { return cast<Value>(total[lane]); });
        }
    }
};

// Padding needs no test here. Kernels clamp a padded tap to the nearest real one, and seeing the
// same tap twice changes neither the maximum nor its position.
template <int N>
struct Best {
    using Lanes = Pack<LaneTap, N>;
    static constexpr int VALUE = 0, TAP = TRACK_TAPS ? 1 : 0;

    Lanes part[TAP + 1];

    DEVICE static Best of(Pack<Value, N> values, bool = true, Lanes taps = {}) {
        Best best;
        best.part[TAP] = taps;
        best.part[VALUE] = bit_cast<Lanes>(values);
        // darknet ignores NaN and whatever does not exceed the lowest finite value.
        Accumulator floor = cast<Accumulator>(lowest_finite());
#pragma unroll
        for (int lane = 0; lane < N; ++lane) {
            Accumulator value = cast<Accumulator>(values[lane]);
            if (FLOORED && !(value == value && beats(value, floor)))
                best.part[VALUE].set(lane, bit_cast<LaneTap>(lowest_finite()));
        }
        return best;
    }

    DEVICE void merge(const Best& later) {
#pragma unroll
        for (int w = 0; w < Lanes::WORDS; ++w) {
            auto theirs = later.part[VALUE].word[w], ours = part[VALUE].word[w];
            if constexpr (sizeof(Dependent<Value, N>) == 2) {
                unsigned wins = beats_pair<Dependent<Value, N>>(theirs, ours);
#pragma unroll
                for (int p = 0; p <= TAP; ++p)
                    part[p].word[w] = (later.part[p].word[w] & wins) | (part[p].word[w] & ~wins);
            } else {
                bool wins = beats(bit_cast<Dependent<Value, N>>(theirs), bit_cast<Dependent<Value, N>>(ours));
#pragma unroll
                for (int p = 0; p <= TAP; ++p) part[p].word[w] = wins ? later.part[p].word[w] : part[p].word[w];
            }
        }
    }

    // Adds `offset` to every tap.
    DEVICE Best shifted(int offset) const {
        Best best = *this;
#pragma unroll
        for (int w = 0; w < Lanes::WORDS; ++w)
            if (TRACK_TAPS) best.part[TAP].word[w] += Lanes::filled(1).word[w] * unsigned(offset);
        return best;
    }

    DEVICE Best unless_padding(bool) const { return *this; }

    DEVICE Pack<Value, N> values() const { return bit_cast<Pack<Value, N>>(part[VALUE]); }

    DEVICE Pack<Tap, N> taps() const {
        return Pack<Tap, N>::of([&](int lane) {
            bool none = FLOORED && part[VALUE][lane] == bit_cast<LaneTap>(lowest_finite());
            return none ? NO_TAP : Tap(part[TAP][lane]);
        });
    }
};

template <int N>
using Partial = Choice<AVERAGE, Sum<N>, Best<N>>;

// Whether any of these sums is not finite, at one instruction each.
template <int N, int COUNT>
DEVICE bool overflowed(const Sum<N> (&sums)[COUNT]) {
    if (!MAY_OVERFLOW) return false;
    Accumulator zero_or_nan = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
#pragma unroll
        for (int lane = 0; lane < N; ++lane)
            zero_or_nan = multiply_add(sums[i].total[lane], Accumulator(0), zero_or_nan);
    return zero_or_nan != zero_or_nan;
}

template <int N, int COUNT>
DEVICE bool overflowed(const Best<N> (&)[COUNT]) {
    return false;
}

// N finished outputs.
template <int N>
struct Result {
    Pack<Value, N> values;
    Pack<Tap, N> taps;

    template <class ScaleOf>
    DEVICE Result(const Sum<N>& sum, ScaleOf scale_of) : values(sum.scaled(scale_of).rounded()), taps{} {}

    template <class ScaleOf>
    DEVICE Result(const Best<N>& best, ScaleOf) : values(best.values()), taps(best.taps()) {}

    DEVICE void store_pack(Value* y, Tap* all_taps, int output) const {
        store(y + output, values);
        if (KEEP_TAPS) store(all_taps + output, taps);
    }
};

// The gradients of N windows, ready to be handed to their taps.
template <int N>
struct Share {
    Sum<N> amount;
    Pack<Tap, N> winners;

    DEVICE Share(Pack<Value, N> gradients, Pack<Tap, N> winners, bool exists = true)
        : amount(Sum<N>::of(gradients, exists)), winners(winners) {}

    DEVICE void add_if_winner(Sum<N>& cell, int tap) const {
#pragma unroll
        for (int lane = 0; lane < N; ++lane)
            if (winners[lane] == tap) cell.total[lane] = add(cell.total[lane], amount.total[lane]);
    }
};

// Averages have no taps to read.
template <int N>
DEVICE Pack<Tap, N> load_taps(const Tap* taps, int output) {
    return AVERAGE ? Pack<Tap, N>{} : load<N>(taps + output);
}

template <int N>
DEVICE void store_gradient(Value* address, Sum<N> sum) {
    if (ACCUMULATE) sum.merge(Sum<N>::of(load<N>(address)));
    store(address, sum.rounded());
}
