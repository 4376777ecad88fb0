// A State stands for part of one window, whatever the reduction and the dtype. For a gradient it stands for some of
// the windows over one cell. The default one is empty.
#pragma once
#include "statistics/merging.cuh"

// Templates, since each exists only for some types.
template <class Key = Choice<IS_INTEGER<Value>, Value, Accumulator>>
struct Extremum {
    Key best = worst();
    Index tap = -1;

    DEVICE static Key worst() {
        if constexpr (IS_INTEGER<Key>) {
            using Bits = Unsigned<sizeof(Key)>;
            Bits highest = Bits(-1) >> (Key(-1) < Key(1));
            return Key(MINIMUM ? highest : Bits(~highest));
        } else {
            using Float = Dependent<Value, sizeof(Key)>;
            if (OMIT_NAN) return cast<Key>(quiet_nan());
            return cast<Key>(FLOORED ? lowest_finite<Float>() : worst_value<Float>());
        }
    }

    DEVICE static Extremum of(const Ends&, Value value, Index) {
        Key key = cast<Key>(value);
        bool is_candidate = FLOORED ? key == key && beats(key, worst()) : !OMIT_NAN || key == key;
        return is_candidate ? Extremum{key, 0} : Extremum{};
    }

    DEVICE void merge(const Extremum& later) {
        bool is_empty = TRACK_TAPS ? tap < 0 : OMIT_NAN && best != best;
        bool is_rival = TRACK_TAPS ? later.tap >= 0 : !OMIT_NAN || later.best == later.best;
        if (is_empty || (is_rival && beats(later.best, best))) *this = later;
    }

    DEVICE void shift(Index taps) { tap += tap < 0 ? 0 : taps; }

    template <class Visit>
    DEVICE void each_field(Visit visit) {
        visit(best);
        if (TRACK_TAPS) visit(tap);
    }

    DEVICE void finish(const Ends& ends, Index at, Scale) const {
        ends.results[at] = cast<Output>(best);
        if (KEEP_TAPS) ends.taps[at] = Tap(tap);
    }
};

template <class Number = Accumulator>
struct Total {
    Number sum = 0, shrunk = 0;  // see overflow.cuh
    Index nans = 0, others = 0;

    DEVICE static Total of(const Ends&, Value value, Index) {
        Number term = cast<Number>(value);
        if (OMIT_NAN && term != term) return {0, 0, 1, 0};
        return {term, multiply(term, Number(SHRINK)), 0, 1};
    }

    DEVICE void merge(const Total& later) {
        *this = {add(sum, later.sum), add(shrunk, later.shrunk), nans + later.nans, others + later.others};
    }

    DEVICE void shift(Index) {}

    template <class Visit>
    DEVICE void each_field(Visit visit) {
        visit(sum);
        if (MAY_OVERFLOW) visit(shrunk);
        if (OMIT_NAN) visit(nans), visit(others);
    }

    DEVICE void finish(const Ends& ends, Index at, Scale scale) const {
        if (OMIT_NAN && OWN_DIVISOR) scale = Scale::of(add(scale.divisor, Number(-nans)));
        if (SUMMARISE) ends.summarised[at] = {0, cast<double>(scale.inverse)};
        else if (OMIT_NAN && others == 0) ends.results[at] = cast<Output>(quiet_nan());
        else if (MAY_OVERFLOW && !is_finite(sum)) ends.results[at] = unshrunk(cast<double>(shrunk), scale);
        else ends.results[at] = cast<Output>(scale.apply(sum));
    }
};

// The largest magnitude m, and the sum of (|x| / m) ** p. Neither can overflow.
struct Powers {
    double largest = 0, sum = 0, p = 1;

    DEVICE static Powers of(const Ends& ends, Value value, Index) { return {fabs(cast<double>(value)), 1, ends.p}; }

    DEVICE void merge(Powers later) {
        if (beats(later.largest, largest)) {
            Powers lesser = *this;
            largest = later.largest, sum = later.sum, later = lesser;
        }
        sum += later.sum * power(ratio(later.largest, largest), p);
    }

