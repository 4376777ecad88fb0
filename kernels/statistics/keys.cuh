// Values as unsigned integers in the same order, and the quantiles between them. The two zeros have one key. So have
// all NaNs, and only that of a missing cell is higher.
#pragma once
#include "statistics/presence.cuh"

using Key = Unsigned<larger(sizeof(Value), 4)>;
constexpr Key SIGN = Key(1) << (8 * sizeof(Value) - 1), MISSING = SIGN - 1 + SIGN, NAN_KEY = MISSING - 1;

template <class T>
DEVICE Key to_key(T value) {
    Key bits = bit_cast<Unsigned<sizeof(T)>>(value), size = bits & (SIGN - 1);
    if constexpr (IS_INTEGER<T>) return T(-1) < T(1) ? bits ^ SIGN : bits;
    else return size > (bit_cast<Unsigned<sizeof(T)>>(worst_value<T>()) & (SIGN - 1)) ? NAN_KEY
                : bits & SIGN                                                         ? SIGN - size
                                                                                      : SIGN + size;
}

template <class T = Value>
DEVICE T from_key(Key key) {
    if constexpr (IS_INTEGER<T>) return from_bits<T>(T(-1) < T(1) ? key ^ SIGN : key);
    else return from_bits<T>(key >= SIGN ? key - SIGN : (SIGN - key) | SIGN);
}

DEVICE bool is_nan(Key key) { return !IS_INTEGER<Value> && key == NAN_KEY; }

// The ranks of the two cells that a quantile lies between, and how far from the first. The others select `lower`.
struct Place {
    Index lower, higher;
    double fraction;

    DEVICE Place(Index count, bool has_nan, double q) {
        double place = has_nan ? count - 1 : __dmul_rn(count - 1, q);  // never fused, so that it is NumPy's
        lower = Index(place), fraction = place - lower, higher = lower + (fraction > 0);
        if (HIGHER) lower = higher;
    }
    template <class Result = Output>
    DEVICE Result between(Key low, Key high) const {
        if constexpr (LINEAR) {
            double a = cast<double>(from_key(low)), b = cast<double>(from_key(high));
            return cast<Result>(low == high ? a : a * (1 - fraction) + b * fraction);
        } else {
            return from_key<Result>(low);
        }
    }
};
