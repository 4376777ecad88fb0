"""Arrays with borders that repeat their cells, and the way back from them for indices and gradients."""

from collections.abc import Callable, Iterator, Sequence

from ndpool.model.borders import Border
from ndpool.model.windows import Shape

from .arrays import Array, library_of
from .backend import Allocator
from .cutting import in_tiles

RENUMBERED = 2**14  # at a time, so that what is made of them stays in the cache


def padded_shape(shape: Shape, borders: Sequence[Border]) -> Shape:
    """An axis of one element that stands for more stays as it is."""
    own = {border.dim: border.padded for border in borders if shape[border.dim] == border.size}
    return tuple(own.get(dim, size) for dim, size in enumerate(shape))


def _inside(array: Array, borders: Sequence[Border]) -> Array:
    own = {border.dim: slice(border.low, border.low + border.size) for border in borders}
    return array[tuple(own.get(dim, slice(None)) for dim in range(array.ndim))]


def _copies(array: Array, borders: Sequence[Border]) -> Iterator[tuple[Array, Array, int]]:
    """Targets, sources and their axis. Corners are filled by the later of their axes."""
    for number, border in enumerate(borders):
        lines, before = _inside(array, borders[number + 1 :]), (slice(None),) * border.dim
        yield from ((lines[*before, target], lines[*before, source], border.dim) for target, source in border.copies())


def pad(backend: Allocator, array: Array, padded: Array, borders: Sequence[Border]) -> Array:
    borders, bits = [border for border in borders if array.shape[border.dim] == border.size], f"u{array.itemsize}"
    backend.copy(array.view(bits), _inside(padded.view(bits), borders))
    for target, source, _ in _copies(padded.view(bits), borders):
        is_one_cell = source.shape != target.shape
        backend.copy(library_of(source).broadcast_to(source, target.shape) if is_one_cell else source, target)
    return padded


def folded(gradient: Array, borders: Sequence[Border]) -> Array:
    """The transpose of `pad`, in place."""
    for target, source, dim in reversed(list(_copies(gradient, borders))):
        source += target if source.shape == target.shape else target.sum(dim, "float64", keepdims=True)
    return _inside(gradient, borders)


def _finder(border: Border, indices: Array) -> Callable[[Array], Array]:
    """Of the cells at some positions. A table is quicker, if it is short."""
    is_short = 4 * border.padded <= indices.size
    return border.cells(library_of(indices).arange(border.padded)).take if is_short else border.cells


def renumber(indices: Array, shape: Shape, dims: Shape, borders: Sequence[Border]) -> None:
    """From positions in the padded planes to the cells that they repeat."""
    finders, sizes = {border.dim: _finder(border, indices) for border in borders}, padded_shape(shape, borders)
    for (own,) in in_tiles(RENUMBERED, indices):
        rest, cells, spacing = own, 0, 1
        for dim in reversed(dims):
            position = rest
            if dim != dims[0]:
                rest = rest // sizes[dim]  # which NumPy does many times as quickly as divmod
                position = position - rest * sizes[dim]
            cells = cells + (finders[dim](position) if dim in finders else position) * spacing
            spacing *= shape[dim]
        library_of(own).copyto(own, cells, where=own >= 0)
