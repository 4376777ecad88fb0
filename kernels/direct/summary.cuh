// Reductions whose gradient depends on the values: Lp norms, and averages that omit NaN. All in float64.
#pragma once
#include "direct/direct.cuh"
#include "support/overflow.cuh"

// What the gradient needs to know of a window. A cell's share is `weight`, times for a norm
// sign(x) * (|x| / largest) ** (p - 1).
struct Summary {
    double largest, weight;
};

// Also for 0 / 0 and inf / inf.
DEVICE double ratio(double part, double whole) { return part == whole ? 1 : part / whole; }

DEVICE double power(double base, double exponent) {
    return exponent == 1 ? base : exponent == 2 ? base * base : exponent == 0.5 ? sqrt(base) : pow(base, exponent);
}
