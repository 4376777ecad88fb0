// The deterministic gradient, for any problem. One thread owns one element of dx and visits the
// windows over it in a fixed order.
#include "direct.cuh"

// Calls visit(output cell, tap) for every window with a tap on `cell`; `window` holds its coordinates.
template <int A, class Visit>
DEVICE void for_each_window(const Geometry& g, const Index (&cell)[RANK], Index (&window)[RANK], Index output,
                            Index tap, Visit visit) {
    if constexpr (A == RANK) {
        visit(output, tap);
    } else {
        const Axis& axis = g.axis[A];
        Range over = axis.windows_over({cell[A], cell[A] + 1});
        for (window[A] = over.begin; window[A] < over.end; ++window[A]) {
            Index k = cell[A] - axis.window(window[A]).begin;
            if (axis.dilation.peel(k) == 0)
                for_each_window<A + 1>(g, cell, window, output * axis.count + window[A], tap * axis.taps + k, visit);
        }
    }
}

extern "C" __global__ void direct_gather(const Value* __restrict__ dy, const Tap* __restrict__ taps,
                                         Value* __restrict__ dx, Geometry g, Index inputs) {
    Index input = global_thread();
    if (input >= inputs) return;
    Index outer = input, cell[RANK], window[RANK];
    Index inner = g.inner.peel(outer);
#pragma unroll
    for (int a = RANK - 1; a >= 0; --a) cell[a] = g.axis[a].size.peel(outer);

    Accumulator sum = ACCUMULATE ? cast<Accumulator>(dx[input]) : 0;
    for_each_window<0>(g, cell, window, outer, 0, [&](Index output_cell, Index tap) {
        Index output = output_cell * g.inner + inner;
        if (AVERAGE) sum = add(sum, g.scale(window).apply(cast<Accumulator>(dy[output])));
        else if (taps[output] == Tap(tap)) sum = add(sum, cast<Accumulator>(dy[output]));
    });
    dx[input] = cast<Value>(sum);
}
