"""Seeded random calls of the statistics and of the options for missing cells, and their comparison with the mirror."""

from typing import NamedTuple

import numpy as np

import ndpool as nd
from benchmarks.workloads import job_of
from ndpool.engine.dispatch import use_reference

from .mirror import FLOATS, INTEGERS, assert_close, assert_identical, awkward_values, channels_last

KINDS = "max", "min", "adaptive_max", "avg", "adaptive_avg", "sum", "var", "std", "median", "quantile", "mode"


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


class Statistic(NamedTuple):
    function: object
    x: np.ndarray
    options: dict

    def __str__(self):
        options = {key: f"{v.dtype}{v.shape}" if isinstance(v, np.ndarray) else v for key, v in self.options.items()}
        return f"{self.function.__name__}({self.x.dtype}{self.x.shape} strides {self.x.strides}, {options})"

    @property
    def job(self):
        return job_of(self.function, self.x, (), self.options)

    def _arguments(self, target):
        put = target.put if target else np.asarray
        return put(self.x), {key: put(v) if isinstance(v, np.ndarray) else v for key, v in self.options.items()}

    def run(self, target=None, **more):
        x, options = self._arguments(target)
        return self.function(x, **options, **more)

    def pullback(self, target=None):
        x, options = self._arguments(target)
        return nd.vjp(self.function, x, **options)[1]

    def _magnitude(self, expected):
        """Of the terms that each result is made of."""
        name, x = self.function.__name__, self.x.astype(np.float64)
        if name in ("var_pool", "std_pool"):
            return np.abs(expected.astype(np.float64))
        hidden = x == float(self.x.dtype.type(self.options["nodata"])) if "nodata" in self.options else False
        options = {key: value for key, value in self.options.items() if key not in ("nodata", "dtype", "q", "method")}
        sizes = np.where(hidden, 0, np.abs(x))
        if name in ("median_pool", "quantile_pool"):
            return np.nan_to_num(nd.max_pool(sizes, **options)) * 2 ** -(29 ** (expected.itemsize < 8))
        where = options.get("where", True) & ~np.asarray(hidden)
        return np.nan_to_num(self.function(sizes, **options | ({"where": where} if np.any(hidden) else {})))

    def check_values(self, target):
        name = self.function.__name__
        with use_reference(), np.errstate(all="ignore"):
            expected = self.run()
            selects = "m" in name.removeprefix("sum") and "median" not in name
            is_exact = expected.dtype.kind in "biu" or selects or self.options.get("method", "linear") != "linear"
            magnitude = None if is_exact else self._magnitude(expected)
        if is_exact:
            assert_identical(self.run(target), expected)
        else:
            assert_close(self.run(target), expected, magnitude)

    def check_indices(self, target):
        if "max" in self.function.__name__ or "min" in self.function.__name__:
            with use_reference():
                expected = self.run(return_indices=True)
            for actual, right in zip(self.run(target, return_indices=True), expected, strict=True):
                assert_identical(actual, right)

    def check_gradient(self, target):
        if self.function is nd.mode_pool:
            return
        job, is_variance = self.job, self.function in (nd.var_pool, nd.std_pool)
        dy = np.random.default_rng(0).integers(-4, 5, job.output_shape).astype(job.gradient_dtype)
        with use_reference(), np.errstate(all="ignore"):
            pullback = self.pullback()
            expected, magnitude = pullback(dy), np.abs(pullback(np.abs(dy)).astype(np.float64))
            if is_variance:  # whose slopes have both signs, and are differences of the cells
                sizes = np.nan_to_num(np.abs(self.x.astype(np.float64)), posinf=0)
                scale = sizes.max() if self.function is nd.var_pool else 1 + sizes.max()
                magnitude = 8 * scale * job.problem.windows_per_cell * len(self.options.get("padding_mode", "1"))
        assert_close(self.pullback(target)(target.put(dy)), expected, magnitude)

    def check_all(self, target):
        for check in (self.check_values, self.check_indices, self.check_gradient):
            try:
                check(target)
            except Exception as error:
                error.add_note(str(self))
                raise


