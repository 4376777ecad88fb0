"""Views an array as (outer, *pooled, inner) in the order its memory already has, where it can."""

from math import prod
from typing import NamedTuple

from .arrays import Array


class Layout(NamedTuple):
    order: tuple[int, ...] | None  # dimensions from outermost to innermost; None if that is 0, 1, 2...
    inverse: tuple[int, ...]
    outer: int
    inner: int

    def arrange(self, array: Array) -> Array:
        return array if self.order is None else array.transpose(self.order)

    def restore(self, array: Array) -> Array:
        return array if self.order is None else array.transpose(self.inverse)

    def arrange_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if self.order is None else tuple([shape[dim] for dim in self.order])


def find_layout(shape: tuple[int, ...], strides: tuple[int, ...] | None, dims: tuple[int, ...]) -> Layout:
    """Dimensions that vary faster than all pooled ones are inner. Strides that say nothing count as C order."""
    steps = [abs(strides[dim]) for dim in dims if shape[dim] > 1] if strides else []
    telling = bool(steps) and steps == sorted(steps, reverse=True) and steps[-1] > 0

    def is_inner(dim: int) -> bool:
        if strides and telling and shape[dim] > 1 and strides[dim]:
            return abs(strides[dim]) < steps[-1]
        return dim > dims[-1]

    others = [dim for dim in range(len(shape)) if dim not in dims]
    outer, inner = [dim for dim in others if not is_inner(dim)], [dim for dim in others if is_inner(dim)]
    order = (*outer, *dims, *inner)
    return Layout(
        None if list(order) == sorted(order) else order,
        tuple(order.index(dim) for dim in range(len(shape))),
        prod(shape[dim] for dim in outer),
        prod(shape[dim] for dim in inner),
    )


def strides_like(
    model: tuple[int, ...], model_strides: tuple[int, ...], shape: tuple[int, ...], dims: tuple[int, ...]
) -> tuple[int, ...]:
    """The strides, in elements, of a dense array of `shape` that is laid out as one of shape `model` is."""
    order = find_layout(model, model_strides, dims).order or range(len(shape))
    return tuple(prod(shape[later] for later in order[order.index(dim) + 1 :]) for dim in range(len(shape)))
