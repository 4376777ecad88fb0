// Windows that are one contiguous run each: global and 1-D pooling, channels first. A team, from
// one thread to a whole block, owns one window. Its members take turns over the aligned vectors
// that cover the run, and blank the lanes outside it.
#include "large_windows/large_windows.cuh"

extern "C" __global__ void reduce_runs(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                       Geometry g, Divisor team) {
    const Axis& axis = g.axis[W];
    int output = global_thread(), member = team.peel(output);
    int line = output, window[RANK] = {0, 0, axis.count.peel(line)};
    bool exists = line < g.outer;

    Candidate mine[1] = {no_candidate()};
    if (exists) {
        Range whole = axis.window(window[W]), cells = whole.within(axis.cells());
        int origin = line * axis.size + whole.begin;
        Range run = {line * axis.size + cells.begin, line * axis.size + cells.end};
        int vectors_end = min(run.end, g.outer * axis.size & -LANES);
        int first = (run.begin & -LANES) + member * LANES, step = team * LANES;

        int visits = team.divide_up(max(vectors_end - first + LANES - 1, 0) / LANES);
        Seen<LANES> seen = reduce_visits<LANES>(visits, [&](int visit) {
            int at = first + visit * step;
            Pack<Value, LANES> values = at < vectors_end ? load<LANES>(x + at) : neutral<LANES>();
            if (ALIGNED_RUNS) return values;
            unsigned wanted = ((1u << min(max(run.end - at, 0), LANES)) - 1) & (~0u << max(run.begin - at, 0));
            return Pack<Value, LANES>::of(
                [&](int lane) { return wanted >> lane & 1 ? values[lane] : neutral<1>()[0]; });
        });
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) mine[0].absorb(seen.candidate(lane, first + lane - origin, step));

        // The array may end inside a vector.
        if (!ALIGNED_RUNS && member == 0)
#pragma unroll 1
            for (int at = max(vectors_end, run.begin); at < run.end; ++at)
                mine[0].absorb(Candidate::of(x[at], at - origin));
    }
    reduce_team(mine, member, team, 1);
    if (exists && member == 0) mine[0].store_as(g, window, y, taps, output);
}
