// Windows whose size and stride are compile-time constants, so that their loops unroll into
// independent loads. A thread works on a strip: STRIP windows below one another, in each of N
// lanes. The kernels that include this differ in what the lanes are and where the data lies.
// CLIPPED says whether any window reaches outside the input.
#pragma once
#include "support/partial.cuh"

DEVICE Scale small_window_scale(const Geometry& g, int od, int oh, int ow) {
    if (FIXED_DIVISOR) return g.fixed_scale;
    auto counted = [&](int a, int start, int taps) {
        return Range{start - g.axis[a].pad, start - g.axis[a].pad + taps}.within(g.axis[a].counted).length();
    };
    int divisor =
        counted(D, od * STRIDE_D, WINDOW_D) * counted(H, oh * STRIDE_H, WINDOW_H) * counted(W, ow * STRIDE_W, WINDOW_W);
    return Scale::of(max(divisor, 1));  // strips reach past the last window
}

// One row of the window that starts at column `left`, where read(w) gives the lanes at column w.
template <int N, class Read>
DEVICE Partial<N> pool_row(const Axis& width, int left, bool row_inside, Read read) {
    Partial<N> row;
#pragma unroll
    for (int k = 0; k < WINDOW_W; ++k) {
        int w = CLIPPED ? width.cells().clamp(left + k) : left + k;
        auto tap = Partial<N>::of(read(w), row_inside && w == left + k, Pack<LaneTap, N>::filled(w - left));
        if (k == 0) row = tap;
        else row.merge(tap);
    }
    return row;
}

// Pools the strip that starts at window (od, oh). row_of(d, h, inside) reduces one input row along
// the width; each row is reduced once and merged into every window over it. Width goes first
// because that keeps the first maximum in row-major order. Only `rows` are read.
template <int N, class RowOf>
DEVICE void pool_strip(const Geometry& g, int od, int oh, Range rows, RowOf row_of, Partial<N> (&strip)[STRIP]) {
    int front = od * STRIDE_D - g.axis[D].pad, top = oh * STRIDE_H - g.axis[H].pad;
#pragma unroll
    for (int kd = 0; kd < WINDOW_D; ++kd) {
        int d = WINDOW_D == 1 || !CLIPPED ? front + kd : g.axis[D].cells().clamp(front + kd);
#pragma unroll
        for (int r = 0; r < (STRIP - 1) * STRIDE_H + WINDOW_H; ++r) {
            if (r % STRIDE_H >= WINDOW_H) continue;
            int h = rows.clamp(top + r);
            Partial<N> row = row_of(d, h, !CLIPPED || (d == front + kd && h == top + r));
            row = row.shifted(((d - front) * WINDOW_H + (CLIPPED ? h - top : r)) * WINDOW_W);
#pragma unroll
            for (int s = 0; s < STRIP; ++s) {
                int kh = r - s * STRIDE_H;
                if (kd == 0 && kh == 0) strip[s] = row;
                else if (kh >= 0 && kh < WINDOW_H) strip[s].merge(row);
            }
        }
    }
#pragma unroll
    for (int s = 0; s < STRIP; ++s) strip[s] = strip[s].shifted(-s * STRIDE_H * WINDOW_W);
}

constexpr int PATCH_ROWS = STRIP * STRIDE_H;

// At stride 1 a thread reads more windows than it owns cells, so it saves work by dividing last.
// Such sums may overflow, and cannot be mended once they have been added to dx.
constexpr bool DIVIDE_LAST = AVERAGE && FIXED_DIVISOR && STRIDE_H * STRIDE_W == 1 && !(ACCUMULATE && MAY_OVERFLOW);

