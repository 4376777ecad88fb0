"""The input with `where` and `weights` beside it, which are laid out alike, and what they say of its cells."""

from collections.abc import Sequence

from ndpool.model.dtypes import FLOATS, ITEMSIZE

from .settings import Settings
from .vectors import Number, Pointer, Value, is_nan, select, splat


class Cells(Value):
    """Values that take their operands along, so that kernels need not know of those."""

    def __init__(self, values: Value, *operands: Value) -> None:
        super().__init__(values.llvm, values.dtype)
        self.operands = operands

    def pick(self, lanes: Sequence[int]) -> Value:
        return Cells(super().pick(lanes), *(operand.pick(lanes) for operand in self.operands))


class Repeated(Pointer):
    """One element, at every offset."""

    def at(self, offset: Number) -> Pointer:
        return self

    def load(self, offset: Number, lanes: int = 1) -> Value:
        return super().load(0).pick([0] * lanes)


class Beside(Pointer):
    def __init__(self, x: Pointer, *operands: Pointer) -> None:
        super().__init__(x.address, x.dtype)
        self.arrays = x, *operands

    def at(self, offset: Number) -> Pointer:
        return Beside(*(array.at(offset) for array in self.arrays))

    def load(self, offset: Number, lanes: int = 1) -> Value:
        return Cells(*(array.load(offset, lanes) for array in self.arrays))

    def gather(self, offsets: Sequence[Number]) -> Value:
        return Cells(*(array.gather(offsets) for array in self.arrays))


def input_and_outputs(k: Settings, arrays: Sequence[Pointer]) -> tuple[Pointer, Sequence[Pointer]]:
    """A forward kernel's arrays are the input, the outputs, and then the operands."""
    last = len(arrays) - k.operands
    return Beside(arrays[0], *arrays[last:]) if k.operands else arrays[0], arrays[1:last]


def row_of(x: Pointer, row: Number, length: Number, per_row: Sequence[bool]) -> Pointer:
    """Where that row starts. Some operands may have just one element for each."""
    if not (per_row and isinstance(x, Beside)):
        return x.at(row * length)
    pairs = zip(x.arrays, (False, *per_row), strict=True)
    return Beside(*(Repeated(a.at(row).address, a.dtype) if is_one else a.at(row * length) for a, is_one in pairs))


def weights_of(cells: Value) -> Value:
    assert isinstance(cells, Cells)
    return cells.operands[-1].to("float64")


def is_present(k: Settings, cells: Value, inside: Value | bool) -> Value | bool:
    absent, values = k.absent, cells.to("float32") if k.dtype in FLOATS and ITEMSIZE[k.dtype] == 2 else cells
    assert absent
    masks = [cells.operands[0] != 0] if isinstance(cells, Cells) and absent.where else []
    masks += [~is_nan(values)] if absent.omit_nan else []
    masks += [values != splat(absent.nodata, values.dtype)] if absent.nodata is not None else []
    for mask in masks:
        inside = mask if inside is True else mask & inside
    return inside


def blanked(k: Settings, is_empty: Value | bool, values: Value, *taps: Value) -> tuple[Value, ...]:
    assert k.absent
    if not isinstance(is_empty, Value):
        return values, *taps
    bits = f"uint{8 * ITEMSIZE[k.result_dtype]}"
    results = select(is_empty, splat(k.absent.blank, bits), values.to(k.result_dtype).bits_as(bits))
    return results.bits_as(k.result_dtype), *(select(is_empty, -1, own) for own in taps)
