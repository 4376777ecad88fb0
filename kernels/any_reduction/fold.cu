// Follows a mean's backward sweep along a padded axis. One thread owns one cell of one line, and adds up the
// shares of the positions that hold it. So only one axis at a time is as long as its padding makes it.
#include "any_reduction/states.cuh"
#include "support/borders.cuh"

struct Fold {
    Border border;
    Repeats repeats;
    Divisor inner, size;
    Index lines, positions;
};

// It takes the arrays of sweep.cu, whose launches it goes between.
extern "C" __global__ void fold(const Value*, const unsigned char* __restrict__ states, const unsigned char*,
                                unsigned char* __restrict__ made, Output* __restrict__ results, Tap*, double*,
                                const double*, const Value* __restrict__ x, const unsigned char*, const Weight*,
                                Geometry g, Rule rule, Fold f, double p) {
    Index at = global_thread(), line = at;
    Index channel = f.inner.peel(line), cell = f.size.peel(line);
    if (line >= f.lines) return;
    Ends ends{g, p, nullptr, x, results, nullptr, nullptr, {rule, nullptr, nullptr}};

    static_assert(AVERAGE && BACKWARD, "other states are not plain sums");
    double sum = 0;  // thousands of positions may hold a cell
    f.border.for_each_image(cell, f.positions, [&](Index position) {
        Index source = (line * f.positions + position) * f.inner + channel;
        State share = load_state(ends, states, f.lines * f.positions * f.inner, source);
        sum += cast<double>(share.sum) * f.repeats.times_at(position);
    });
    State total{cast<Accumulator>(sum)};
    if (FINISHES) total.finish(ends, at, g.fixed_scale);
    else store_state(total, made, f.lines * f.size * f.inner, at);
}
