// Windows whose geometry is known only at run time, each reduced by a team of threads.
#pragma once
#include "support/partial.cuh"

template <int N>
DEVICE Pack<Value, N> neutral() {
    return Pack<Value, N>::filled(AVERAGE ? Value{} : worst_value());
}

// One thread's part of one window. Parts interleave, so ties are settled by tap, not by merge order.
// That decides the sign of a zero too, so these kernels track taps even when they do not keep them.
struct alignas(2 * sizeof(Accumulator)) Candidate {
    Accumulator value;
    int tap;

    DEVICE static Candidate none() { return {cast<Accumulator>(neutral<1>()[0]), 0}; }

    DEVICE void absorb(Candidate other) {
        if (AVERAGE) {
            value = add(value, other.value);
        } else {
            bool later = other.tap > tap;
            bool wins = beats(later ? other.value : value, later ? value : other.value) == later;
            value = wins ? other.value : value;
            tap = wins ? other.tap : tap;
        }
    }

    // A window of -inf has no winner but its first real tap; padding was filled with -inf too.
    DEVICE void store_as(const Geometry& g, const int (&window)[RANK], Value* y, Tap* taps, int output) const {
        y[output] = cast<Value>(AVERAGE ? g.scale(window).apply(value) : value);
        int first = 0;
#pragma unroll
        for (int a = 0; a < RANK; ++a) first = first * g.axis[a].taps + max(-g.axis[a].window(window[a]).begin, 0);
        if (KEEP_TAPS) taps[output] = beats(value, none().value) ? tap : first;
    }
};

// One lane of a Partial whose taps count a thread's visits: visit v was to tap first + v * step.
template <int N>
DEVICE Candidate candidate(const Sum<N>& sum, int lane, int, int) {
    return {sum.total[lane], 0};
}

template <int N>
DEVICE Candidate candidate(const Best<N>& best, int lane, int first, int step) {
    return {cast<Accumulator>(best.values()[lane]), first + int(best.part[best.TAP][lane]) * step};
}

// Reduces read(0) to read(visits - 1). Loads go out BATCH at a time before any is used, so
// `read` is also asked past the end, and answers neutral() there.
template <int N, class Read>
DEVICE Partial<N> reduce_visits(int visits, Read read) {
    Partial<N> partial = Partial<N>::of(neutral<N>());
    for (int visit = 0; visit < visits; visit += BATCH) {
        Pack<Value, N> values[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; ++b) values[b] = read(visit + b);
#pragma unroll
        for (int b = 0; b < BATCH; ++b)
            partial.merge(Partial<N>::of(values[b], true, Pack<LaneTap, N>::filled(visit + b)));
    }
    return partial;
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
