// A Pack is N neighbouring elements, its lanes, which move to and from memory in one access.
#pragma once
#include "support/scalars.cuh"

// clang-format off
template <int BYTES> struct UnsignedOf;
template <> struct UnsignedOf<1> { using Type = unsigned char; };
template <> struct UnsignedOf<2> { using Type = unsigned short; };
template <> struct UnsignedOf<4> { using Type = unsigned; };
template <> struct UnsignedOf<8> { using Type = unsigned long long; };
// clang-format on
template <int BYTES>
using Unsigned = typename UnsignedOf<BYTES>::Type;

// T, but looked at only once N is known, so that `if constexpr` can discard code that T does not fit.
template <class T, int N>
struct DependentOn {
    using Type = T;
};
template <class T, int N>
using Dependent = typename DependentOn<T, N>::Type;

// clang-format off
template <bool CONDITION, class Yes, class No> struct ChoiceOf { using Type = Yes; };
template <class Yes, class No> struct ChoiceOf<false, Yes, No> { using Type = No; };
// clang-format on
template <bool CONDITION, class Yes, class No>
using Choice = typename ChoiceOf<CONDITION, Yes, No>::Type;

__device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }
__device__ constexpr int larger(int a, int b) { return a < b ? b : a; }

// Lanes are kept in whole words, so that narrow types stay packed in registers.
template <class T, int N>
struct alignas(smaller(sizeof(T) * N, 16)) Pack {
    using Bits = Unsigned<sizeof(T)>;
    using Word = Unsigned<smaller(sizeof(T) * N, larger(sizeof(T), 4))>;
    static constexpr int PER_WORD = sizeof(Word) / sizeof(T);
    static constexpr int WORDS = N / PER_WORD;

    Word word[WORDS];

    DEVICE T operator[](int lane) const {
        return bit_cast<T>(Bits(word[lane / PER_WORD] >> 8 * sizeof(T) * (lane % PER_WORD)));
    }

    DEVICE void set(int lane, T value) {
        int shift = 8 * sizeof(T) * (lane % PER_WORD);
        Word& home = word[lane / PER_WORD];
        home = (home & ~(Word(Bits(-1)) << shift)) | Word(bit_cast<Bits>(value)) << shift;
    }

    // The pack whose lane j is element(j).
    template <class Element>
    DEVICE static Pack of(Element element) {
        Pack pack{};
#pragma unroll
        for (int lane = 0; lane < N; ++lane) pack.set(lane, element(lane));
        return pack;
    }

    DEVICE static Pack filled(T value) {
        return of([&](int) { return value; });
    }
};

template <int N, class T>
DEVICE Pack<T, N> load(const T* address) {
    return *reinterpret_cast<const Pack<T, N>*>(address);
}

template <class T, int N>
DEVICE void store(T* address, Pack<T, N> pack) {
    *reinterpret_cast<Pack<T, N>*>(address) = pack;
}

template <class T, int N>
DEVICE Pack<T, N> choose(bool condition, Pack<T, N> yes, Pack<T, N> no) {
#pragma unroll
    for (int w = 0; w < yes.WORDS; ++w) yes.word[w] = condition ? yes.word[w] : no.word[w];
    return yes;
}

// All shared memory is this one array, sized by the plan.
extern __shared__ Chunk shared_memory[];

template <class T>
DEVICE T* shared_at(int byte_offset) {
    return reinterpret_cast<T*>(reinterpret_cast<char*>(shared_memory) + byte_offset);
}
