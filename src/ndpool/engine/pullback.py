"""The gradient of a job, for NumPy's and CuPy's arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from ndpool.model.call import Call
from ndpool.model.reductions import Keeps, Variance

from .arrays import Array, library_of, on_gpu
from .backend import Backend
from .jobs import Job, Pooling, prepare
from .slopes import Slopes


class Local:
    """The `Library` of one backend."""

    def __init__(self, backend: Backend, like: Array, ordered: bool) -> None:
        self.backend, self.xp, self.ordered = backend, library_of(like), ordered

    def _forward(self, call: Call, x: Array, operands: Any, keep: bool) -> Any:
        return prepare(call, x.shape, x.strides, x.dtype).forward(self.backend, x, operands, None, keep)

    def run(self, call: Call, x: Array, *operands: Array) -> Array:
        return self._forward(call, x, operands, False)[0]

    def taps(self, call: Call, x: Array, *operands: Array) -> Array:
        return self._forward(call, x, operands, True)[1]

    def spread(self, call: Call, dy: Array, kept: Array, like: Array) -> Array:
        job = prepare(call, like.shape, like.strides, dy.dtype)
        return job.backward(self.backend, dy, kept, None, False, self.ordered)

    def constant(self, array: Array) -> Array:
        return array

    def converted(self, array: Array, dtype: Any) -> Array:
        return self.backend.cast(array.view("u1") != 0 if array.dtype == bool else array, dtype)

    def cast(self, array: Array, like: Array) -> Array:
        return self.converted(array, like.dtype)


class LocalSlopes(Slopes):
    """With the short cuts that are open to arrays which nobody differentiates."""

    def __init__(self, job: Pooling, backend: Backend, x: Array, operands: Sequence[Array], ordered: bool) -> None:
        super().__init__(Local(backend, x, ordered), replace(job.call, operation=job.problem.reduction), x, operands)
        self.job, self.backend = job, backend

    def _compared(self) -> Array:
        """NumPy compares float16 slowly."""
        return self.backend.cast(self.x, "float32") if self.x.dtype == "float16" and not on_gpu(self.x) else self.x

    def _kept(self, mask: Array, array: Array) -> Array:
        """Multiplying the bits takes no branches, which a scattered mask makes slow."""
        return array if mask is None else (array.view(f"u{array.itemsize}") * mask).view(array.dtype)

    def gradient(self, dy: Array) -> Array:
        job = self.job
        if dy.size and isinstance(self.rule, Variance) and type(job) is Pooling:  # which has no padding mode
            shares, x, *operands = map(
                job.layout.arrange, (dy, self.x, *job.compact(self.x, [*self.operands.values()]))
            )
            if (dx := self.backend.variance_gradient(job.problem, job.first_dim, shares, x, operands)) is not None:
                return self._kept(self._present(), job.layout.restore(dx))
        return super().gradient(dy)


def pull_back(job: Job, backend: Backend, dy: Array, kept: Any, out: Any, accumulate: bool, ordered: bool) -> Array:
    """`kept` is what the job's `forward` gave."""
    if job.keeps is not Keeps.EVERYTHING:
        return job.backward(backend, dy, kept, out, accumulate, ordered)
    with backend.device_of(dy):
        dx = (
            job.target(backend, job.input_shape, dy.dtype, out, accumulate, dy)
            if out is not None or accumulate
            else None
        )
        shares = backend.cast(dy, "float32") if accumulate and dy.itemsize == 2 else dy  # to round the sum once
        gradient = LocalSlopes(cast(Pooling, job), backend, kept[0], kept[1:], ordered).gradient(shares)
        if dx is None:
            return job.layout.restore(job.dense(backend, backend.cast(gradient, dy.dtype)))
        dx[...] = gradient + dx.astype(gradient.dtype) if accumulate else gradient
        return job.deliver(backend, dx, out)
