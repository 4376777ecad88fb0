"""A call of a pooling function, as a value: everything about it but the arrays."""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple

from .dtypes import FLOATS, ITEMSIZE
from .messages import brief
from .missing import holds
from .reductions import (
    Extreme,
    Keeps,
    Mean,
    Ranking,
    Reduction,
    for_gradient,
    is_classic,
    is_weighted,
    missing_of,
    operands_of,
)
from .regions import Align
from .windows import LARGEST_PRODUCT, Adaptive, Explicit, Shape, Sliding, Windows, resized

LARGEST_RANKED = LARGEST_EXACT = 2**31 - 1  # cells in a window that is put in order, or whose mean is an integer


@dataclass(frozen=True)
class Move:
    """Takes elements to or from a user's indices, which are the operand "indices". Index -1 is skipped.

    "place" puts each at its index, where the last one stays; "scatter" adds each there; "pick" reads there.
    """

    kind: Literal["place", "scatter", "pick"]

    @property
    def keeps(self) -> Keeps:
        return Keeps.OPERANDS

    @property
    def transposed(self) -> "Move":
        """The move that is its gradient. Each of several elements that were placed at one index gets one."""
        return Move("scatter" if self.kind == "pick" else "pick")

    def result_dtype(self, dtype: str) -> str:
        return dtype


Operation = Reduction | Move | Align


@dataclass(frozen=True)
class Call:
    windows: Windows  # of a Move or an Align, only the sizes that they lead to matter
    operation: Operation
    # Whether the winners' positions are a second result: as int64 within the pooled axes, or int32 within the array.
    indices: Literal["plane", "array"] | None = None
    operands: tuple[str, ...] = ()  # the names of the arrays that follow the input

    def output_shape(self, shape: Shape) -> Shape:
        """Sizes may be symbolic."""
        if isinstance(self.operation, Align):  # boxes take the place of images
            shape = resized(shape, (self.windows.dims[0] - 2,), (self.operation.boxes,))
        return resized(shape, self.windows.dims, self.windows.counts_on(shape))

    def for_gradient(self) -> "Call":
        """What to spread a gradient by, or to locate taps by. It takes floats, and no further arrays."""
        if isinstance(self.operation, (Move, Align)) or is_classic(self.operation):
            return self
        return Call(self.windows, for_gradient(self.operation), self.indices)

    def batched(self, leading: int = 1) -> "Call":
        """The same for arrays with more axes in front."""
        return replace(self, windows=replace(self.windows, dims=tuple([dim + leading for dim in self.windows.dims])))


def pooling(windows: Windows, reduction: Reduction, indices: Literal["plane"] | None = None) -> Call:
    return Call(windows, reduction, indices, operands_of(reduction))


def moving(move: Move, dims: tuple[int, ...], shape: Shape) -> Call:
    """The call whose result has `shape`."""
    return Call(Adaptive(dims, tuple([shape[dim] for dim in dims])), move, None, ("indices",))


class Spec(NamedTuple):
    shape: Shape
    dtype: str


def result_spec(call: Call, shape: Shape, dtype: str) -> tuple[Spec, ...]:
    """The values, and the indices if the call asks for them. Sizes may be symbolic."""
    check_dtype("input", shape, dtype, floats_only=_is_darknets(call) or isinstance(call.operation, Align))
    values = Spec(call.output_shape(shape), call.operation.result_dtype(dtype))
    _check_result(call.operation, shape, dtype, values.dtype)
    return (values, Spec(values.shape, "int64" if call.indices == "plane" else "int32")) if call.indices else (values,)


def _check_result(operation: Operation, shape: Shape, dtype: str, result: str) -> None:
    missing = missing_of(operation)
    if isinstance(operation, Mean) and result not in FLOATS and result != dtype:
        raise TypeError(f"dtype={result} must be a float type or the input's own, {dtype} (input shape {shape})")
    for role, own in ("input", dtype), ("result", result):
        if missing.nodata is not None and not holds(own, missing.nodata):
            raise ValueError(f"nodata={brief(missing.nodata)} does not fit the {role}'s {own} (input shape {shape})")
    if (missing.where and missing.min_count) or is_weighted(operation):
        _check_blank(operation, shape, result, "where" if missing.where else "weights")


def _check_blank(operation: Operation, shape: Shape, result: str, cause: str) -> None:
    if result not in FLOATS and missing_of(operation).blank != missing_of(operation).blank:
        raise ValueError(
            f"{cause} can leave a window empty, and a result of {result} has no NaN to say so: "
            f"pass nodata, the value for such windows (input shape {shape})"
        )


def check_operand(name: str, shape: Shape, dtype: str, input_shape: Shape) -> None:
    """Of `where` or `weights`."""
    check_dtype(name, shape, dtype)
    if name == "where" and dtype in FLOATS:
        raise TypeError(f"where has dtype {dtype}, but needs bool or an integer type (input shape {input_shape})")
    sizes = zip(shape[::-1], input_shape[::-1], strict=False)
    if len(shape) > len(input_shape) or not all(own == 1 or own == size for own, size in sizes):
        raise ValueError(f"{name} has shape {shape}, which does not broadcast to the input (input shape {input_shape})")


def check_dtype(name: str, shape: Shape, dtype: str, floats_only: bool = False) -> None:
    if dtype not in (FLOATS if floats_only else ITEMSIZE):
        accepted = f"one of {', '.join(FLOATS)}{'' if floats_only else ', an integer type or bool'}"
        raise TypeError(f"{name} of shape {shape} has dtype {dtype[:40]}; convert it to {accepted}")


def check_sizes(call: Call, shape: Shape, dtype: str) -> None:
    """What can be known only when the sizes are not symbolic."""
    if isinstance(call.windows, Sliding) and not _is_darknets(call):
        call.windows.check(shape)
    if (
        not isinstance(call.operation, (Move, Align))
        and not isinstance(call.windows, Explicit)
        and 0 not in call.output_shape(shape)
    ):
        _check_windows(call, shape, call.operation.result_dtype(dtype))
    if call.indices == "array" and prod(shape) >= 2**31:
        raise ValueError(f"input of shape {shape} has more elements than int32 indexes can address")
    for sizes in (shape, call.output_shape(shape)):
        if prod(sizes) * ITEMSIZE[dtype] > LARGEST_PRODUCT:
            raise ValueError(f"a result of shape {sizes} is too large for any array (input shape {shape})")


def _check_windows(call: Call, shape: Shape, result: str) -> None:
    operation, axes = call.operation, call.windows.axes_on(shape)
    least, most = missing_of(operation).min_count, prod(min(axis.taps, axis.size) for axis in axes)
    if least > 1 and least > prod(axis.fewest_cells for axis in axes):
        _check_blank(operation, shape, result, f"min_count={least}")
    if isinstance(operation, Ranking) and most > LARGEST_RANKED:
        raise ValueError(f"a window of {most} cells is too large to rank: the most is 2**31 - 1 (input shape {shape})")
    if isinstance(operation, Mean) and result not in FLOATS and prod(axis.taps for axis in axes) > LARGEST_EXACT:
        raise ValueError(f"dtype={result} takes windows of at most 2**31 - 1 positions (input shape {shape})")


def _is_darknets(call: Call) -> bool:
    """Its rule gives even an empty window a value, the lowest finite float."""
    return isinstance(call.operation, Extreme) and call.operation.floored
