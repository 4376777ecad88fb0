// Lp norms, and averages that omit NaN. One thread owns one output element and reads its window.
// With SUMMARISE it stores the window's Summary in place of its value.
#include "direct/summary.cuh"

struct Outcome {
    double value;
    Summary summary;
};

DEVICE Outcome mean_without_nan(const Value* x, const Window& window) {
    double sum = 0, shrunk = 0, nans = 0;
    bool any = false;
    window.for_each_tap([&](Index input, Index) {
        double value = cast<double>(element(x, input));
        if (value == value) sum += value, shrunk += value * SHRINK, any = true;
        else ++nans;
    });
    double divisor = window.g.scale(window.at).divisor - (OWN_DIVISOR ? nans : 0);
    double mean = MAY_OVERFLOW && !is_finite(sum) ? shrunk / divisor * UNSHRINK : sum / divisor;
    return {any ? mean : cast<double>(quiet_nan()), {0, 1 / divisor}};
}

// Powers are taken of ratios to the largest magnitude, so that none overflows.
DEVICE Outcome norm(const Value* x, const Window& window, double p) {
    double largest = 0, sum = 0;
    window.for_each_tap([&](Index input, Index) {
        double magnitude = fabs(cast<double>(element(x, input)));
        if (beats(magnitude, largest)) largest = magnitude;
    });
    double unit = p == 1 ? 1 : largest;
    window.for_each_tap(
        [&](Index input, Index) { sum += power(ratio(fabs(cast<double>(element(x, input))), unit), p); });
    return {largest == 0 ? 0 : unit * power(sum, 1 / p), {largest, pow(sum, 1 / p - 1)}};
}

extern "C" __global__ void summary_forward(const Value* __restrict__ x, Output* __restrict__ y,
                                           double* __restrict__ summaries, Geometry g, Index outputs, double p) {
    Index output = global_thread();
    if (output >= outputs) return;
    Window window(g, output);
    Outcome outcome = AVERAGE ? mean_without_nan(x, window) : norm(x, window, p);
    if (SUMMARISE) reinterpret_cast<Summary*>(summaries)[output] = outcome.summary;
    else y[output] = cast<Output>(outcome.value);
}
