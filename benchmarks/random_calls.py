"""Seeded random calls, of any rank, window, stride, dilation, padding, dtype, memory order, NaN rule and pass."""

from math import prod
from typing import NamedTuple

import numpy as np

import ndpool
from ndpool.model.borders import MODES

from .workloads import job_of

ELEMENTS = 2**22
DTYPES = ["float32"] * 4 + ["uint8", "uint8", "uint16", "int32", "float16", "float64"]
FUNCTIONS = ["max_pool"] * 4 + ["avg_pool"] * 5 + ["min_pool", "lp_pool", "adaptive_max_pool", "adaptive_avg_pool"]
STATISTICS = ["sum_pool", "var_pool", "std_pool"]
ORDERS = ["C"] * 5 + ["F", "transposed", "sliced", "strided"]
WEIGHT_DTYPES = ["float64", "float32", "uint8", "bool"]


class RandomCall(NamedTuple):
    function: str
    shape: tuple
    dtype: str
    order: str
    step: str  # "forward", "indices" or "gradient"
    options: dict
    weight_dtype: str = "float64"

    def __str__(self):
        options = ", ".join(f"{name}={value}" for name, value in self.options.items()).replace("_size", "")
        options = options.replace("weights=", f"weights={self.weight_dtype} ")
        return f"{self.step} of {self.function}, {self.dtype} {self.shape} {self.order}, {options}"

    @property
    def cancels(self):
        """Whether a result's terms have both signs, so that its error is relative to them and not to it."""
        return self.step == "gradient" and self.function in ("var_pool", "std_pool")

    def _array(self, shape, dtype):
        rng, memory = np.random.default_rng(0), list(range(len(shape)))
        if self.order == "F":
            memory.reverse()
        elif self.order == "transposed":
            first = min(self.options["axes"][0], len(shape) - 2)
            memory[first : first + 2] = memory[first : first + 2][::-1]
        stored = [shape[dim] for dim in memory]
        step = 2 if self.order == "strided" else 1
        stored[-1] = stored[-1] * step + (self.order == "sliced")
        values = rng.random(stored, np.float32) * 200
        if "nan" in self.options and dtype == self.dtype and shape == self.shape:
            values[values < 2] = np.nan
        return values.astype(dtype)[..., : shape[memory[-1]] * step : step].transpose(np.argsort(memory))

    @property
    def arguments(self):
        """With arrays for `where` and `weights`, of which the options have the shapes."""
        rng, dtypes = np.random.default_rng(1), {"where": "bool", "weights": self.weight_dtype}
        return self.options | {
            name: _operand(rng.random(self.options[name]), dtype)
            for name, dtype in dtypes.items()
            if name in self.options
        }

    def job(self):
        x, operands = np.broadcast_to(np.zeros((), self.dtype), self.shape), self.options.keys() & {"where", "weights"}
        return job_of(getattr(ndpool, self.function), x, (), self.options | dict.fromkeys(operands, True))

    def prepared(self):
        """The call on the current backend, and how many numbers and bytes go in and out."""
        function, x, job = getattr(ndpool, self.function), self._array(self.shape, self.dtype), self.job()
        outputs, options = prod(job.output_shape), self.arguments
        beside = [value for value in options.values() if isinstance(value, np.ndarray)]
        if self.step != "gradient":
            more, wide = {"return_indices": True} if self.step == "indices" else {}, job.result_dtype.itemsize
            numbers, size = (sum(getattr(array, name) for array in (x, *beside)) for name in ("size", "nbytes"))
            sizes = numbers + outputs * (1 + len(more)), size + outputs * (wide + 8 * len(more))
            return lambda: function(x, **options, **more), *sizes
        dy, pullback = (
            self._array(job.output_shape, job.gradient_dtype.name),
            ndpool.vjp(function, x, **options)[1],
        )
        dy[dy != dy] = 0
        numbers = x.size + outputs + {"NOTHING": 0, "TAPS": outputs}.get(job.keeps.name, x.size)
        numbers += sum(array.size for array in beside) * (job.keeps.name == "EVERYTHING")
        return lambda: pullback(dy), numbers, numbers * dy.itemsize


