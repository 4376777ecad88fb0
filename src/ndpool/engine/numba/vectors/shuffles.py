"""Operations that move numbers between lanes."""

from collections.abc import Callable, Sequence

from ndpool.model.dtypes import ITEMSIZE

from .llvm import builder
from .values import Value, constant, joined


def interleave(parts: Sequence[Value]) -> Value:
    """Lane 0 of each part, then lane 1 of each, and so on."""
    size, count = parts[0].lanes, len(parts)
    if size == 1 or count == 1:
        return joined(parts)
    # One shuffle of two halves. Of several, LLVM would move each into the loop that made its part.
    half = (count + 1) // 2
    halves = [joined([*parts, parts[0]][at : at + half]).llvm for at in (0, half)]
    lanes = constant([lane % count * size + lane // count for lane in range(size * count)], "int32")
    return Value(builder.shuffle_vector(*halves, lanes.llvm), parts[0].dtype)


def moved(value: Value, places: int, filler: Value) -> Value:
    """Each lane takes the one so many places further on, or if there is none its lane of the filler."""
    size = value.lanes
    lanes = [lane + places if 0 <= lane + places < size else size + lane for lane in range(size)]
    return Value(builder.shuffle_vector(value.llvm, filler.llvm, constant(lanes, "int32").llvm), value.dtype)


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Of eight vectors of eight lanes, or between one vector and its lanes."""
    if len(rows) == 1:
        return [rows[0].pick([lane]) for lane in range(rows[0].lanes)]
    if rows[0].lanes == 1:
        return [interleave(rows)]
    rows = list(rows)
    if ITEMSIZE[rows[0].dtype] <= 2:  # zipping such short vectors takes one instruction
        zips = [constant([half + lane // 2 + lane % 2 * 8 for lane in range(8)], "int32").llvm for half in (0, 4)]
        for _ in range(3):
            pairs = [(rows[row].llvm, rows[row + 4].llvm) for row in range(4)]
            rows = [Value(builder.shuffle_vector(*pair, lanes), rows[0].dtype) for pair in pairs for lanes in zips]
        return rows
    # Each round swaps one bit of the row's number with the same bit of the lane's.
    for bit in (1, 2, 4):
        for low in (row for row in range(8) if not row & bit):
            pair = rows[low].llvm, rows[low + bit].llvm
            for row, half in ((low, 0), (low + bit, bit)):
                lanes = [(lane & ~bit | half) + (8 if lane & bit else 0) for lane in range(8)]
                rows[row] = Value(builder.shuffle_vector(*pair, constant(lanes, "int32").llvm), rows[row].dtype)
    return rows


def folded(merge: Callable[[Value, Value], Value], value: Value, lanes: int = 1) -> Value:
    """Merges one half with the other, until at most `lanes` are left, or an odd number."""
    while value.lanes > lanes and value.lanes % 2 == 0:
        half = value.lanes // 2
        value = merge(value.pick(range(half)), value.pick(range(half, 2 * half)))
    return value
