// Quantiles and modes of large windows. One block owns one output element, and its threads take the cells in turn.
#include "statistics/counting.cuh"

struct Block : Window {
    using Window::Window;
    DEVICE bool leads() const { return threadIdx.x == 0; }

    template <class Visit>
    DEVICE void for_each_tap(Visit visit) const {
        Range real[RANK];
        Index total = 1;
#pragma unroll
        for (int a = 0; a < RANK; ++a) real[a] = g.axis[a].taps_on(at[a], g.axis[a].cells()), total *= real[a].length();
        for (Index number = threadIdx.x; number < total; number += blockDim.x) {
            Index rest = number, tap = 0, spacing = 1;
#pragma unroll
            for (int a = RANK - 1; a >= 0; --a) {
                tap += (real[a].begin + (a ? rest % real[a].length() : rest)) * spacing;
                rest /= real[a].length(), spacing *= g.axis[a].taps;
            }
            visit(cell_of(tap, outer) * g.inner + inner, tap);
        }
    }

    template <class T, class Merge>
    DEVICE T over_block(T own, Merge merge) const {
        T* parts = shared_at<T>(0);
        parts[threadIdx.x] = own;
        for (int half = blockDim.x / 2; half > 0; half /= 2) {
            __syncthreads();
            if (threadIdx.x < half) parts[threadIdx.x] = merge(parts[threadIdx.x], parts[threadIdx.x + half]);
        }
        __syncthreads();
        T whole = parts[0];
        __syncthreads();
        return whole;
    }
    DEVICE Index sum(Index own) const {
        return over_block(own, [](Index a, Index b) { return a + b; });
    }
    DEVICE Key lowest(Key own) const {
        return over_block(own, [](Key a, Key b) { return a < b ? a : b; });
    }
};

extern "C" __global__ void rank_teams(const Value* __restrict__ x, Output* __restrict__ y, Tap* __restrict__ taps,
                                      const unsigned char* __restrict__ where, const Weight* __restrict__ weights,
                                      Geometry g, Rule rule, Index outputs) {
    Counting<Block>{Block(g, blockIdx.x), x, {rule, where, weights}}.finish(y, taps, blockIdx.x);
}
