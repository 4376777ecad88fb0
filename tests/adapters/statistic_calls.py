"""Calls with missing cells, for the libraries that differentiate them. Each takes (x, where), both (..., 5, 6)."""

import numpy as np

import ndpool as nd

WHERE = np.random.default_rng(1).random((5, 6)) < 0.7
CALLS = {
    "max": lambda x, where: nd.max_pool2d(x, 3, 2, 1, return_indices=True, where=where, padding_mode="reflect")[0],
    "weighted": lambda x, where: nd.avg_pool2d(x, 3, 1, "same", where=where, weights=where.sum(0) + 1.0, nodata=-9),
    "wrapped": lambda x, where: nd.avg_pool2d(x, 3, 1, 1, padding_mode=("wrap", None)),
    "sum": lambda x, where: nd.sum_pool(x, (2, 2)) + nd.sum_pool(x, (2, 2), where=where),
    "std": lambda x, where: nd.std_pool(x, (3, 4), 1, where=where, correction=1),
    "quantile": lambda x, where: nd.quantile_pool(x, 0.3, (3, 3), 1, 1, where=where, nodata=-9),
    "median": lambda x, where: nd.median_pool(x, (2, 3), method="lower", where=where),
}


def data(*batch):
    return np.random.default_rng(0).normal(size=(*batch, 5, 6))


def gradient_by_differences(call, x):
    """Of the sum of the result's sines."""
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    sums = [np.sin(call(x + sign * steps, WHERE)).reshape(x.size, -1).sum(1) for sign in (1, -1)]
    return ((sums[0] - sums[1]) / 2e-6).reshape(x.shape)
