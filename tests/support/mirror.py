"""Test data, and the comparison of any backend with the NumPy mirror."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import ndpool
from ndpool.engine import dispatch
from ndpool.engine.arrays import on_gpu
from ndpool.engine.dispatch import use_reference

from .emulator import emulated_cuda

FLOATS = (np.float32, np.float16, ml_dtypes.bfloat16, np.float64)
INTEGERS = (np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)


def _memory_order(array):
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
    return order.tolist(), np.argsort(order).tolist()


def host(array):
    if not on_gpu(array):
        return array
    order, inverse = _memory_order(array)
    return array.transpose(order).get().transpose(inverse)


class Target(NamedTuple):
    """Somewhere to compute: a backend, and for CUDA whether the GPU is real."""

    backend: str
    real_gpu: bool = False

    @contextmanager
    def active(self, planner=None):
        """`planner` replaces the choice of strategies."""
        if self.backend == "reference":
            with use_reference():
                yield self
            return
        if self.backend.startswith("cuda") and not self.real_gpu:
            with emulated_cuda(planner), ndpool.use_backend(self.backend):
                yield self
            return
        reason = dispatch.load(self.backend)
        if isinstance(reason, str):
            pytest.skip(reason)
        with ndpool.use_backend(self.backend):
            if planner is None:
                yield self
            else:
                with mock.patch.object(dispatch.load(self.backend), "planner", planner):
                    yield self

    def put(self, array):
        """The same values with the same order of strides, where this target computes."""
        array = np.asarray(array)
        if not self.real_gpu:
            return array
        import cupy

        order, inverse = _memory_order(array)
        return cupy.asarray(np.ascontiguousarray(array.transpose(order))).transpose(inverse)


def _param(name, target, *marks):
    return pytest.param(target, id=name, marks=marks)


CPU = [_param("numpy", Target("numpy")), _param("numba", Target("numba"))]
TUNED_CUDA = [
    _param("emulated", Target("cuda"), pytest.mark.emulated),
    _param("gpu", Target("cuda", True), pytest.mark.gpu),
]
DIRECT_CUDA = [
    _param("emulated-direct", Target("cuda-direct"), pytest.mark.emulated),
    _param("gpu-direct", Target("cuda-direct", True), pytest.mark.gpu),
]
BACKENDS = CPU + TUNED_CUDA + DIRECT_CUDA
TARGETS = [_param("reference", Target("reference")), *BACKENDS]


def channels_last(array):
    """The same (N, C, ...) array with the channels innermost in memory."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def awkward_values(rng, shape, dtype, average, sums_overflow=False):
    """Many ties and both zeros; in some planes NaN, infinities and subnormals too. Integers reach both limits."""
    if np.dtype(dtype) == bool:  # any byte but zero is true
        return rng.choice(np.array([0, 0, 0, 1, 2, 128, 255], np.uint8), shape).view(bool)
    if np.dtype(dtype).kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return rng.choice(np.array([low, low, low, low + 1, 0, 1, high - 1, high, high], dtype), shape)
    values = rng.integers(-6, 2, shape) * rng.choice([1.0, 1.0, 1.0, -0.0], shape)
    if average:
        values += rng.normal(size=shape)
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    huge = float(ml_dtypes.finfo(dtype).max) * 0.4
    planes = values.reshape(-1, *shape[2:] or shape[1:])
    for plane, kind in zip(planes, rng.integers(0, 8, len(planes)), strict=True):
        chance = rng.random(plane.shape)
        if kind == 0:
            plane[chance < 0.05] = np.nan
        elif kind == 1:
            plane[chance < (0.02 if average else 0.9)] = -np.inf
        elif kind == 2:
            plane[chance < 0.02] = np.inf
        elif kind == 3 and not average:
            plane *= tiny
        elif kind == 5 and sums_overflow:  # sums overflow, and means do not
            plane[chance < 0.6] = rng.choice([-1, 1, 1], plane.shape)[chance < 0.6] * huge
        elif kind == 4:
            plane[chance < 0.7] = np.nan if rng.integers(2) else np.inf
    return values.astype(dtype)


def assert_identical(actual, expected):
    """The same bits, except that any NaN is as good as another."""
    actual = host(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind not in "biu":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))