def _windows(rng, kind, sizes, longest):
    if kind.startswith("adaptive"):
        return {"output_size": tuple(int(rng.integers(1, size + 3)) for size in sizes)}
    kernel = tuple(int(rng.integers(1, longest + 1)) for _ in sizes)
    options = {
        "kernel_size": kernel,
        "stride": _pick(rng, 1, 1, None, tuple(_pick(rng, 1, 1, 2, 3) for _ in sizes)),
        "padding": _pick(rng, 0, "same", "same", [tuple(rng.integers(0, k, 2).tolist()) for k in kernel]),
        "dilation": _pick(rng, 1, 1, 1, tuple(_pick(rng, 1, 2, 3) for _ in sizes)),
        "ceil_mode": rng.random() < 0.25,
    }
    if rng.random() < 0.25:
        options["padding_mode"] = [_pick(rng, "reflect", "symmetric", "edge", "wrap", None) for _ in sizes]
    return options


def _broadcasting(rng, shape):
    own = _pick(rng, shape, tuple(_pick(rng, 1, size) for size in shape))
    return own[rng.integers(2) :]


def _rules(rng, kind, x, features):
    options, is_float = {}, x.dtype.type in FLOATS
    if "where" in features:
        options["where"] = rng.random(_broadcasting(rng, x.shape)) < _pick(rng, 0.2, 0.8)
    if "min_count" in features:
        options["min_count"] = _pick(rng, 0, 1, 2, 4)
    if "nan" in features:
        options["nan"] = "omit"
    if "avg" in kind and "weights" in features:
        options["weights"] = rng.integers(0, 9, _broadcasting(rng, x.shape)).astype(_pick(rng, "f4", "f8", "u1"))
    if "avg" in kind and "dtype" in features:
        own = x.dtype if x.itemsize < 8 or "weights" not in options else "f8"  # weights make that a float64 mean
        options["dtype"] = _pick(rng, "f8", "f4") if is_float else _pick(rng, own, own, "f8")
    if "nodata" in features or (not is_float and {"where", "weights", "min_count"} & options.keys()):
        options["nodata"] = x.flat[rng.integers(x.size)].item()
    if kind in ("median", "quantile"):
        options["method"] = _pick(rng, "linear", "lower", "higher")
    if kind == "quantile":
        options["q"] = _pick(rng, 0, 1, 0.25, 0.7, rng.random())
    if kind in ("var", "std"):
        options["correction"] = _pick(rng, 0, 1, 1.5)
    return options


FEATURES = "where", "nodata", "min_count", "nan", "weights", "dtype"


def draw(rng, kind, dtype=None, features=None, rank=None, size=40, longest=5):
    """`size` and `longest` bound an axis and a window of a 2-D call. Other ranks get about as many cells."""
    dtype = dtype or _pick(rng, np.float32, *FLOATS, _pick(rng, *INTEGERS), _pick(rng, *INTEGERS), np.uint8)
    features = [name for name in FEATURES if rng.random() < 0.3] if features is None else features
    while True:
        axes = rank or _pick(rng, 1, 2, 2, 3)
        sizes = rng.integers(1, max(round(size ** (2 / max(axes, 1.3))), 3) + 1, axes).tolist()
        shape = _pick(rng, 1, 2), _pick(rng, 1, 1, 3, 19 if size < 50 else 2), *sizes
        x = awkward_values(rng, shape, dtype, kind in ("avg", "adaptive_avg", "sum", "var", "std", "quantile"))
        if kind == "std" and x.dtype.kind in "iu":  # whose gradient needs the digits in which they differ
            x = x % 100
        options = _windows(rng, kind, sizes, max(round(longest ** (2 / max(axes, 1.3))), 2))
        case = Statistic(getattr(nd, f"{kind}_pool"), _pick(rng, x, channels_last(x)), options)
        options |= _rules(rng, kind, x, features)
        try:
            case.job  # noqa: B018
        except ValueError:  # a window that does not fit, or a nodata that the result cannot hold
            continue
        return case
