"""Windows and a reduction as the plain lists and numbers that a PyTorch operator can take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ndpool.model.reductions import Extreme, Mean, Norm, Reduction
from ndpool.model.windows import Adaptive, Shape, Sliding, Windows, resized

SCHEMA = "int[] dims, SymInt[] sizes, str form, int[] rules, float norm"


class Request(NamedTuple):
    dims: Sequence[int]
    sizes: Sequence[int]  # the counts; or the kernel, stride, dilation, low pads and high pads, each per axis
    form: str  # "adaptive", "pads", or the name of a padding
    rules: Sequence[int]  # ceil mode, and the fields of a Reduction up to `norm`
    norm: float  # zero for none

    @property
    def windows(self) -> Sliding | Adaptive:
        dims, rank = tuple(self.dims), len(self.dims)
        if self.form == "adaptive":
            return Adaptive(dims, tuple(self.sizes))
        kernel, stride, dilation, low, high = (tuple(self.sizes[i * rank : (i + 1) * rank]) for i in range(5))
        padding = tuple(zip(low, high, strict=True)) if self.form == "pads" else self.form
        return Sliding(dims, kernel, stride, padding, dilation, bool(self.rules[0]))

    @property
    def reduction(self) -> Reduction:
        _, average, count_padding, divisor, *flags = self.rules
        darknet, minimum, omit_nan = map(bool, flags)
        if self.norm:
            return Norm(self.norm)
        return Mean(bool(count_padding), divisor or None, omit_nan) if average else Extreme(minimum, omit_nan, darknet)

    def output_shape(self, shape: Shape) -> Shape:
        """Sizes may be symbolic."""
        windows = self.windows
        counts = windows.counts if isinstance(windows, Adaptive) else [axis.count for axis in windows.axes_on(shape)]
        return resized(shape, windows.dims, counts)


def request_for(windows: Windows, reduction: Reduction) -> Request:
    rules, norm = [0] * 6, reduction.p if isinstance(reduction, Norm) else 0.0
    if isinstance(reduction, Mean):
        rules = [1, int(reduction.count_padding), reduction.divisor or 0, 0, 0, int(reduction.omit_nan)]
    elif isinstance(reduction, Extreme):
        rules = [0, 0, 0, int(reduction.floored), int(reduction.minimum), int(reduction.omit_nan)]
    if isinstance(windows, Adaptive):
        return Request(list(windows.dims), list(windows.counts), "adaptive", [0, *rules], norm)
    assert isinstance(windows, Sliding)
    sizes: list[Any] = [*windows.kernel, *windows.stride, *windows.dilation]
    if not isinstance(windows.padding, str):
        sizes += [low for low, _ in windows.padding] + [high for _, high in windows.padding]
    form = windows.padding if isinstance(windows.padding, str) else "pads"
    return Request(list(windows.dims), sizes, form, [int(windows.ceil_mode), *rules], norm)
