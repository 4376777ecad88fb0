// A sum of finite values can overflow although their mean cannot, as with the usual fill values of rasters.
// Such a mean is taken from a sum of shrunken terms, which is of no use for tiny ones and so never comes first.
#pragma once
#include "support/geometry.cuh"

constexpr float SHRINK = 0x1p-64f, UNSHRINK = 0x1p64f;

DEVICE bool is_finite(Accumulator value) {
    Accumulator zero_or_nan = multiply(value, Accumulator(0));
    return zero_or_nan == zero_or_nan;
}

// The quotient of a shrunken sum, by one Newton step.
DEVICE Output unshrunk(double sum, Scale scale) {
    double inverse = cast<double>(scale.inverse), rough = sum * inverse;
    double exact = fma(fma(rough, -cast<double>(scale.divisor), sum), inverse, rough);
    return cast<Output>((exact == exact ? exact : rough) * UNSHRINK);
}

// Not unrolled, so that the rare case costs the usual one no registers.
template <class Mend>
DEVICE void mend_each(int count, Mend mend) {
#pragma unroll 1
    for (int i = 0; i < count; ++i) mend(i);
}

// The same for a whole block, if any of its threads needs it. It is a barrier either way.
template <class Mend>
DEVICE void mend_together(bool needed, int count, Mend mend) {
    if (!MAY_OVERFLOW) return __syncthreads();
    if (!__syncthreads_or(needed)) return;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) mend(i);
    __syncthreads();
}