def _operand(values, dtype):
    return values < 0.9 if dtype == "bool" else (10 * values).astype(dtype)


def _up_to(rng, most):
    """From 1, and as likely in each decade."""
    return int(np.exp(rng.uniform(0, np.log(most + 1))))


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _windows(rng, function, sizes):
    if function.startswith("adaptive"):
        return {"output_size": tuple(_up_to(rng, size) for size in sizes)}
    padding, is_dilated, is_even = _pick(rng, [0, "same"]), rng.random() < 0.2, rng.random() < 0.6
    reach = 4 if padding and rng.random() < 0.1 else 1

    def window(size):
        kernel = _up_to(rng, size * reach)
        dilation = _up_to(rng, max(1, size // kernel)) if is_dilated else 1
        return kernel, _pick(rng, [1, 1, 1, 2, 3, kernel, kernel, _up_to(rng, kernel)]), dilation

    windows = [window(min(sizes))] * len(sizes) if is_even else map(window, sizes)
    options = dict(zip(["kernel_size", "stride", "dilation"], zip(*windows, strict=True), strict=True))
    if not is_dilated:
        del options["dilation"]
    return options | ({"padding": padding} if padding else {})


def _missing_cells(rng, function, shape, dtype):
    """The shapes of `where` and `weights` stand for them."""
    some = tuple(_pick(rng, [1, size]) for size in shape)
    options = _pick(
        rng, [{"where": shape}, {"where": some}, {"nodata": 7}, {"weights": some} if "avg" in function else {}]
    )
    return options | ({"nodata": 7} if "where" in options and "int" in dtype and "m" in function else {})


def draw(rng, elements=ELEMENTS, with_statistics=False):
    while True:
        function, dtype, rank = _pick(rng, FUNCTIONS), _pick(rng, DTYPES), _pick(rng, [1, 1, 2, 2, 2, 2, 3, 3, 4])
        batch, channels = _pick(rng, [(), (), (_up_to(rng, 256),)]), _pick(rng, [(), (), (3,), (_up_to(rng, 64),)])
        function = _pick(rng, STATISTICS) if with_statistics and rng.random() < 0.15 else function
        skews = np.exp(rng.uniform(-0.7, 0.7, rank))
        sizes = tuple(
            max(2, round(n)) for n in skews * (elements / prod(batch + channels) / skews.prod()) ** (1 / rank)
        )
        options = _windows(rng, function, sizes) | {"axes": tuple(range(len(batch), len(batch) + rank))}
        if function == "lp_pool":
            options["norm_type"] = _pick(rng, [1, 2, 2, 3, 2.5, float("inf")])
        elif dtype.startswith("float") and rng.random() < 0.25:
            options["nan"] = "omit"
        if function == "avg_pool" and "padding" in options and rng.random() < 0.5:
            options["count_include_pad"] = False
        step = _pick(
            rng, ["forward", "forward", "gradient", "indices" if "max" in function or "min" in function else "forward"]
        )
        shape = batch + sizes + channels
        if with_statistics and function != "lp_pool" and rng.random() < 0.25:
            options |= _missing_cells(rng, function, shape, dtype)
        if with_statistics and function != "lp_pool" and "padding" in options and rng.random() < 0.4:
            options["padding_mode"] = _pick(rng, MODES)
        call = RandomCall(function, shape, dtype, _pick(rng, ORDERS) if len(shape) > 1 else "C", step, options)
        if "weights" in options:
            call = call._replace(weight_dtype=_pick(rng, WEIGHT_DTYPES))
        try:
            call.job()
        except ValueError:  # dilation left a window empty
            continue
        return call


def random_calls(seed, count, elements=ELEMENTS, with_statistics=False):
    rng = np.random.default_rng(seed)
    return [draw(rng, elements, with_statistics) for _ in range(count)]
