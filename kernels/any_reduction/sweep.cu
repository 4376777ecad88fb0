// Reduces one axis, at a cost that does not depend on the window. One thread owns GROUP neighbouring targets of one
// line: windows going forward, and cells for a gradient.
//
// Their runs of sources share a core. The thread merges suffixes up to the core and prefixes from it on. A long core is
// mostly whole chunks of CHUNK sources, whose total an earlier launch has found in the same way, as the targets of a
// line that is CHUNK times shorter. Nothing is subtracted, and all merges are in order.
//
// Forward, a padding mode is not written out: the axis is the padded one, and a position reads the cell that it holds.
// A gradient has the positions as its targets, and fold.cu takes them to their cells.
#include "any_reduction/states.cuh"
#include "support/borders.cuh"

// Target j is made of the sources from (j * rise + low) / fall up to (j * rise + high) / fall.
struct Sweep {
    Axis axis;
    Border stored;  // the sources, as they lie in memory
    Repeats repeats;
    Divisor inner, strands, groups, fall, period, common;
    Index lines, rise, low, high;
    Index sources, targets;  // positions in a line, of all strands together
    Index inverse;           // see Direction.strands, which also gives the period
    Index tap_spacing;
    Index starts_axis, ends_axis, makes_chunks;
};

// Dilation splits an axis into strands, within which runs are unbroken. Chunks and cores keep them side by side.
struct Strand {
    Index shift, first_source, source_step, sources;

    DEVICE Strand(const Sweep& s, Index own) {
        const Axis& axis = s.axis;
        Divisor step = s.strands;
        shift = 0, first_source = own;
        if (DILATED) {
            // Forward, the first tap's cell. Backward, the first window whose taps are in step with this cell.
            Index first = BACKWARD ? own + axis.pad : own * axis.step - axis.pad, tap = first;
            bool exists = !BACKWARD || s.common.peel(first) == 0;
            if (BACKWARD) {
                first = (long long)s.period.remainder(first) * s.inverse % s.period.value;
                tap -= first * axis.step;
            }
            Index corner = tap < 0 ? -axis.dilation.divide_up(-tap) : axis.dilation.divide(tap);
            if (!s.makes_chunks) shift = corner;
            if (s.starts_axis) {
                first_source = !exists ? s.sources : BACKWARD ? first : first - corner * axis.dilation;
                step = BACKWARD ? s.period : axis.dilation;
            }
        }
        source_step = DILATED ? step.value : 1;
        sources = DILATED ? step.divide_up(max(s.sources - first_source, Index(0))) : s.sources;
    }
};

extern "C" __global__ void sweep(const Value* __restrict__ input, const unsigned char* __restrict__ states,
                                 const unsigned char* __restrict__ cores, unsigned char* __restrict__ made,
                                 Output* __restrict__ results, Tap* __restrict__ taps, double* __restrict__ summarised,
                                 const double* __restrict__ summaries, const Value* __restrict__ x,
                                 const unsigned char* __restrict__ where, const Weight* __restrict__ weights,
                                 Geometry g, Rule rule, Sweep s, double p) {
    Index thread = global_thread(), line = thread;
    Index channel = s.inner.peel(line), own = DILATED ? s.strands.peel(line) : 0, group = s.groups.peel(line);
    if (line >= s.lines) return;
    Ends ends{g, p, (const Summary*)summaries, x, results, taps, (Summary*)summarised, {rule, where, weights}};
    Strand strand(s, own);

    auto numerator = [&](int i, Index offset) { return (group * GROUP + i) * s.rise + offset + strand.shift; };
    auto bound = [&](int i, Index offset) { return s.fall.divide(max(numerator(i, offset), Index(0))); };
    auto run = [&](Index begin, Index end) {
        State total = empty_state(ends);
#pragma unroll(GROUP == 1 ? 4 : 1)  // a group has many runs, and their loads overlap as it is
        for (Index source = begin; source < min(end, strand.sources); ++source) {
            Index position = strand.first_source + source * strand.source_step;
            Index cell = CLAMPS ? s.stored.clamped(position) : CYCLES ? s.stored.cycled(position) : position;
            Index at = (line * s.stored.size + cell) * s.inner + channel;
            State state = READS_INPUT ? State::of(ends, element(input, at), at)
                                      : load_state(ends, states, s.lines * s.stored.size * s.inner, at);
            if (s.starts_axis) state.shift((source + REPEATS * s.repeats.spared_before(position)) * s.tap_spacing);
            total.merge(REPEATS ? s.repeats.counted(state, position) : state);
        }
        return total;
    };

    Range core = {bound(GROUP - 1, s.low), bound(0, s.high)};
    Range chunks = cores ? Range{(core.begin + CHUNK - 1) & -CHUNK, core.end & -CHUNK} : Range{core.end, core.end};
    State suffixes[GROUP];
    suffixes[GROUP - 1] = run(core.begin, chunks.begin);
    if (cores) {
        suffixes[GROUP - 1].merge(load_state(ends, cores, s.lines * s.groups * s.strands * s.inner, thread));
        suffixes[GROUP - 1].merge(run(chunks.end, core.end));
    }
#pragma unroll
    for (int i = GROUP - 2; i >= 0; --i) {
        suffixes[i] = run(bound(i, s.low), bound(i + 1, s.low));
        suffixes[i].merge(suffixes[i + 1]);
    }

    State prefix = empty_state(ends);
#pragma unroll
    for (int i = 0; i < GROUP; ++i) {
        Index position = (group * GROUP + i) * s.strands + own;
        if (position >= s.targets) return;
        Index at = (line * s.targets + position) * s.inner + channel;
        if (i > 0) prefix.merge(run(bound(i - 1, s.high), bound(i, s.high)));
        State state = suffixes[i];
        if (i > 0) state.merge(prefix);
        // Taps count from the window's corner, which may lie in the padding.
        if (s.ends_axis) state.shift(-(min(numerator(i, s.low), Index(0)) + bound(i, s.low)) * s.tap_spacing);
        if (FINISHES) state.finish(ends, at, BACKWARD ? g.fixed_scale : g.scale(Window(g, at).at));
        else store_state(state, made, s.lines * s.targets * s.inner, at);
    }
}
