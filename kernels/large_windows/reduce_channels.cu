// Global, adaptive and large windows, channels last. A team owns LANES neighbouring channels of one
// window, and its members take turns over the taps. Teams for neighbouring channels interleave, so
// that a warp reads whole cache lines.
#include "large_windows/large_windows.cuh"

struct TeamGrid {
    Divisor packs, team, slabs;  // fastest first; then the windows and `outer`
};

extern "C" __global__ void reduce_channels(const Value* __restrict__ x, Value* __restrict__ y, Tap* __restrict__ taps,
                                           Geometry g, TeamGrid grid) {
    int pixel = global_thread();
    int pack = grid.packs.peel(pixel), member = grid.team.peel(pixel);
    int channel = (grid.slabs.peel(pixel) * grid.packs + pack) * LANES;
    int outer = pixel, window[RANK];
    Range whole[RANK], cells[RANK];
#pragma unroll
    for (int a = RANK - 1; a >= 0; --a) {
        window[a] = g.axis[a].count.peel(outer);
        whole[a] = g.axis[a].window(window[a]);
        cells[a] = whole[a].within(g.axis[a].cells());
    }
    bool exists = outer < g.outer && channel < g.inner;

    int volume = g.axis[D].taps * g.axis[H].taps * g.axis[W].taps;
    Seen<LANES> seen = reduce_visits<LANES>(exists ? grid.team.divide_up(volume) : 0, [&](int visit) {
        int tap = member + visit * grid.team, at[RANK] = {};
#pragma unroll
        for (int a = RANK - 1; a > FIRST_AXIS; --a) at[a] = whole[a].begin + g.axis[a].taps.peel(tap);
        at[FIRST_AXIS] = whole[FIRST_AXIS].begin + tap;
        bool inside = true;
        unsigned cell = outer;  // unsigned: it may wrap where it is not used
#pragma unroll
        for (int a = FIRST_AXIS; a < RANK; ++a) {
            inside &= cells[a].holds(at[a]);
            cell = cell * g.axis[a].size + at[a];
        }
        return inside ? load<LANES>(x + (cell * g.inner + channel)) : neutral<LANES>();
    });

    Candidate mine[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) mine[lane] = seen.candidate(lane, member, grid.team);
    reduce_team(mine, member, grid.team, grid.packs);
    if (!exists || member != 0) return;

    Value values[LANES];
    Tap winners[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) mine[lane].store_as(g, window, values, winners, lane);
    store(y + (pixel * g.inner + channel), Pack<Value, LANES>::of([&](int lane) { return values[lane]; }));
    if (KEEP_TAPS)
        store(taps + (pixel * g.inner + channel), Pack<Tap, LANES>::of([&](int lane) { return winners[lane]; }));
}
