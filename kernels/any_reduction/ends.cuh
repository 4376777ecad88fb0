// What a kernel reads and writes beside its sources. Only those that the reduction uses are given.
#pragma once
#include "direct/summary.cuh"
#include "statistics/presence.cuh"

struct Ends {
    const Geometry& g;
    double p;
    const Summary* summaries;  // a gradient's
    const Value* x;            // likewise
    Output* results;
    Tap* taps;
    Summary* summarised;
    Presence cells;
};
