// Which cells are present, their weights, and what an empty window gives.
#pragma once
#include "direct/direct.cuh"

using Word64 = unsigned long long;

// The input's dimensions are merged wherever `where` and `weights` allow. A stride of zero broadcasts.
struct Rule {
    Word64 nodata, blank;  // the bits of a Value and of an Output
    double parameter;      // a quantile's q, or a variance's correction
    Index least;           // cells of a window that is not empty
    Divisor size[DIMS];
    Index where_stride[DIMS], weight_stride[DIMS];
};

template <class T>
DEVICE T from_bits(Word64 bits) {
    return bit_cast<T>(Unsigned<sizeof(T)>(bits));
}

// Floats as float64, where comparisons do not flush subnormals.
template <class T>
DEVICE auto comparable(T value) {
    if constexpr (IS_INTEGER<T>) return value;
    else return cast<double>(value);
}

struct Presence {
    const Rule& rule;
    const unsigned char* where;
    const Weight* weights;

    DEVICE Index offset(Index input, const Index (&stride)[DIMS]) const {
        Index total = 0;
#pragma unroll
        for (int d = DIMS - 1; d > 0; --d) total += rule.size[d].peel(input) * stride[d];
        return total + input * stride[0];
    }
    DEVICE bool holds(Value value, Index input) const {
        if (SKIPS_NAN && comparable(value) != comparable(value)) return false;
        if (NODATA && comparable(value) == comparable(from_bits<Value>(rule.nodata))) return false;
        return !WHERE || where[offset(input, rule.where_stride)];
    }
    DEVICE double weight(Index input) const { return cast<double>(weights[offset(input, rule.weight_stride)]); }

    DEVICE void blank(Output* results, Tap* taps, Index at) const {
        results[at] = from_bits<Output>(rule.blank);
        if (KEEP_TAPS) taps[at] = NO_TAP;
    }
};
