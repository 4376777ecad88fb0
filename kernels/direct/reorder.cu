// Moves lines into the order of an axis's cycles, or back. One thread owns one element of the lines that are in order,
// and copies it to or from its place in the others.
#include "support/geometry.cuh"

// cycles.py explains the fields.
struct Order {
    Index step, origin;
    Divisor period, cycles;
    Index pace, first_lead, lead, mirror, start;

    DEVICE Index place(Index element) const {
        using Wide = long long;
        Index row = (Wide(element) * step + origin) % period.value, cycle = cycles.peel(row);
        row = (Wide(row) * pace + (cycle ? lead : first_lead)) % cycles.divide(period);
        Index unfolded = row * cycles + cycle;
        return min(unfolded, mirror - unfolded) - start;
    }
};

struct Lines {
    Divisor inner, length;
    Index count, other_length;
};

extern "C" __global__ void reorder(const Value* __restrict__ source, Value* __restrict__ target, Order order,
                                   Lines lines) {
    Index ordered = global_thread(), line = ordered;
    Index channel = lines.inner.peel(line), element = lines.length.peel(line);
    if (line >= lines.count) return;
    Index place = order.place(element);
    if (!Range{0, lines.other_length}.holds(place)) return;
    Index other = (line * lines.other_length + place) * lines.inner + channel;
    target[SCATTERS ? other : ordered] = source[SCATTERS ? ordered : other];
}
