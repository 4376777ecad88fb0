"""Fast, exact pooling for NumPy and CuPy arrays. The names listed here are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import convert, darknet
from .api.explaining import explain
from .api.gradients import adaptive_avg_pool_backward, avg_pool_backward, max_pool_backward, vjp
from .api.pooling import (
    adaptive_avg_pool,
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    lp_pool,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
    min_pool,
    min_pool1d,
    min_pool2d,
    min_pool3d,
)
from .api.regions import roi_align
from .api.statistics import median_pool, mode_pool, quantile_pool, std_pool, sum_pool, var_pool
from .engine.dispatch import backends, use_backend
from .version import __version__ as __version__

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> Any:
        """ndpool.torch imports PyTorch, and so waits for its first use."""
        if name == "torch":
            return import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "adaptive_avg_pool",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_avg_pool_backward",
    "adaptive_max_pool",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "avg_pool_backward",
    "backends",
    "convert",
    "darknet",
    "explain",
    "lp_pool",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_pool_backward",
    "max_unpool",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "median_pool",
    "min_pool",
    "min_pool1d",
    "min_pool2d",
    "min_pool3d",
    "mode_pool",
    "quantile_pool",
    "roi_align",
    "std_pool",
    "sum_pool",
    "use_backend",
    "var_pool",
    "vjp",
]
