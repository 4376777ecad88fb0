"""The closed forms, against enumeration."""

from itertools import product

import numpy as np

from ndpool.engine.cuda.structs import divisor as divisor_struct
from ndpool.model.geometry import adaptive_axis, same_pads, sliding_axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean, counted_cells

SLIDING = [
    axis
    for n, k, s, low, high, d, ceil in product(
        (1, 2, 3, 7), (1, 2, 3), (1, 2, 4), (0, 1, 5), (0, 2, 5), (1, 2, 4), (0, 1)
    )
    if (axis := sliding_axis(n, k, s, (low, high), d, ceil)).count > 0
]
ADAPTIVE = [adaptive_axis(n, m) for n, m in product(range(1, 30), repeat=2)]


def test_adaptive_windows():
    for axis in [*ADAPTIVE, adaptive_axis(4098, 4097)]:
        n, m = axis.size, axis.count
        assert [axis.window(o) for o in range(m)] == [range(o * n // m, -(-(o + 1) * n // m)) for o in range(m)]
        assert (axis.den == 1) == (n % m == 0)


def test_taps_cells_and_empty_windows():
    for axis in SLIDING + ADAPTIVE:
        cells = [[i for i in axis.window(o) if 0 <= i < axis.size] for o in range(axis.count)]
        assert [list(axis.cells(o)) for o in range(axis.count)] == cells
        assert axis.taps == max(len(axis.window(o)) for o in range(axis.count))
        assert axis.has_empty_window() == ([] in cells)
        assert axis.overlaps or len(set().union(*cells)) == sum(map(len, cells))


def test_windows_over_a_cell():
    for axis in SLIDING + ADAPTIVE:
        for i in range(axis.size):
            expected = [o for o in range(axis.count) if axis.window(o).start <= i < axis.window(o).stop]
            assert list(axis.windows_over(range(i, i + 1))) == expected
            assert all(len(axis.windows_over(range(i, i + n))) <= axis.most_windows_over(n) for n in (1, 2, 5))


def test_a_fixed_divisor_is_every_windows_own():
    for axis, count_padding in product(SLIDING + ADAPTIVE, (False, True)):
        reduction = Mean(count_padding)
        divisors = {sum(i in counted_cells(reduction, axis) for i in axis.window(o)) for o in range(axis.count)}
        fixed = Problem(1, (axis,), 1, reduction, "float32").fixed_divisor
        assert fixed is None or divisors == {fixed}


def test_same_padding():
    assert [same_pads(*case, 1, False) for case in [(5, 2, 2), (6, 3, 2), (5, 3, 2), (6, 1, 3)]] == [
        (0, 1),
        (0, 1),
        (1, 1),
        (0, 0),
    ]
    assert same_pads(5, 2, 2, 1, True) == (1, 0)


def test_division_by_multiplying():
    rng = np.random.default_rng(0)
    for divisor in [*range(1, 200), 2**30, 2**31 - 1, *rng.integers(1, 2**31, 200).tolist()]:
        _, multiplier, shift = divisor_struct(divisor).item()
        multiplier %= 2**32
        last = (2**31 - 1) // divisor * divisor
        for n in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert ((n * multiplier >> 32) + n) % 2**32 >> shift == n // divisor


def test_taps_that_straddle_the_input():
    for size, stride, dilation, low in product((1, 2, 5, 6), range(1, 16), (7, 8, 12), range(0, 40)):
        axis = sliding_axis(size, 7, stride, (low, 45), dilation, False)
        assert axis.has_empty_window() == any(not axis.cells(o) for o in range(axis.count))
