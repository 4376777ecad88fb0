// Padding that repeats the cells of its axis. Positions count from the start of the padding; see borders.py.
#pragma once
#include "support/geometry.cuh"

struct Border {
    Divisor period;
    Index size, lead, mirror, cycles;

    // The cell that a position holds: the nearest, or one of a cycle through all of them, mirrored or not.
    DEVICE Index clamped(Index position) const { return Range{0, size}.clamp(position + lead); }
    DEVICE Index cycled(Index position) const {
        Index phase = period.remainder(position + lead);
        return phase < size ? phase : mirror - phase;
    }
    DEVICE Index cell(Index position) const { return cycles ? cycled(position) : clamped(position); }

    // Those of so many positions to which this cell is the nearest.
    DEVICE Range clamped_to(Index cell, Index positions) const {
        return {cell == 0 ? 0 : cell - lead, cell == size - 1 ? positions : cell - lead + 1};
    }

    // Calls visit(position) for each of so many that holds this cell.
    template <class Visit>
    DEVICE void for_each_image(Index cell, Index positions, Visit visit) const {
        auto from = [&](Index begin, Index end, Index step) {
            for (Index position = max(begin, Index(0)); position < min(end, positions); position += step)
                visit(position);
        };
        auto in_phase = [&](Index phase) { from(period.remainder(phase + period - lead), positions, period); };
        Range nearest = clamped_to(cell, positions);
        if (!cycles) return from(nearest.begin, nearest.end, 1);
        in_phase(cell);
        if (Range{size, period}.holds(mirror - cell)) in_phase(mirror - cell);
    }
};

// Positions that count several times, in place of those that were left out after them; see repeats.py.
struct Repeat {
    Range positions;
    Index times, spared_taps;

    DEVICE Index more_at(Index position) const { return positions.holds(position) ? times - 1 : 0; }
    DEVICE Index spared_before(Index position) const { return position < positions.end ? 0 : spared_taps; }
};

struct Repeats {
    Repeat first, second;

    DEVICE Index spared_before(Index position) const {
        return first.spared_before(position) + second.spared_before(position);
    }

    DEVICE Index times_at(Index position) const { return 1 + first.more_at(position) + second.more_at(position); }

    // The state of a position, merged with itself as often as that counts.
    template <class State>
    DEVICE State counted(State state, Index position) const {
        State power = state;
        for (Index left = times_at(position) - 1; left > 0; left >>= 1) {
            if (left & 1) state.merge(power);
            if (left > 1) power.merge(State(power));
        }
        return state;
    }
};
