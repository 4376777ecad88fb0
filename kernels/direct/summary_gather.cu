// The gradient of summary_forward.cu. One thread owns one element of dx and visits the windows
// over it in a fixed order.
#include "direct/summary.cuh"

extern "C" __global__ void summary_gather(const Value* __restrict__ dy, const Tap*, Value* __restrict__ dx,
                                          const double* __restrict__ summaries, const Value* __restrict__ x,
                                          Geometry g, Index inputs, double p) {
    Index input = global_thread();
    if (input >= inputs) return;
    double value = cast<double>(x[input]), sum = 0;
    if (AVERAGE ? value == value : value != 0) {
        Cell(g, input).for_each_window([&](Index output, Index, const Index(&)[RANK]) {
            Summary window = reinterpret_cast<const Summary*>(summaries)[output];
            double slope = AVERAGE || p == 1 ? 1 : power(ratio(fabs(value), window.largest), p - 1);
            sum += cast<double>(dy[output]) * window.weight * slope;
        });
        if (!AVERAGE && value < 0) sum = -sum;
    }
    dx[input] = cast<Value>(ACCUMULATE ? sum + cast<double>(dx[input]) : sum);
}
