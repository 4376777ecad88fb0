// Number formats, and all of ndpool's inline PTX beside its plain C++ equivalent.
//
// CuPy compiles with flush-to-zero, under which `a > b` and `a + b` treat float32 subnormals as
// zero. PTX without the .ftz suffix does not, so kernels do their float32 arithmetic through here.
#pragma once

#ifdef __CUDA_ARCH__
#define PTX_LEVEL __CUDA_ARCH__
#else
#define PTX_LEVEL 0
#endif

#define DEVICE __device__ __forceinline__

struct Half {
    unsigned short bits;
};
struct BFloat16 {
    unsigned short bits;
};

// clang-format off
template <class T> constexpr bool IS_INTEGER = T(0.5) == T(0);
template <> constexpr bool IS_INTEGER<Half> = false;
template <> constexpr bool IS_INTEGER<BFloat16> = false;
// clang-format on

// Any byte but zero is true.
template <class T, class Offset>
DEVICE T element(const T* array, Offset at) {
    if constexpr (BOOL && IS_INTEGER<T>) return array[at] != 0;
    else return array[at];
}

template <class To, class From>
DEVICE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// ---- Arithmetic ----

DEVICE double add(double a, double b) { return a + b; }
DEVICE double multiply(double a, double b) { return a * b; }
DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
DEVICE double reciprocal(double a) { return 1 / a; }

// The rule of max pooling: a later value replaces the best so far if it is greater, or is NaN.
// With MINIMUM, less takes the place of greater, here and wherever kernels speak of maxima.
DEVICE bool beats(double later, double best) { return (MINIMUM ? later < best : later > best) || later != later; }
template <class Integer>
DEVICE bool beats(Integer later, Integer best) {
    return MINIMUM ? later < best : later > best;
}

#if PTX_LEVEL
DEVICE float add(float a, float b) {
    asm("add.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
DEVICE float multiply(float a, float b) {
    asm("mul.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
DEVICE float multiply_add(float a, float b, float c) {
    asm("fma.rn.f32 %0, %0, %1, %2;" : "+f"(a) : "f"(b), "f"(c));
    return a;
}
DEVICE float reciprocal(float a) { return __frcp_rn(a); }
DEVICE bool beats(float later, float best) {
    unsigned wins;
    asm("{ .reg .pred p; setp.nan.f32 p, %1, %1; setp.gt.or.f32 p, %2, %3, p; selp.u32 %0, 1, 0, p; }"
        : "=r"(wins)
        : "f"(later), "f"(MINIMUM ? best : later), "f"(MINIMUM ? later : best));
    return wins;
}
#else
DEVICE float add(float a, float b) { return a + b; }
DEVICE float multiply(float a, float b) { return a * b; }
DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE float reciprocal(float a) { return 1 / a; }
DEVICE bool beats(float later, float best) { return (MINIMUM ? later < best : later > best) || later != later; }
#endif

// ---- Conversions: `convert(from, to)` rounds to nearest, ties to even ----

DEVICE void convert(float from, float& to) { to = from; }
DEVICE void convert(double from, double& to) { to = from; }
DEVICE void convert(BFloat16 from, float& to) { to = bit_cast<float>(unsigned(from.bits) << 16); }

#if PTX_LEVEL
DEVICE void convert(float from, double& to) { asm("cvt.f64.f32 %0, %1;" : "=d"(to) : "f"(from)); }
DEVICE void convert(double from, float& to) { asm("cvt.rn.f32.f64 %0, %1;" : "=f"(to) : "d"(from)); }
DEVICE void convert(Half from, float& to) { asm("cvt.f32.f16 %0, %1;" : "=f"(to) : "h"(from.bits)); }
DEVICE void convert(float from, Half& to) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(from)); }
#else
DEVICE void convert(float from, double& to) { to = from; }
DEVICE void convert(double from, float& to) { to = float(from); }
DEVICE void convert(Half from, float& to) { to = bit_cast<_Float16>(from); }
DEVICE void convert(float from, Half& to) { to = bit_cast<Half>(_Float16(from)); }
#endif

DEVICE void convert(float from, BFloat16& to) {
#if PTX_LEVEL >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(from));
#else
    unsigned bits = bit_cast<unsigned>(from);
    to.bits = from != from ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// Keeps two bits more than a Half, the last set if any is dropped. So a float holds it, and makes no false tie.
DEVICE double rounded_to_odd(double value) {
    constexpr long long DROPPED = (1ll << 40) - 1;
    long long bits = bit_cast<long long>(value);
    return bit_cast<double>((bits | ((bits & DROPPED) + DROPPED)) & ~DROPPED);
}

// From integers; and between float64 and the 16-bit formats, by way of float32.
template <class From, class To>
DEVICE void convert(From from, To& to) {
    if constexpr (IS_INTEGER<From> || IS_INTEGER<To>) {
        to = To(from);
    } else {
        float between;
        if constexpr (sizeof(From) == 8) from = rounded_to_odd(from);
        convert(from, between);
        convert(between, to);
    }
}

template <class To, class From>
DEVICE To cast(From from) {
    To to;
    convert(from, to);
    return to;
}

// ---- Pairs of 16-bit values in one register, the first in the low half ----

template <class T>
DEVICE unsigned round_pair(float low, float high) {
    return cast<T>(low).bits | unsigned(cast<T>(high).bits) << 16;
}

// `beats` for both halves: each half of the result is all ones or all zeros.
template <class T>
DEVICE unsigned beats_pair(unsigned later, unsigned best) {
    auto half = [](unsigned pair, int shift) { return cast<float>(T{(unsigned short)(pair >> shift)}); };
    return (beats(half(later, 0), half(best, 0)) ? 0xffffu : 0) |
           (beats(half(later, 16), half(best, 16)) ? 0xffff0000u : 0);
}

#define PTX_ROUND_PAIR(T, type)                                                    \
    template <>                                                                    \
    DEVICE unsigned round_pair<T>(float low, float high) {                         \
        unsigned pair;                                                             \
        asm("cvt.rn." type ".f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
        return pair;                                                               \
    }
#define PTX_BEATS_PAIR(T, type)                                           \
    template <>                                                           \
    DEVICE unsigned beats_pair<T>(unsigned later, unsigned best) {        \
        unsigned greater, nan;                                            \
        asm("set.gt.u32." type " %0, %1, %2;"                             \
            : "=r"(greater)                                               \
            : "r"(MINIMUM ? best : later), "r"(MINIMUM ? later : best));  \
        asm("set.nan.u32." type " %0, %1, %1;" : "=r"(nan) : "r"(later)); \
        return greater | nan;                                             \
    }
#if PTX_LEVEL
PTX_BEATS_PAIR(Half, "f16x2")
#endif
#if PTX_LEVEL >= 800
PTX_ROUND_PAIR(Half, "f16x2")
PTX_ROUND_PAIR(BFloat16, "bf16x2")
#endif
#if PTX_LEVEL >= 900
PTX_BEATS_PAIR(BFloat16, "bf16x2")
#endif

// ---- 16-byte copies from global to shared memory that do not occupy registers ----

struct alignas(16) Chunk {
    unsigned word[4];
};

#if PTX_LEVEL >= 800
DEVICE void start_copy(Chunk* shared, const Chunk* global) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(shared))),
                 "l"(global)
                 : "memory");
}
DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#else
DEVICE void start_copy(Chunk* shared, const Chunk* global) { *shared = *global; }
DEVICE void finish_copies() {}
#endif