    DEVICE void shift(Index) {}

    template <class Visit>
    DEVICE void each_field(Visit visit) {
        visit(largest), visit(sum);
    }

    DEVICE void finish(const Ends& ends, Index at, Scale) const {
        if (SUMMARISE) ends.summarised[at] = {largest, pow(sum, 1 / p - 1)};
        else ends.results[at] = cast<Output>(largest == 0 ? 0 : largest * power(sum, 1 / p));
    }
};

// For a norm, the shares are scaled to the least of their windows' largest magnitudes.
template <class Number = Accumulator>
struct Shares {
    Number sum = 0;
    double least = cast<double>(bit_cast<float>(0x7f800000u)), p = 1;

    DEVICE static Shares of(const Ends& ends, Value dy, Index window) {
        if (AVERAGE && !OMIT_NAN) return {ends.g.scale(Window(ends.g, window).at).apply(cast<Number>(dy))};
        Summary summary = ends.summaries[window];
        return {cast<Number>(cast<double>(dy) * summary.weight), summary.largest, ends.p};
    }

    DEVICE Number scaled_to(double magnitude) const {
        if (AVERAGE || p == 1) return sum;
        return cast<double>(sum) == 0 ? sum : cast<Number>(cast<double>(sum) * power(ratio(magnitude, least), p - 1));
    }

    DEVICE void merge(const Shares& later) {
        double lesser = later.least < least ? later.least : least;
        sum = add(scaled_to(lesser), later.scaled_to(lesser)), least = lesser;
    }

    DEVICE void shift(Index) {}

    template <class Visit>
    DEVICE void each_field(Visit visit) {
        visit(sum);
        if (!AVERAGE) visit(least);
    }

    DEVICE void finish(const Ends& ends, Index at, Scale) const {
        Number total = sum;
        if (!AVERAGE || OMIT_NAN) {
            double cell = cast<double>(ends.x[at]);
            total = (AVERAGE ? cell != cell : cell == 0) ? 0 : scaled_to(fabs(cell)) * (!AVERAGE && cell < 0 ? -1 : 1);
        }
        ends.results[at] = cast<Output>(ACCUMULATE ? add(total, cast<Number>(ends.results[at])) : total);
    }
};

using Average = Choice<WEIGHTED, WeightedMean<>, Choice<IS_INTEGER<Output>, RoundedMean<>, Total<>>>;
using Statistic = Choice<VARIANCE, Deviations, Choice<TALLY, Tally, Choice<SUM, ExactSum<>, Extremum<>>>>;
using Pooled = Choice<AVERAGE, Average, Choice<NORM, Powers, Statistic>>;
using State = Choice<BACKWARD, Shares<>, Choice<AMONG_PRESENT, Present<Pooled>, Pooled>>;

template <class S = State>
DEVICE S empty_state(const Ends& ends) {
    S state;
    if constexpr (NORM && sizeof(S)) state.p = ends.p;
    return state;
}

// In memory, `count` states are an array for each field. The widest come first, which keeps all aligned.
template <class Visit>
DEVICE void each_stored_field(State& state, Index count, Index at, Visit visit) {
    long long start = 0;
#pragma unroll
    for (int size = 8; size > 0; size /= 2)
        state.each_field([&](auto& field) {
            if (sizeof field != size) return;
            visit(field, start + (long long)at * size);
            start += (long long)count * size;
        });
}

template <class T>
DEVICE void load_field(T& field, const unsigned char* address) {
    field = *reinterpret_cast<const T*>(address);
}

template <class T>
DEVICE void store_field(T field, unsigned char* address) {
    *reinterpret_cast<T*>(address) = field;
}

DEVICE State load_state(const Ends& ends, const unsigned char* states, Index count, Index at) {
    State state = empty_state(ends);
    each_stored_field(state, count, at, [&](auto& field, long long offset) { load_field(field, states + offset); });
    return state;
}

DEVICE void store_state(State state, unsigned char* states, Index count, Index at) {
    each_stored_field(state, count, at, [&](auto& field, long long offset) { store_field(field, states + offset); });
}
