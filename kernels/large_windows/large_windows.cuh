// Windows whose geometry is known only at run time, each reduced by a team of threads.
#pragma once
#include "support/partial.cuh"

template <int N>
DEVICE Pack<Value, N> neutral() {
    return Pack<Value, N>::filled(AVERAGE ? Value{} : worst_value());
}

// One thread's part of a maximum. Parts interleave, so ties are settled by tap, not by merge order.
// That decides the sign of a zero too, so these kernels track taps even when they do not keep them.
struct alignas(2 * sizeof(Accumulator)) Winner {
    Accumulator value;
    int tap;

    DEVICE static Winner of(Value value, int tap) { return {cast<Accumulator>(value), tap}; }

    DEVICE Winner shifted(int taps) const { return {value, tap + taps}; }

    DEVICE void absorb(Winner other) {
        bool later = other.tap > tap;
        bool wins = beats(later ? other.value : value, later ? value : other.value) == later;
        value = wins ? other.value : value;
        tap = wins ? other.tap : tap;
    }

    // A window of -inf has no winner but its first real tap; padding was filled with -inf too.
    DEVICE void store_as(const Geometry& g, const int (&window)[RANK], Value* y, Tap* taps, int output) const {
        y[output] = cast<Value>(value);
        int first = 0;
#pragma unroll
        for (int a = 0; a < RANK; ++a) first = first * g.axis[a].taps + max(-g.axis[a].window(window[a]).begin, 0);
        if (KEEP_TAPS) taps[output] = beats(value, cast<Accumulator>(worst_value())) ? tap : first;
    }
};

// One thread's part of a mean. These windows are too large to read again, so a sum of shrunken terms is
// kept in case the plain one overflows.
struct alignas(2 * sizeof(Accumulator)) Total {
    Accumulator plain, shrunk;

    DEVICE static Total of(Value value, int) {
        Total total = {};
        total.take(value);
        return total;
    }

    DEVICE Total shifted(int) const { return *this; }

    DEVICE void take(Value value) {
        plain = add(plain, cast<Accumulator>(value));
        if (MAY_OVERFLOW) shrunk = multiply_add(cast<Accumulator>(value), Accumulator(SHRINK), shrunk);
    }

    DEVICE void absorb(Total other) {
        plain = add(plain, other.plain);
        if (MAY_OVERFLOW) shrunk = add(shrunk, other.shrunk);
    }

    DEVICE void store_as(const Geometry& g, const int (&window)[RANK], Value* y, Tap*, int output) const {
        bool overflowed = MAY_OVERFLOW && !is_finite(plain);
        Accumulator mean = g.scale(window).apply(overflowed ? shrunk : plain);
        y[output] = cast<Value>(overflowed ? multiply(mean, Accumulator(UNSHRINK)) : mean);
    }
};

using Candidate = Choice<AVERAGE, Total, Winner>;

DEVICE Candidate no_candidate() { return Candidate::of(neutral<1>()[0], 0); }

// What a thread has seen in N lanes. candidate(lane, first, step) is one of them, if visit v was to tap
// first + v * step.
template <int N>
struct SeenTotals {
    Total totals[N] = {};

    DEVICE void take(Pack<Value, N> values, int) {
#pragma unroll
        for (int lane = 0; lane < N; ++lane) totals[lane].take(values[lane]);
    }

    DEVICE void merge(const SeenTotals& later, int) {
#pragma unroll
        for (int lane = 0; lane < N; ++lane) totals[lane].absorb(later.totals[lane]);
    }

    DEVICE Total candidate(int lane, int, int) const { return totals[lane]; }
};

template <int N>
struct SeenBest {
    Best<N> best = Best<N>::of(neutral<N>());

    DEVICE void take(Pack<Value, N> values, int visit) {
        best.merge(Best<N>::of(values, true, Pack<LaneTap, N>::filled(visit)));
    }

    DEVICE void merge(const SeenBest& later, int visits_before) { best.merge(later.best.shifted(visits_before)); }

    DEVICE Winner candidate(int lane, int first, int step) const {
        return Winner::of(best.values()[lane], first + int(best.part[best.TAP][lane]) * step);
    }
};

template <int N>
using Seen = Choice<AVERAGE, SeenTotals<N>, SeenBest<N>>;

// Reduces read(0) to read(visits - 1). Loads go out BATCH at a time before any is used, so
// `read` is also asked past the end, and answers neutral() there.
template <int N, class Read>
DEVICE Seen<N> reduce_visits(int visits, Read read) {
    Seen<N> seen;
    for (int visit = 0; visit < visits; visit += BATCH) {
        Pack<Value, N> values[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; ++b) values[b] = read(visit + b);
#pragma unroll
        for (int b = 0; b < BATCH; ++b) seen.take(values[b], visit + b);
    }
    return seen;
}

// Leaves a team's result with its member 0. Members are `spacing` threads apart and their number
// is a power of two. Every thread of the block must call this.
template <int N>
DEVICE void reduce_team(Candidate (&mine)[N], int member, int members, int spacing) {
    Candidate* exchange = shared_at<Candidate>(0) + threadIdx.x;
    for (int half = members / 2; half > 0; half /= 2) {
        if (member >= half && member < 2 * half)
#pragma unroll
            for (int lane = 0; lane < N; ++lane) exchange[lane * blockDim.x] = mine[lane];
        __syncthreads();
        if (member < half)
#pragma unroll
            for (int lane = 0; lane < N; ++lane) mine[lane].absorb(exchange[lane * blockDim.x + half * spacing]);
    }
}
