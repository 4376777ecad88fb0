// Where windows lie. The structs are filled by engine/cuda/structs.py, by field name.
//
// Arrays are dense, of shape (outer, *axes, inner). A cell is a position in the input. A tap is a
// position in a window, numbered row-major from the window's corner, padding included.
#pragma once
#include "support/pack.cuh"

// A run-time number that non-negative indices are divided by, with a multiply and a shift.
struct Divisor {
    Index value, multiplier, shift;

    DEVICE operator Index() const { return value; }

    DEVICE Index divide(Index n) const {
        if (sizeof(Index) == 8) return n / value;
        return (__umulhi(n, multiplier) + unsigned(n)) >> shift;
    }

    DEVICE Index divide_up(Index n) const { return divide(n + value - 1); }

    DEVICE Index remainder(Index n) const { return peel(n); }

    // Takes the fastest-varying coordinate off a flat index.
    DEVICE Index peel(Index& flat) const {
        Index rest = divide(flat), coordinate = flat - rest * value;
        flat = rest;
        return coordinate;
    }
};

struct Range {
    Index begin, end;

    DEVICE Index length() const { return end - begin; }
    DEVICE Index clamp(Index i) const { return min(max(i, begin), end - 1); }
    DEVICE bool holds(Index i) const { return i >= begin && i < end; }
    DEVICE Range within(Range other) const { return {max(begin, other.begin), min(end, other.end)}; }
};

// One pooled axis; geometry.py explains the fields.
struct Axis {
    Divisor size, count, taps, step, den, dilation;
    Index span, pad, phase;
    Range counted;  // the cells, padding among them or not, that count in an average's divisor

    DEVICE Range cells() const { return {0, size}; }
    DEVICE Range windows() const { return {0, count}; }

    // The cells from window o's first tap to its last, padding included.
    DEVICE Range window(Index o) const {
        Index origin = o * step + phase;
        return {den.divide(origin) - pad, den.divide_up(origin + span) - pad};
    }

    // The taps of window o that fall on `wanted`.
    DEVICE Range taps_on(Index o, Range wanted) const {
        Range whole = window(o), part = whole.within(wanted);
        return {dilation.divide_up(part.begin - whole.begin),
                dilation.divide_up(max(part.end - whole.begin, Index(0)))};
    }

    // The windows that reach into `wanted`; a dilated one may still step over it.
    DEVICE Range windows_over(Range wanted) const {
        Index low = (wanted.begin + pad) * den - phase - span, high = (wanted.end + pad) * den - phase;
        return {low < 0 ? 0 : step.divide(low) + 1, min(step.divide_up(high), count.value)};
    }
};

// Division by a window's divisor.
struct Scale {
    Accumulator divisor, inverse;

    DEVICE static Scale of(Accumulator divisor) { return {divisor, reciprocal(divisor)}; }

    // One Newton step makes the product the rounded quotient, so that the mean of ones is one.
    // Rounding to 16 bits hides the difference. The step turns infinities into NaN; they skip it.
    DEVICE Accumulator apply(Accumulator sum) const {
        Accumulator rough = multiply(sum, inverse);
        if (sizeof(Output) == 2) return rough;
        Accumulator exact = multiply_add(multiply_add(rough, -divisor, sum), inverse, rough);
        return exact == exact ? exact : rough;
    }
};

struct Geometry {
    Scale fixed_scale;  // valid if FIXED_DIVISOR: all windows have the same divisor
    Index outer;
    Divisor inner;
    Axis axis[RANK];

    DEVICE Scale scale(const Index (&window)[RANK]) const {
        if (FIXED_DIVISOR) return fixed_scale;
        Index divisor = 1;
#pragma unroll
        for (int a = 0; a < RANK; ++a) divisor *= axis[a].taps_on(window[a], axis[a].counted).length();
        return Scale::of(divisor);
    }
};

// For a window without a candidate: under darknet's rule, or one of only NaN when that is omitted.
constexpr Tap NO_TAP = Tap(-1);

DEVICE float quiet_nan() { return bit_cast<float>(0x7fc00000u); }

// Templates, since they exist only for floats.
template <class T = Value>
DEVICE T worst_value() {
    return cast<T>(bit_cast<float>(MINIMUM ? 0x7f800000u : 0xff800000u));
}
template <class T = Value>
DEVICE T lowest_finite() {
    using Bits = Unsigned<sizeof(T)>;
    return bit_cast<T>(Bits(bit_cast<Bits>(worst_value<T>()) - 1));
}

DEVICE Index global_thread() { return Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x); }
