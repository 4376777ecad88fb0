// Quantiles and modes found by counting, which needs no memory. A Team is the threads that share a window: it gives
// each of them some of the cells, and a sum or a minimum over all of them.
#pragma once
#include "statistics/keys.cuh"

template <class Team>
struct Counting {
    const Team& team;
    const Value* x;
    const Presence& cells;

    template <class Visit>
    DEVICE void for_each_present(Visit visit) const {
        team.for_each_tap([&](Index input, Index tap) {
            Value value = element(x, input);
            if (cells.holds(value, input)) visit(to_key(value), tap);
        });
    }
    template <class Test>
    DEVICE Index count(Test test) const {
        Index total = 0;
        for_each_present([&](Key key, Index tap) { total += test(key, tap); });
        return team.sum(total);
    }
    DEVICE Key lowest_from(Key least) const {
        Key lowest = MISSING;
        for_each_present([&](Key key, Index) { lowest = key >= least && key < lowest ? key : lowest; });
        return team.lowest(lowest);
    }

    // The largest number with at most `rank` cells below it, one bit at a time.
    template <class Number, class Below>
    DEVICE Number search(Number top_bit, Index rank, Below below) const {
        Number found = 0;
        for (Number bit = top_bit; bit; bit /= 2)
            if (count([&](Key key, Index tap) { return below(key, tap, found | bit); }) <= rank) found |= bit;
        return found;
    }

    DEVICE Key most_frequent(Index left) const {
        Key best = 0, next = 0;
        for (Index longest = 0; longest < left; ++next) {
            next = lowest_from(next);
            Index run = count([&](Key key, Index) { return key == next; });
            if (run > longest) best = next, longest = run;
            left -= run;
        }
        return best;
    }

    DEVICE void finish(Output* y, Tap* taps, Index at) const {
        Index present = count([](Key, Index) { return true; });
        if (present < cells.rule.least) return team.leads() ? cells.blank(y, taps, at) : void();
        bool has_nan = !IS_INTEGER<Value> && !SKIPS_NAN && lowest_from(NAN_KEY) == NAN_KEY;
        Place place(present, has_nan, cells.rule.parameter);
        Key low = has_nan ? NAN_KEY
                  : MODE  ? most_frequent(present)
                          : search(SIGN, place.lower, [](Key key, Index, Key trial) { return key < trial; });
        bool spans_two = LINEAR && count([&](Key key, Index) { return key <= low; }) <= place.higher;
        Output result = place.between(low, spans_two ? lowest_from(low + 1) : low);
        if (team.leads()) y[at] = result;
        if (!KEEP_TAPS) return;
        Index rank = place.lower - count([&](Key key, Index) { return key < low; });
        Word64 tap = search(Word64(1) << (8 * sizeof(Tap) - 1), rank,
                            [&](Key key, Index tap, Word64 trial) { return key == low && Word64(tap) < trial; });
        if (team.leads()) taps[at] = Tap(tap);
    }
};