// Sums the gradients of a patch of cells in slice d: PATCH_ROWS rows from the top of window oh,
// and COLUMNS columns that start SKIP cells into window ow. read(od, oh, ow, exists) gives
// a window's Share, and is asked only about `window_rows`. Returns whether the patch needs mending.
template <int N, int COLUMNS, int SKIP, class Read>
DEVICE bool gather_patch(const Geometry& g, int d, int oh, int ow, Range window_rows, Read read,
                         Sum<N> (&patch)[PATCH_ROWS][COLUMNS]) {
    constexpr int ABOVE = (WINDOW_H - 1) / STRIDE_H, BEFORE = (WINDOW_W - 1) / STRIDE_W;
    Range slices = WINDOW_D * STRIDE_D == 1 ? Range{d, d + 1} : g.axis[D].windows_over({d, d + 1});
    for (int od = slices.begin; od < slices.end; ++od) {
        int kd = d + g.axis[D].pad - od * STRIDE_D;
#pragma unroll
        for (int i = -ABOVE; i < STRIP; ++i) {
            int top = i * STRIDE_H, first_row = larger(top, 0), end_row = smaller(top + WINDOW_H, PATCH_ROWS);
            Sum<N> line[COLUMNS] = {};  // averages give every row of a window the same amounts
#pragma unroll
            for (int j = -BEFORE; j * STRIDE_W < SKIP + COLUMNS; ++j) {
                int left = j * STRIDE_W - SKIP;
                if (left + WINDOW_W <= 0) continue;
                int row = window_rows.clamp(oh + i), column = g.axis[W].windows().clamp(ow + j);
                Share<N> share = read(od, row, column, row == oh + i && column == ow + j);
                if (AVERAGE && !DIVIDE_LAST)
                    share.amount = share.amount.divided(small_window_scale(g, od, row, column));
#pragma unroll
                for (int c = larger(left, 0); c < smaller(left + WINDOW_W, COLUMNS); ++c) {
                    if (AVERAGE) {
                        line[c].merge(share.amount);
                    } else {
#pragma unroll
                        for (int r = first_row; r < end_row; ++r)
                            share.add_if_winner(patch[r][c], (kd * WINDOW_H + r - top) * WINDOW_W + c - left);
                    }
                }
            }
#pragma unroll
            for (int r = first_row; r < end_row; ++r)
#pragma unroll
                for (int c = 0; c < COLUMNS; ++c)
                    if (AVERAGE) patch[r][c].merge(line[c]);
        }
    }
    if (!DIVIDE_LAST) return false;
    bool needs_mending = false;
#pragma unroll
    for (int r = 0; r < PATCH_ROWS; ++r) {
        needs_mending |= overflowed(patch[r]);
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) patch[r][c] = patch[r][c].divided(g.fixed_scale);
    }
    return needs_mending;
}

// Works out an element again from shrunken terms, unless it is finite. It is a mean of x; or if GRADIENT, a
// gradient that was divided last. It stops at a NaN, which keeps whole regions of them cheap.
template <bool GRADIENT>
DEVICE void mend(const Value* source, const Geometry& g, int element, Value& result) {
    if (is_finite(cast<Accumulator>(result))) return;
    int channel = g.inner.peel(element), at[RANK];
#pragma unroll
    for (int a = W; a >= D; --a) at[a] = (GRADIENT ? g.axis[a].size : g.axis[a].count).peel(element);
    double sum = 0;
#pragma unroll 1
    for (int tap = 0; tap < WINDOW_D * WINDOW_H * WINDOW_W && sum == sum; ++tap) {
        const int taps[RANK] = {tap / (WINDOW_H * WINDOW_W), tap / WINDOW_W % WINDOW_H, tap % WINDOW_W};
        const int strides[RANK] = {STRIDE_D, STRIDE_H, STRIDE_W};
        unsigned term = element;  // unsigned: it may wrap where it is not used
        bool exists = true;
#pragma unroll
        for (int a = D; a <= W; ++a) {
            int offset = taps[a] - g.axis[a].pad, extent = GRADIENT ? g.axis[a].count : g.axis[a].size;
            int position = GRADIENT ? (at[a] - offset) / strides[a] : at[a] * strides[a] + offset;
            exists &= Range{0, extent}.holds(position) && (!GRADIENT || (at[a] - offset) % strides[a] == 0);
            term = term * extent + position;
        }
        if (exists) sum += cast<double>(source[term * g.inner + channel]) * SHRINK;
    }
    result = unshrunk(sum, GRADIENT ? g.fixed_scale : small_window_scale(g, at[D], at[H], at[W]));
}
