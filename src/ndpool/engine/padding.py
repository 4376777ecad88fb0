"""Arrays with borders that repeat their cells, and the way back from them for indices and gradients."""

from collections.abc import Iterator, Sequence

from ndpool.model.borders import Border
from ndpool.model.windows import Shape

from .arrays import Array, library_of


def padded_shape(shape: Shape, borders: Sequence[Border]) -> Shape:
    """An axis of one element that stands for more stays as it is."""
    own = {border.dim: border.padded for border in borders if shape[border.dim] == border.size}
    return tuple(own.get(dim, size) for dim, size in enumerate(shape))


def _inside(array: Array, borders: Sequence[Border]) -> Array:
    own = {border.dim: slice(border.low, border.low + border.size) for border in borders}
    return array[tuple(own.get(dim, slice(None)) for dim in range(array.ndim))]


def _copies(array: Array, borders: Sequence[Border]) -> Iterator[tuple[Array, Array]]:
    """Each with its axis first. Corners are filled by the later of their axes."""
    for number, border in enumerate(borders):
        lines = _inside(array, borders[number + 1 :]).swapaxes(0, border.dim)
        yield from ((lines[target], lines[source]) for target, source in border.copies())


def pad(array: Array, padded: Array, borders: Sequence[Border]) -> Array:
    borders, bits = [border for border in borders if array.shape[border.dim] == border.size], f"u{array.itemsize}"
    _inside(padded.view(bits), borders)[...] = array.view(bits)
    for target, source in _copies(padded.view(bits), borders):
        target[...] = source
    return padded


def folded(gradient: Array, borders: Sequence[Border]) -> Array:
    """The transpose of `pad`, in place."""
    for target, source in reversed(list(_copies(gradient, borders))):
        source += target if len(source) == len(target) else target.sum(0, "float64", keepdims=True)
    return _inside(gradient, borders)


def renumber(indices: Array, shape: Shape, dims: Shape, borders: Sequence[Border]) -> None:
    """From positions in the padded planes to the cells that they repeat."""
    own, rest, cells, spacing = {border.dim: border for border in borders}, indices, 0, 1
    for dim in reversed(dims):
        rest, position = divmod(rest, own[dim].padded if dim in own else shape[dim])
        cells, spacing = cells + (own[dim].cells(position) if dim in own else position) * spacing, spacing * shape[dim]
    indices[...] = library_of(indices).where(indices < 0, indices, cells)
