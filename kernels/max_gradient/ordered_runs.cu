// The deterministic gradient of maxima, at a cost that does not depend on the window. A launch takes one axis from
// windows to cells, from the first axis to the last, and passes on the rest of each tap.
//
// As a window slides, its winner never moves back. So the windows that share a winner are a run, with gaps where an
// earlier launch had nothing to pass on. One thread owns one window, and adds up its run if it is the first of it.
//
// With a padding mode the axis is the padded one. Each of its stretches holds a cell only once, and has a launch of its
// own that adds to those before. The exception is "edge", whose padding counts as part of the cell that it repeats.
#include "support/borders.cuh"

struct Pass {
    Axis axis;
    Border border;
    Range stretch;
    Divisor inner, later_taps;
    Index lines, period;  // windows this far apart have their taps in step
};

using Sum = Choice<sizeof(Value) == 8, double, float>;

// `left` and `made` have shares and then inverted taps, so that cleared memory has no winners.
extern "C" __global__ void ordered_runs(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                        const unsigned char* __restrict__ left, unsigned char* __restrict__ made,
                                        Sum* __restrict__ sums, Geometry, Pass s) {
    const Axis& axis = s.axis;
    Index line = global_thread(), channel = s.inner.peel(line), own = axis.count.peel(line);
    if (line >= s.lines) return;
    auto taps_of = [&](Index positions) { return sizeof(Accumulator) * s.lines * positions * s.inner; };
    auto source = [&](Index o) { return (line * axis.count + o) * s.inner + channel; };
    auto tap_of = [&](Index o) {
        return READS_INPUT ? taps[source(o)] : Tap(~((const Tap*)(left + taps_of(axis.count)))[source(o)]);
    };
    auto winner = [&](Index o, Tap tap) { return axis.window(o).begin + s.later_taps.divide(tap) * axis.dilation; };

    Tap tap = tap_of(own);
    if (tap == NO_TAP) return;
    Index position = winner(own, tap), cell = s.border.cell(position);
    if (!s.stretch.holds(position)) return;
    Range same = s.border.cycles ? Range{position, position + 1} : s.border.clamped_to(cell, axis.size);
    Range over = axis.windows_over(same);
    for (Index o = own - s.period; o >= over.begin; o -= s.period) {
        Tap other = tap_of(o);
        if (other == NO_TAP) continue;
        if (same.holds(winner(o, other))) return;
        break;
    }

    Accumulator total = 0;
    for (Index o = own; o < over.end; o += s.period) {
        Tap other = tap_of(o);
        if (other == NO_TAP) continue;
        if (!same.holds(winner(o, other))) break;
        total = add(total, READS_INPUT ? cast<Accumulator>(dy[source(o)]) : ((const Accumulator*)left)[source(o)]);
    }
    Index target = (line * s.border.size + cell) * s.inner + channel;
    if (FINISHES) {
        sums[target] = cast<Sum>(add(total, cast<Accumulator>(sums[target])));
    } else {
        ((Accumulator*)made)[target] = add(total, ((Accumulator*)made)[target]);
        ((Tap*)(made + taps_of(s.border.size)))[target] = Tap(~s.later_taps.remainder(tap));
    }
}
