"""A vector of several positions along an axis with a padding mode.

Nearly all such vectors lie within one stretch of the padded axis, whose cells go forwards, backwards or stand still.
"""

from functools import partial

from ndpool.model.dtypes import ITEMSIZE

from ..lines import Line
from ..vectors import Number, Pointer, Value, Variable, constant, loop, section, select, splat, when
from .common import prefetch, with_channels

OTHER_HEADING = {"reflect": -1, "symmetric": -1, "edge": 0, "wrap": 1}  # than that of the cells themselves


def load_unfolded(
    line: Line, array: Pointer, position: Value, spacing: Number, count: int, channels: int, ahead: Number
) -> Value:
    """All channels of each. `ahead` is how many elements further along the padded axis to prefetch."""
    assert line.unpadded and line.unpadded.mode
    if count == 1:
        return array.load(line.cell(position) * channels, channels)
    if ITEMSIZE[array.dtype] == 2 and array.dtype != "uint16":  # LLVM would convert floats in order to move them
        bits = Pointer(array.address, "uint16")
        return load_unfolded(line, bits, position, spacing, count, channels, ahead).bits_as(array.dtype)
    first, reach, lanes_for = line.cell(position), (count - 1) * spacing, partial(with_channels, channels)

    def stretch(heading: int) -> Value:
        if not heading:
            return array.load(first * channels, channels).pick(lanes_for([0] * count))
        prefetch(array, first * channels + heading * ahead, count * channels)
        if isinstance(spacing, Value):
            return array.at(first * channels).gather(lanes_for([n * heading * spacing for n in range(count)]))
        loaded = array.load((first if heading > 0 else first - reach) * channels, count * channels)
        return loaded.pick(lanes_for(range(count)[::heading]))

    rise = line.cell(position + reach) - first
    values = Variable(splat(0, "uint8" if array.dtype == "bool" else array.dtype, count * channels))
    with section() as found:
        for heading in sorted({1, OTHER_HEADING[line.unpadded.mode]}, reverse=True):
            with when(rise == heading * reach, likely=True):
                values.set(stretch(heading))
                found()
        places = constant([lane // channels for lane in range(count * channels)], "int16")
        for n in loop(0, count):
            cell = array.load(line.cell(position + n * spacing) * channels, channels)
            values.set(select(places == n.to("int16"), cell.pick(lanes_for([0] * count)), values.value))
    return values.value
