// Averages, and extremes of floats, for any windows. One thread owns one output element and reads its window.
#include "direct/direct.cuh"
#include "support/overflow.cuh"

// Each row is summed apart, and each slice, which rounds less than one long sum would.
template <class Total, int A = 0, class Term>
DEVICE Total sum_window(const Window& window, Index cell, Term term) {
    if constexpr (A == RANK) {
        return term(cell * window.g.inner + window.inner);
    } else {
        Total sum = 0;
        window.for_each_on_axis(
            A, cell, [&](Index next, Index) { sum = add(sum, sum_window<Total, A + 1>(window, next, term)); });
        return sum;
    }
}

extern "C" __global__ void direct_forward(const Value* __restrict__ x, Output* __restrict__ y, Tap* __restrict__ taps,
                                          Geometry g, Index outputs) {
    Index output = global_thread();
    if (output >= outputs) return;
    Window window(g, output);
    if (AVERAGE) {
        auto term = [&](Index input) { return cast<Accumulator>(element(x, input)); };
        Accumulator sum = sum_window<Accumulator>(window, window.outer, term);
        Output mean = cast<Output>(g.scale(window.at).apply(sum));
        if (MAY_OVERFLOW && !is_finite(sum)) {
            double shrunk =
                sum_window<double>(window, window.outer, [&](Index input) { return cast<double>(x[input]) * SHRINK; });
            mean = unshrunk(shrunk, g.scale(window.at));
        }
        y[output] = mean;
    } else {
        Accumulator best = FLOORED ? cast<Accumulator>(lowest_finite()) : cast<Accumulator>(quiet_nan());
        Tap winner = NO_TAP;
        window.for_each_tap([&](Index input, Index tap) {
            Accumulator value = cast<Accumulator>(x[input]);
            if ((FLOORED || OMIT_NAN) && value != value) return;
            if ((!FLOORED && winner == NO_TAP) || beats(value, best)) best = value, winner = tap;
        });
        y[output] = cast<Output>(best);
        if (KEEP_TAPS) taps[output] = winner;
    }
}
