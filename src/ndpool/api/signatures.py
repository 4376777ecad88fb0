"""Types for editors and type checkers: a result is the same kind of array as the input."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, SupportsFloat, SupportsIndex, TypeVar, overload

from numpy.typing import NDArray

Ints = SupportsIndex | Sequence[SupportsIndex]
Padding = SupportsIndex | str | Sequence[SupportsIndex | Sequence[SupportsIndex]]
OutputSize = SupportsIndex | Sequence[SupportsIndex | None]
Nan = Literal["propagate", "omit"]
Method = Literal["linear", "lower", "higher"]
PaddingMode = str | Sequence[str | None] | None
Nested = Sequence[Any]


class Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


if TYPE_CHECKING:
    import typing_extensions

    A = typing_extensions.TypeVar("A", bound=Shaped, default=NDArray[Any])  # the default is for nested lists
    A_co = typing_extensions.TypeVar("A_co", bound=Shaped, default=NDArray[Any], covariant=True)
else:
    A, A_co = TypeVar("A"), TypeVar("A_co", covariant=True)


P = ParamSpec("P")


class PoolingFunction(Protocol[P]):
    def __call__(self, input: A | Nested, *args: P.args, **kwargs: P.kwargs) -> A: ...


class Pullback(Protocol[A_co]):
    def __call__(
        self, dy: Any, /, *, out: Any = None, accumulate: bool = False, deterministic: bool = False
    ) -> A_co: ...


# fmt: off
class ExtremePool(Protocol):
    """max_pool and min_pool."""

    @overload
    def __call__(
        self, input: A | Nested, kernel_size: Ints, stride: Ints | None = None, padding: Padding = 0,
        dilation: Ints = 1, ceil_mode: bool = False, return_indices: Literal[False] = False,
        *, axes: Ints | None = None, nan: Nan = "propagate", out: Any = None,
        where: Any = None, nodata: SupportsFloat | None = None, min_count: SupportsIndex = 1,
        padding_mode: PaddingMode = None,
    ) -> A: ...

    @overload
    def __call__(
        self, input: A | Nested, kernel_size: Ints, stride: Ints | None = None, padding: Padding = 0,
        dilation: Ints = 1, ceil_mode: bool = False,
        *, return_indices: Literal[True], axes: Ints | None = None, nan: Nan = "propagate", out: Any = None,
        where: Any = None, nodata: SupportsFloat | None = None, min_count: SupportsIndex = 1,
        padding_mode: PaddingMode = None,
    ) -> tuple[A, A]: ...

    @overload
    def __call__(
        self, input: Any, kernel_size: Ints, stride: Ints | None = None, padding: Padding = 0,
        dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False,
        *, axes: Ints | None = None, nan: Nan = "propagate", out: Any = None,
        where: Any = None, nodata: SupportsFloat | None = None, min_count: SupportsIndex = 1,
        padding_mode: PaddingMode = None,
    ) -> Any: ...


class AdaptiveMaxPool(Protocol):
    @overload
    def __call__(
        self, input: A | Nested, output_size: OutputSize, return_indices: Literal[False] = False,
        *, axes: Ints | None = None, nan: Nan = "propagate", out: Any = None,
        where: Any = None, nodata: SupportsFloat | None = None, min_count: SupportsIndex = 1,
    ) -> A: ...

    @overload
    def __call__(
        self, input: A | Nested, output_size: OutputSize, return_indices: Literal[True],
        *, axes: Ints | None = None, nan: Nan = "propagate", out: Any = None,
        where: Any = None, nodata: SupportsFloat | None = None, min_count: SupportsIndex = 1,
    ) -> tuple[A, A]: ...

    @overload
    def __call__(
        self, input: Any, output_size: OutputSize, return_indices: bool = False,
        *, axes: Ints | None = None, nan: Nan = "propagate", out: Any = None,
        where: Any = None, nodata: SupportsFloat | None = None, min_count: SupportsIndex = 1,
    ) -> Any: ...


class DarknetMaxPool(Protocol):
    def __call__(
        self, input: Any, size: SupportsIndex, stride: SupportsIndex, padding: SupportsIndex | None = None,
        *, rule: str = "per_side", output_size: Ints | None = None,
    ) -> tuple[Any, Any]: ...
# fmt: on
