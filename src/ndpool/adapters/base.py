"""What an adapter provides. As they stand, these classes are the ones for NumPy, CuPy and nested lists."""

from collections.abc import Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from ndpool.engine.arrays import Array, as_array, library_of
from ndpool.model.call import Call
from ndpool.model.windows import Shape

NOWHERE_ELSE = nullcontext()


class Home:
    """Where an array lives: how to work beside it, and how to make results of its kind. It does not hold the array."""

    has_own_stream = False  # or else GPU work goes to CuPy's current one

    def view(self, name: str, array: Any) -> Array | None:
        """Of an array that lives here, and so needs no ordering with `working`. None for any other."""
        return None

    def working(self) -> AbstractContextManager[Any]:
        return NOWHERE_ELSE

    def export(self, result: Array) -> Any:
        return result


HERE = Home()


class Function(Protocol):
    """A pooling function, for adapters that call it again on what their arrays hold."""

    rank: int | None

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]: ...

    def plan(self, shape: Shape, arguments: dict[str, Any]) -> Call: ...

    def of_any_rank(self) -> "Function": ...

    def run_call(self, call: Call, input: Any) -> Any: ...

    def run(self, input: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class Adapter:
    is_wrapper = False  # whether a pooling function leaves the call to `unwrap`, before it reads any argument

    def unwrap(self, function: Function, input: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def is_masked(self, input: Any) -> bool:
        return False

    def view(self, name: str, array: Any) -> Array:
        """A NumPy or CuPy array on the same memory. On a GPU, CuPy's current stream may use it at once."""
        return as_array(name, array)

    def with_namespace(self, name: str, array: Any) -> tuple[Any, Any]:
        """A module with NumPy's simplest functions, and the array in a form that those take."""
        view = self.view(name, array)
        return library_of(view), view

    def detached(self, array: Any) -> Any:
        """Without what makes `view` refuse it for the sake of gradients."""
        return array

    def home(self, array: Any) -> Home:
        return HERE

    def takes_over(self, input: Any, operands: Sequence[Any]) -> bool:
        """Whether a pooling function leaves the call to `run`, in place of pooling a view at once."""
        return False

    def is_traced(self, input: Any) -> bool:
        """Whether sizes may be symbolic, or a compiler is reading this code, so that no cache may be used."""
        return False

    def run(self, call: Call, input: Any, operands: Sequence[Any]) -> Any:
        raise NotImplementedError


NATIVE = Adapter()


def refuse_boxes(operands: Container[str], input: Any, advice: str) -> None:
    if "boxes" in operands:
        raise TypeError(
            f"roi_align takes no {type(input).__module__.partition('.')[0]} {type(input).__name__}: {advice}"
        )
