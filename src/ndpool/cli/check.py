"""Compares every usable backend with the NumPy mirror on this machine, and fails on a difference."""

from argparse import ArgumentParser, Namespace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ndpool import darknet
from ndpool.api import pooling, regions, statistics
from ndpool.api.gradients import vjp
from ndpool.engine import dispatch


class Case(NamedTuple):
    function: Any
    dtype: str
    shape: tuple[int, ...]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def __str__(self) -> str:
        words = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in self.options.items())]
        return f"{self.function.__name__}({self.dtype} {self.shape}, {', '.join(words)})"


FIRST, LAST, INDICES = (3, 5, 38, 40), (2, 19, 21, 40), {"return_indices": True}
BOXES = np.array([[0, 1.5, 2, 30, 20], [2, -4, 9, 60, 11.25], [0, 5, 5, 6, 6]], np.float32)
NHWC = {"axes": (1, 2)}
# Between them they take each family of kernels.
CASES = (
    Case(pooling.max_pool2d, "float32", FIRST, (3, 2, 1), INDICES),
    Case(pooling.max_pool2d, "float16", LAST, (3, 2, 1), NHWC | INDICES),
    Case(pooling.min_pool2d, "float16", (3, 5, 19, 19), (13, 1, 6), INDICES),
    Case(pooling.max_pool2d, "uint8", (70, 90, 3), (2,), {"axes": (0, 1)}),
    Case(pooling.max_pool3d, "float64", (2, 3, 9, 11, 13), (2, 1, 1, 2), {"nan": "omit"} | INDICES),
    Case(pooling.avg_pool2d, "float32", FIRST, (3, 2, "same"), {"count_include_pad": False}),
    Case(pooling.avg_pool2d, "float16", LAST, (3, 1, 1), NHWC),
    Case(pooling.avg_pool1d, "float32", (4, 50), (5, 4), {}),
    Case(pooling.min_pool2d, "float32", (2, 9, 11), (3, 2, 1), {}),
    Case(pooling.adaptive_max_pool2d, "float32", FIRST, (1,), INDICES),
    Case(pooling.adaptive_avg_pool2d, "float32", FIRST, ((3, 7),), {}),
    Case(pooling.adaptive_avg_pool2d, "float32", LAST, (1,), NHWC),
    Case(pooling.lp_pool, "float32", FIRST, (3, (2, 2)), {}),
    Case(pooling.adaptive_avg_pool2d, "float32", FIRST, (4,), {"nan": "omit"}),
    Case(pooling.max_unpool1d, "float32", (5,), (np.array([5, -1, 5, 0, 9]), 2), {}),
    Case(darknet.maxpool_forward, "float32", FIRST, (2, 1), {"rule": "total"}),
    Case(pooling.max_pool2d, "uint8", FIRST, (3, 1, 1), {"nodata": 19, "padding_mode": "wrap"} | INDICES),
    Case(pooling.avg_pool2d, "float32", FIRST, (15, 1, 7), {"where": np.eye(38, 40) == 0, "weights": np.arange(40.0)}),
    Case(pooling.avg_pool2d, "uint8", FIRST, (2,), {"dtype": "uint8"}),
    Case(statistics.sum_pool, "int16", FIRST, ((3, 3),), {"nodata": 5}),
    Case(statistics.std_pool, "float32", FIRST, ((3, 3),), {"nan": "omit"}),
    Case(statistics.median_pool, "float32", FIRST, ((3, 3), 1, 1), {}),
    Case(statistics.quantile_pool, "float32", (3, 700), (0.3, (600,), 20), {"method": "lower", "nan": "omit"}),
    Case(statistics.mode_pool, "uint32", (8, 9, 10), ((2, 2, 2),), {}),
    Case(regions.roi_align, "float32", FIRST, (BOXES, 7), {"aligned": True}),
)


def configure(parser: ArgumentParser) -> None:
    pass


def _results(case: Case, backend: str | None) -> dict[str, Any]:
    """Of inference and of training, on data with ties, a NaN and an infinity. None stands for the reference."""
    rng, library = np.random.default_rng(0), import_module("cupy") if backend and backend.startswith("cuda") else np
    x = rng.integers(1, 20, case.shape).astype(case.dtype)
    if x.dtype.kind == "f":
        x.flat[[1, x.size // 3 * 2]] = np.nan, np.inf

    def placed(value: Any) -> Any:
        return library.asarray(value) if isinstance(value, np.ndarray) else value

    arguments, options = [*map(placed, (x, *case.arguments))], {name: placed(own) for name, own in case.options.items()}
    with dispatch.use_backend(backend) if backend else dispatch.use_reference():
        inferred = case.function(*arguments, **options | dict.fromkeys(INDICES.keys() & options, False))
        results = {"values": inferred[0] if isinstance(inferred, tuple) else inferred}
        if case.function is not statistics.mode_pool:
            trained, pullback = vjp(case.function, *arguments, **options)
            y, indices = trained if isinstance(trained, tuple) else (trained, library.zeros(0))
            dy = library.asarray(rng.integers(1, 9, y.shape))
            results |= {"values in training": y, "indices": indices, "gradient": pullback(dy)}
            results["deterministic gradient"] = pullback(dy, deterministic=True)
    return {name: array if library is np else array.get() for name, array in results.items()}


def _differences(case: Case, backend: str) -> list[str]:
    expected, adds = _results(case, None), any(word in case.function.__name__ for word in ("avg", "lp", "std", "roi"))

    def agrees(name: str, actual: Any) -> bool:
        # All terms are positive, so a few roundings bound the error of any order of addition.
        rounds = actual.dtype.kind == "f" and (adds or "gradient" in name)
        tolerance = (2 if actual.itemsize == 2 else 16) * float(np.finfo(actual.dtype).eps) if rounds else 0
        same_form = (actual.shape, actual.dtype) == (expected[name].shape, expected[name].dtype)
        cancels = case.function is statistics.std_pool and "gradient" in name  # whose terms have both signs
        return same_form and np.allclose(actual, expected[name], tolerance, tolerance * cancels, equal_nan=True)

    return [f"{case}: {name}" for name, actual in _results(case, backend).items() if not agrees(name, actual)]


def run(options: Namespace) -> int:
    failed = False
    for name, reason in dispatch.backends().items():
        if reason:
            print(f"{name}: skipped: {reason}")
            continue
        differences = [line for case in CASES for line in _differences(case, name)]
        verdict = "DIFFERS from the mirror in" if differences else f"agrees with the mirror in all {len(CASES)} cases"
        print(f"{name}: {verdict}", *differences, sep="\n  ", flush=True)
        failed = failed or bool(differences)
    return int(failed)
