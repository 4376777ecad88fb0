// Quantiles and modes, for any windows. One thread owns one output element, and reads its window once for each bit of
// a quantile, or twice for each distinct value of a mode.
#include "statistics/counting.cuh"

struct Alone : Window {
    using Window::Window;
    DEVICE bool leads() const { return true; }
    DEVICE Index sum(Index own) const { return own; }
    DEVICE Key lowest(Key own) const { return own; }
};

extern "C" __global__ void rank_forward(const Value* __restrict__ x, Output* __restrict__ y, Tap* __restrict__ taps,
                                        const unsigned char* __restrict__ where, const Weight* __restrict__ weights,
                                        Geometry g, Rule rule, Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Counting<Alone>{Alone(g, output), x, {rule, where, weights}}.finish(y, taps, output);
}
