"""The language of the CPU kernels."""

from dataclasses import dataclass

import numpy as np
import pytest
from ml_dtypes import bfloat16

from ndpool.engine.numba import BACKEND, task
from ndpool.engine.numba.settings import RunTime, Settings
from ndpool.engine.numba.tuning import Tuning
from ndpool.engine.numba.vectors import Variable, loop, select, splat
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme

LARGEST = 2**63 - 1


@dataclass(frozen=True, kw_only=True)
class Dividing(Settings):
    by: RunTime


def divide(k, numbers, quotients, remainders):
    for _ in k.worker.units():
        for at in loop(0, k.axes[0].size):
            quotients.store(at, numbers.load(at) // k.by)
            remainders.store(at, numbers.load(at) % k.by)


@pytest.mark.parametrize("by", [1, 2, 3, 7, 4185845, 2**32 - 1, 2**32, 2**53 + 1, 2**62 + 1, LARGEST])
def test_a_run_time_setting_divides_exactly(by):
    rng = np.random.default_rng(0)
    drawn = (rng.integers(0, LARGEST, 200) >> rng.integers(0, 63, 200)).tolist()
    near = [n // by * by + offset for n in (*drawn, by, LARGEST) for offset in (-1, 0, 1)]
    numbers = np.array([n for n in (*drawn, *near, LARGEST) if 0 <= n <= LARGEST], np.int64)
    work = task.Task(Problem(1, (Axis(len(numbers), len(numbers)),), 1, Extreme(), "int64"), ("int64",) * 3)
    settings = Dividing(**task.common(work, work.problem, Tuning(), (1,)), by=RunTime(by))
    BACKEND._run(task.make_launch(divide, work, settings), numbers, *(results := np.empty((2, len(numbers)), np.int64)))
    np.testing.assert_array_equal(results, np.divmod(numbers, by))


@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda x: x[::-1, 1:]], ids=["dense", "turned", "cut"])
def test_float16_is_cast_as_numpy_casts_it(view):
    halves = view(np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(128, 512))
    with np.errstate(all="ignore"):
        past_ties = (halves.astype("f8") + np.spacing(halves).astype("f8") / 2) * (1 + 2**-40)
        narrowed = (halves.astype("f4") * np.float32(1.3), "f2"), (past_ties, "f2")
        for source, dtype in (halves, "f4"), (halves, "f8"), *narrowed:
            actual, expected = BACKEND.cast(source, dtype), source.astype(dtype)
            np.testing.assert_array_equal(actual, expected, strict=True)
            assert actual.strides == expected.strides


def test_bfloat16_is_cast_as_numpy_casts_it():
    halves = np.arange(2**16, dtype=np.uint16).view(bfloat16)
    floats = ((np.arange(2**16, dtype=np.uint32) << 16)[:, None] + np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001])).view("f4")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(BACKEND.cast(halves, "f4"), halves.astype("f4"), strict=True)
        np.testing.assert_array_equal(BACKEND.cast(floats, bfloat16).astype("f4"), floats.astype(bfloat16).astype("f4"))


@dataclass(frozen=True, kw_only=True)
class Adding(Settings):
    lanes: int


def add_positive_rows(k, rows, totals):
    for _ in k.worker.units():
        total = Variable(splat(0, "float64", k.lanes))
        for row in loop(0, k.axes[0].size):
            values = rows.load(row * k.lanes, k.lanes)
            total.set(total.value + select(values > 0, values.to("float64"), 0))
        totals.store(0, total.value.pick(range(k.lanes)[::-1]))


@pytest.mark.parametrize("lanes", [3, 6, 30, 120])
def test_a_vector_of_any_length_keeps_its_lanes_through_a_loop(lanes):
    rows, totals = np.random.default_rng(0).integers(-99, 99, (5, lanes), np.int8), np.empty(lanes)
    work = task.Task(Problem(1, (Axis(5, 5),), 1, Extreme(), "int8"), ("int8", "float64"))
    settings = Adding(**task.common(work, work.problem, Tuning(), (1,)), lanes=lanes)
    BACKEND._run(task.make_launch(add_positive_rows, work, settings), rows, totals)
    np.testing.assert_array_equal(totals[::-1], rows.clip(0).sum(0))
