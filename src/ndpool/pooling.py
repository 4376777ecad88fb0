"""One pooling operation, from arrays as users hold them to the dense ones that backends take."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from . import dispatch
from .arguments import LARGEST_PRODUCT, Windows
from .arrays import Array, as_array, as_floats, check_matches, check_out, place
from .backends import Backend
from .geometry import Axis
from .layout import Layout, find_layout
from .problem import Problem
from .reduction import Reduction


class Pooling(NamedTuple):
    problem: Problem
    layout: Layout
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]

    def forward(
        self, backend: Backend, x: Array, out: Any, with_indices: bool, keep_winners: bool = False
    ) -> tuple[Any, Array]:
        """What the user gets, and the backend's own record of each window's winner, for `backward`."""
        if out is not None:
            check_out("out", out, self.output_shape, self.input_shape, x)
        keep_winners = (keep_winners or with_indices) and not self.problem.reduction.average
        with backend.device_of(x):
            y = self._target(backend, out, self.output_shape, x.dtype, keep_contents=False)
            winners = None
            if y.size:
                winners = backend.forward(self.problem, backend.dense(self.layout.arrange(x)), y, keep_winners)
            result = self._deliver(backend, y, out)
            if not with_indices:
                return result, winners
            indices = backend.empty(y.shape, np.int32 if self.problem.reduction.darknet else np.int64)
            if y.size:
                backend.indices(self.problem, winners, indices)
            return (result, self.layout.restore(indices)), winners

    def backward(self, backend: Backend, dy: Array, winners: Array, out: Any, accumulate: bool, ordered: bool) -> Array:
        def fill(dense_dy: Array, dx: Array) -> None:
            backend.backward(self.problem, dense_dy, winners, dx, accumulate, ordered)

        return self._gradient(backend, fill, out, accumulate, dy)

    def scatter(self, backend: Backend, dy: Array, indices: Array, out: Any, accumulate: bool) -> Array:
        """The gradient from a user's indices. Of the axes, only sizes and counts matter."""
        problem = self.problem._replace(axes=(Axis(self.problem.cells, self.problem.windows),))

        def fill(dense_dy: Array, dx: Array) -> None:
            try:
                backend.scatter(problem, dense_dy, backend.dense(self.layout.arrange(indices)), dx, accumulate)
            except IndexError as error:
                raise ValueError(f"{error} (input shape {self.input_shape})") from None

        return self._gradient(backend, fill, out, accumulate, dy, indices)

    def _gradient(
        self,
        backend: Backend,
        fill: Callable[[Array, Array], None],
        out: Any,
        accumulate: bool,
        dy: Array,
        *read: Array,
    ) -> Array:
        if out is not None:
            check_out("out", out, self.input_shape, self.input_shape, dy, *read)
        elif accumulate:
            raise ValueError(f"accumulate=True needs out, the array to add into (input shape {self.input_shape})")
        with backend.device_of(dy):
            dx = self._target(backend, out, self.input_shape, dy.dtype, keep_contents=accumulate)
            if dy.size:
                fill(backend.dense(self.layout.arrange(dy)), dx)
            elif not accumulate:
                backend.clear(dx)
            return self._deliver(backend, dx, out)

    def _target(self, backend: Backend, out: Any, shape: tuple[int, ...], dtype: Any, keep_contents: bool) -> Array:
        """The dense array to compute into: `out` itself, if it has the right layout."""
        if out is not None:
            view = self.layout.arrange(as_array("out", out))
            if keep_contents or view.flags.c_contiguous:
                return backend.dense(view)
        return backend.empty(self.layout.arrange_shape(shape), dtype)

    def _deliver(self, backend: Backend, target: Array, out: Any) -> Array:
        if out is None:
            return self.layout.restore(target)
        if backend.address(target) != backend.address(out):
            out[...] = self.layout.restore(target)
        return out


@lru_cache(maxsize=1024)
def describe(
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    dtype: np.dtype[Any],
    windows: Windows,
    reduction: Reduction,
) -> Pooling:
    counts = {dim: axis.count for dim, axis in zip(*windows, strict=True)}
    output_shape = tuple(counts.get(dim, size) for dim, size in enumerate(shape))
    if prod(output_shape) * dtype.itemsize > LARGEST_PRODUCT:
        raise ValueError(f"an output of shape {output_shape} is too large for any array (input shape {shape})")
    layout = find_layout(shape, strides, windows.dims)
    problem = Problem(layout.outer, windows.axes, layout.inner, reduction, dtype.name)
    return Pooling(problem, layout, shape, output_shape)


class Call(NamedTuple):
    """A call of a pooling function, checked but not yet run."""

    pooling: Pooling
    x: Array
    out: Any
    with_indices: bool


class Probe(NamedTuple):
    """An input that makes a pooling function return its Call."""

    input: Any


def read_input(input: Any) -> Array:
    return as_floats("input", input.input if type(input) is Probe else input)


def pool(input: Any, x: Array, windows: Windows, reduction: Reduction, out: Any, with_indices: bool = False) -> Any:
    """The end of every pooling function; `x` is read_input(input)."""
    pooling = describe(x.shape, None if reduction.darknet else x.strides, x.dtype, windows, reduction)
    if type(input) is Probe:
        return Call(pooling, x, out, with_indices)
    backend, _ = dispatch.select(x, pooling.problem)
    return pooling.forward(backend, x, out, with_indices)[0]


def capture(function: Callable[..., Any], input: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    inner = function.func if isinstance(function, partial) else function
    if (
        getattr(inner, "__module__", None) not in ("ndpool.functional", "ndpool.darknet")
        or "backward" in inner.__name__
    ):
        raise TypeError(f"function={function!r} must be one of ndpool's pooling functions, not a wrapper or a chain")
    return function(Probe(input), *args, **kwargs)  # type: ignore[no-any-return]


def read_indices(name: str, value: Any, dy: Array, input_shape: tuple[int, ...]) -> Array:
    indices = as_array(name, value)
    check_matches(name, indices, dy.shape, place(dy), input_shape)
    if indices.dtype.kind not in "iu" or not np.can_cast(indices.dtype, np.int64):
        raise TypeError(f"{name} has dtype {indices.dtype}, but needs int64 or int32 (input shape {input_shape})")
    return indices


def explain(function: Callable[..., Any], input: Any, /, *args: Any, **kwargs: Any) -> str:
    """Says how function(input, *args, **kwargs) would run, and why, without running it. The wording may change."""
    pooling, x, _, with_indices = capture(function, input, args, kwargs)
    problem = pooling.problem
    backend, why = dispatch.select(x, problem)
    copied = "" if pooling.layout.arrange(x).flags.c_contiguous else ", after a copy"
    lines = [
        f"{problem.dtype} {pooling.input_shape} -> {pooling.output_shape}, seen as {problem.input_shape}{copied}",
        f"backend: {backend.name}, because {why}",
    ]
    if prod(pooling.output_shape):
        with backend.device_of(x):
            lines += backend.explain(problem, None if copied else x, with_indices)
    return "\n".join(lines)
