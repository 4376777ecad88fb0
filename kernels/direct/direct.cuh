// What the direct kernels share. They handle every rank, size and alignment.
#pragma once
#include "support/geometry.cuh"

// The window behind one output element.
struct Window {
    const Geometry& g;
    Index outer, inner, at[RANK];

    DEVICE Window(const Geometry& g, Index output) : g(g) {
        inner = g.inner.peel(output);
#pragma unroll
        for (int a = RANK - 1; a >= 0; --a) at[a] = g.axis[a].count.peel(output);
        outer = output;
    }

    // Extends `cell`, which is row-major over the axes before `a`, by each real tap k of that axis.
    template <class Visit>
    DEVICE void for_each_on_axis(int a, Index cell, Visit visit) const {
        const Axis& axis = g.axis[a];
        Index start = axis.window(at[a]).begin;
        Range taps = axis.taps_on(at[a], axis.cells());
        for (Index k = taps.begin; k < taps.end; ++k) visit(cell * axis.size + (start + k * axis.dilation), k);
    }

    // Calls visit(input element, tap) for every tap inside the input, in row-major order.
    template <int A = 0, class Visit>
    DEVICE void for_each_tap(Visit visit, Index cell, Index tap) const {
        if constexpr (A == RANK) {
            visit(cell * g.inner + inner, tap);
        } else {
            for_each_on_axis(A, cell,
                             [&](Index next, Index k) { for_each_tap<A + 1>(visit, next, tap * g.axis[A].taps + k); });
        }
    }

    template <class Visit>
    DEVICE void for_each_tap(Visit visit) const {
        for_each_tap(visit, outer, 0);
    }

    // The cell under a tap, row-major over (outer, *axes), for the given `outer`.
    DEVICE Index cell_of(Index tap, Index cell) const {
        Index k[RANK];
#pragma unroll
        for (int a = RANK - 1; a >= 0; --a) k[a] = g.axis[a].taps.peel(tap);
#pragma unroll
        for (int a = 0; a < RANK; ++a)
            cell = cell * g.axis[a].size + (g.axis[a].window(at[a]).begin + k[a] * g.axis[a].dilation);
        return cell;
    }
};

// The place of one input element.
struct Cell {
    const Geometry& g;
    Index outer, inner, at[RANK];

    DEVICE Cell(const Geometry& g, Index input) : g(g) {
        inner = g.inner.peel(input);
#pragma unroll
        for (int a = RANK - 1; a >= 0; --a) at[a] = g.axis[a].size.peel(input);
        outer = input;
    }

    // Calls visit(output element, tap, the window's coordinates) for every window with a tap here, in row-major order.
    template <int A = 0, class Visit>
    DEVICE void for_each_window(Visit visit, Index (&window)[RANK], Index output, Index tap) const {
        if constexpr (A == RANK) {
            visit(output * g.inner + inner, tap, window);
        } else {
            const Axis& axis = g.axis[A];
            Range over = axis.windows_over({at[A], at[A] + 1});
            for (window[A] = over.begin; window[A] < over.end; ++window[A]) {
                Index k = at[A] - axis.window(window[A]).begin;
                if (axis.dilation.peel(k) == 0)
                    for_each_window<A + 1>(visit, window, output * axis.count + window[A], tap * axis.taps + k);
            }
        }
    }

    template <class Visit>
    DEVICE void for_each_window(Visit visit) const {
        Index window[RANK];
        for_each_window(visit, window, outer, 0);
    }
};
