"""A call of a pooling function, as a value: everything about it but the arrays."""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple

from .dtypes import FLOATS, ITEMSIZE
from .reductions import Extreme, Keeps, Reduction
from .windows import LARGEST_PRODUCT, Adaptive, Shape, Sliding, Windows, resized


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


@dataclass(frozen=True)
class Call:
    windows: Windows  # of a Move, only the sizes that they lead to matter
    operation: Reduction | Move
    # Whether the winners' positions are a second result: as int64 within the pooled axes, or int32 within the array.
    indices: Literal["plane", "array"] | None = None
    operands: tuple[str, ...] = ()  # the names of the arrays that follow the input

    def output_shape(self, shape: Shape) -> Shape:
        """Sizes may be symbolic."""
        return resized(shape, self.windows.dims, self.windows.counts_on(shape))

    def batched(self, leading: int = 1) -> "Call":
        """The same for arrays with more axes in front."""
        return replace(self, windows=replace(self.windows, dims=tuple([dim + leading for dim in self.windows.dims])))


def moving(move: Move, dims: tuple[int, ...], shape: Shape) -> Call:
    """The call whose result has `shape`."""
    return Call(Adaptive(dims, tuple([shape[dim] for dim in dims])), move, None, ("indices",))


class Spec(NamedTuple):
    shape: Shape
    dtype: str


def result_spec(call: Call, shape: Shape, dtype: str) -> tuple[Spec, ...]:
    """The values, and the indices if the call asks for them. Sizes may be symbolic."""
    check_dtype("input", shape, dtype, floats_only=_is_darknets(call))
    values = Spec(call.output_shape(shape), call.operation.result_dtype(dtype))
    return (values, Spec(values.shape, "int64" if call.indices == "plane" else "int32")) if call.indices else (values,)


def check_dtype(name: str, shape: Shape, dtype: str, floats_only: bool = False) -> None:
    if dtype not in (FLOATS if floats_only else ITEMSIZE):
        accepted = f"one of {', '.join(FLOATS)}{'' if floats_only else ', an integer type or bool'}"
        raise TypeError(f"{name} of shape {shape} has dtype {dtype[:40]}; convert it to {accepted}")


def check_sizes(call: Call, shape: Shape, dtype: str) -> None:
    """What can be known only when the sizes are not symbolic."""
    if isinstance(call.windows, Sliding) and not _is_darknets(call):
        call.windows.check(shape)
    if call.indices == "array" and prod(shape) >= 2**31:
        raise ValueError(f"input of shape {shape} has more elements than int32 indexes can address")
    for sizes in (shape, call.output_shape(shape)):
        if prod(sizes) * ITEMSIZE[dtype] > LARGEST_PRODUCT:
            raise ValueError(f"a result of shape {sizes} is too large for any array (input shape {shape})")


def _is_darknets(call: Call) -> bool:
    """Its rule gives even an empty window a value, the lowest finite float."""
    return isinstance(call.operation, Extreme) and call.operation.floored