def assert_close(actual, expected, magnitude):
    """Equal but for one rounding to the dtype, and a few in sums whose terms add up to `magnitude` in size."""
    actual = host(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    info, sum_eps = ml_dtypes.finfo(expected.dtype), np.finfo(np.promote_types(expected.dtype, np.float32)).eps
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    allowed = float(info.eps) * np.abs(expected) + 8 * float(sum_eps) * magnitude + float(info.smallest_subnormal)
    with np.errstate(invalid="ignore"):
        wrong = finite & ~(np.abs(actual - expected) <= allowed)
    assert not wrong.any(), f"{actual[wrong][:5]} != {expected[wrong][:5]} at {np.argwhere(wrong)[:5].tolist()}"


class Case(NamedTuple):
    function: object
    shape: tuple
    args: tuple
    kwargs: dict = {}  # noqa: RUF012
    dtype: object = np.float32
    last: bool = False

    def __str__(self):
        layout = "last" if self.last else "first"
        return f"{self.function.__name__}{self.shape}{self.args}{self.kwargs or ''}-{np.dtype(self.dtype)}-{layout}"

    @property
    def average(self):
        """Whether it adds values up, as norms do too."""
        return "avg" in self.function.__name__ or self.function is ndpool.lp_pool

    @property
    def sums_overflow(self):
        """Whether no value is too large for it. Norms and sums of large values overflow rightly."""
        return "avg" in self.function.__name__ and "divisor_override" not in self.kwargs

    def arrange(self, array):
        return channels_last(array) if self.last else array

    def vjp(self, x, **more):
        return ndpool.vjp(self.function, x, *self.args, **self.kwargs, **more)


class Mirrored:
    """A case's data and the mirror's results, against which the active backend is checked."""

    def __init__(self, case, seed=0, huge=True):
        self.case, rng = case, np.random.default_rng(seed)
        self.x = case.arrange(awkward_values(rng, case.shape, case.dtype, case.average, huge and case.sums_overflow))
        with use_reference():
            self.y, self.pullback = case.vjp(self.x)
            self.y_magnitude = np.abs(case.vjp(np.abs(self.x.astype(np.float64)))[0])
            if not case.average:
                self.indices = case.vjp(self.x, **self.index_request)[0][1]
        self.y = self.y[0] if isinstance(self.y, tuple) else self.y
        floats = case.dtype if case.dtype in FLOATS else np.result_type(case.dtype, np.float32)
        self.dy = case.arrange(rng.normal(size=self.y.shape).astype(floats))
        self.dx_magnitude = np.abs(self.pullback(np.abs(self.dy)).astype(np.float64))
        self.dx_before = case.arrange(rng.normal(size=case.shape).astype(floats))

    @property
    def index_request(self):
        return {} if self.case.function is ndpool.darknet.maxpool_forward else {"return_indices": True}

    def check_values(self, target):
        assert target.backend != "reference", "it cannot differ from itself"
        y = self.case.function(target.put(self.x), *self.case.args, **self.case.kwargs)
        if self.case.average:
            assert_close(y, self.y, self.y_magnitude)
        else:
            assert_identical(y[0] if isinstance(y, tuple) else y, self.y)

    def check_indices(self, target):
        if not self.case.average:
            (y, indices), _ = self.case.vjp(target.put(self.x), **self.index_request)
            assert_identical(y, self.y)
            assert_identical(indices, self.indices)

    def check_gradient(self, target, accumulate=False, **options):
        _, pullback = self.case.vjp(target.put(self.x))
        if accumulate:
            expected = self.pullback(self.dy, out=self.dx_before.copy("K"), accumulate=True)
            dx = pullback(target.put(self.dy), out=target.put(self.dx_before.copy("K")), accumulate=True, **options)
            assert_close(dx, expected, self.dx_magnitude + np.abs(self.dx_before.astype(np.float64)))
        else:
            assert_close(pullback(target.put(self.dy), **options), self.pullback(self.dy), self.dx_magnitude)

    def check_all(self, target):
        self.check_values(target)
        self.check_indices(target)
        self.check_gradient(target)
        self.check_gradient(target, accumulate=True, deterministic=True)
