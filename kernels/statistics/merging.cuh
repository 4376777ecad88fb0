// The states of the statistics that can be found axis by axis; see any_reduction/states.cuh.
#pragma once
#include "any_reduction/ends.cuh"

// A sum of integers, which wraps around as NumPy's does.
template <class Integer = Value>
struct ExactSum {
    Word64 sum = 0;

    DEVICE static ExactSum of(const Ends&, Integer value, Index) { return {Word64(value)}; }
    DEVICE void merge(const ExactSum& later) { sum += later.sum; }
    DEVICE void shift(Index) {}
    template <class Visit>
    DEVICE void each_field(Visit visit) {
        visit(sum);
    }
    DEVICE void finish(const Ends& ends, Index at, Scale) const {
        ends.results[at] = Dependent<Output, sizeof(Integer)>(sum);
    }
};

// The mean of integers, rounded half to even. Wide ones are added in halves, and divided as by hand.
template <class Integer = Value>
struct RoundedMean {
    static constexpr bool IN_HALVES = sizeof(Integer) > 2;
    static constexpr long long BIAS = Integer(-1) < Integer(1) ? 1ll << 31 : 0;  // keeps `high` from being negative
    long long low = 0, high = 0;

    DEVICE static RoundedMean of(const Ends&, Integer value, Index) {
        if (!IN_HALVES) return {(long long)value, 0};
        Word64 bits = value;
        return {(long long)(bits & 0xffffffffu), (long long)((bits + (Word64(BIAS) << 32)) >> 32) - BIAS};
    }
    DEVICE void merge(const RoundedMean& later) { low += later.low, high += later.high; }
    DEVICE void shift(Index) {}
    template <class Visit>
    DEVICE void each_field(Visit visit) {
        visit(low);
        if (IN_HALVES) visit(high);
    }
    DEVICE void finish(const Ends& ends, Index at, Scale scale) const {
        if (!IN_HALVES) return void(ends.results[at] = Integer(rint(low / double(scale.divisor))));
        Word64 count = scale.divisor, upper = Word64(high + (low >> 32)) + BIAS * count;
        Word64 lower = (upper % count << 32) + (low & 0xffffffffu), whole = lower / count;
        ends.results[at] = Integer(((upper / count - BIAS) << 32) + whole + (2 * (lower % count) + whole % 2 > count));
    }
};

template <class Result = Output>
struct WeightedMean {
    double sum = 0, shrunk = 0, weights = 0;  // see overflow.cuh

    DEVICE static WeightedMean of(const Ends& ends, Value value, Index input) {
        double term = cast<double>(value), weight = ends.cells.weight(input);
        return {term * weight, term * SHRINK * weight, weight};
    }
    DEVICE void merge(const WeightedMean& later) { sum += later.sum, shrunk += later.shrunk, weights += later.weights; }
    DEVICE void shift(Index) {}
    template <class Visit>
    DEVICE void each_field(Visit visit) {
        visit(sum), visit(weights);
        if (MAY_OVERFLOW) visit(shrunk);
    }
    DEVICE void finish(const Ends& ends, Index at, Scale) const {
        double mean = MAY_OVERFLOW && sum - sum != 0 ? shrunk / weights * UNSHRINK : sum / weights;
        if (weights == 0 || (IS_INTEGER<Result> && mean != mean)) return ends.cells.blank(ends.results, ends.taps, at);
        if constexpr (IS_INTEGER<Result>) {
            Result high = BOOL ? 1 : Unsigned<sizeof(Result)>(-1) >> (Result(-1) < Result(1));
            Result low = Result(-1) < Result(1) ? ~high : 0;
            ends.results[at] = mean >= double(high) ? high : mean <= double(low) ? low : Result(rint(mean));
        } else {
            ends.results[at] = cast<Result>(mean);
        }
    }
};

// Chan's merge, which adds only squares. The mean is kept apart from one cell, so that an offset costs no digits.
struct Deviations {
    double squares = 0, mean = 0, pivot = 0, count = 0;

    DEVICE static Deviations of(const Ends&, Value value, Index) {
        double cell = cast<double>(value);
        return {cell - cell, 0, cell, 1};  // NaN for an infinity
    }
    DEVICE void merge(const Deviations& later) {
        if (count == 0) return void(*this = later);
        if (later.count == 0) return;
        double step = (later.pivot - pivot) + (later.mean - mean), moved = step * (later.count / (count + later.count));
        squares += later.squares + count * moved * step, mean += moved, count += later.count;
    }
    DEVICE void shift(Index) {}
    template <class Visit>
    DEVICE void each_field(Visit visit) {
        visit(squares), visit(mean), visit(pivot), visit(count);
    }
    DEVICE void finish(const Ends& ends, Index at, Scale) const {
        double variance = squares / (count - ends.cells.rule.parameter);
        ends.results[at] = cast<Output>(ROOT ? sqrt(variance) : variance);
    }
};

// How many cells are present, their weight, or how far their quantile lies from the lower of its two cells.
struct Tally {
    double weights = 0;

    DEVICE static Tally of(const Ends& ends, Value, Index input) { return {WEIGHTED ? ends.cells.weight(input) : 0}; }
    DEVICE void merge(const Tally& later) { weights += later.weights; }
    DEVICE void shift(Index) {}
    template <class Visit>
    DEVICE void each_field(Visit visit) {
        if (WEIGHTED) visit(weights);
    }
    DEVICE void finish(const Ends& ends, Index at, Scale scale) const {
        double count = cast<double>(scale.divisor), place = __dmul_rn(count - 1, ends.cells.rule.parameter);
        ends.results[at] = cast<Output>(WEIGHTED ? weights : FRACTION ? place - floor(place) : count);
    }
};

// Any of them, among the cells that are present.
template <class Inner>
struct Present {
    Inner inner;
    Index count = 0;

    DEVICE static Present of(const Ends& ends, Value value, Index input) {
        return ends.cells.holds(value, input) ? Present{Inner::of(ends, value, input), 1} : Present{};
    }
    DEVICE void merge(const Present& later) { inner.merge(later.inner), count += later.count; }
    DEVICE void shift(Index taps) { inner.shift(taps); }
    template <class Visit>
    DEVICE void each_field(Visit visit) {
        inner.each_field(visit), visit(count);
    }
    DEVICE void finish(const Ends& ends, Index at, Scale scale) const {
        if (count < ends.cells.rule.least) ends.cells.blank(ends.results, ends.taps, at);
        else inner.finish(ends, at, OWN_DIVISOR ? Scale::of(count) : scale);
    }
};
