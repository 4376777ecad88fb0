"""Arguments that name dimensions."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ndpool.model.messages import brief
from ndpool.model.windows import Sliding

from ..base import Function

PER_AXIS = "kernel_size", "output_size", "stride", "padding", "dilation", "padding_mode"
# For a pooled dimension that a dict leaves out. A stride is then the kernel's size.
DEFAULTS = {"output_size": None, "padding": 0, "dilation": 1, "padding_mode": None}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or (isinstance(value, np.ndarray) and value.ndim > 0)


class Named:
    """The arguments of a call on something with these sizes. `order` is its dimensions, if they have one."""

    def __init__(
        self, function: Function, arguments: dict[str, Any], sizes: Mapping[Hashable, int], order: Sequence[Hashable]
    ) -> None:
        self.function, self.sizes, self.others = function.of_any_rank(), sizes, dict(arguments)
        self.dims = self._pooled(function, self.others.pop("axes", None), arguments, order)
        self.by_dim = {name: self._spread(name, self.others.pop(name)) for name in PER_AXIS if name in self.others}
        for dim, padding in self.by_dim.get("padding", {}).items():
            if isinstance(padding, str) and isinstance(arguments["padding"], Mapping):
                self.by_dim["padding"][dim] = self._pair(dim, padding)

    def _complaint(self, name: str, value: Any, reason: str) -> ValueError:
        return ValueError(f"{name}={brief(value)} {reason} (the dimensions are {dict(self.sizes)})")

    def _pooled(
        self, function: Function, axes: Any, arguments: dict[str, Any], order: Sequence[Hashable]
    ) -> list[Hashable]:
        leading = "kernel_size" if "kernel_size" in arguments else "output_size"
        name, value = ("axes", axes) if axes is not None else (leading, arguments[leading])
        dims = list(value) if isinstance(value, Mapping) or (axes is not None and _is_sequence(axes)) else [axes]
        if order and not isinstance(value, Mapping) and not any(isinstance(dim, str) for dim in dims):
            plain = {key: own for key, own in arguments.items() if not isinstance(own, Mapping)}
            return [order[dim] for dim in function.plan(tuple(self.sizes[dim] for dim in order), plain).windows.dims]
        if (
            not dims
            or not all(isinstance(dim, Hashable) and dim in self.sizes for dim in dims)
            or len(set(dims)) < len(dims)
        ):
            raise self._complaint(name, value, "must name dimensions, each once")
        if function.rank not in (None, len(dims)):
            raise self._complaint(name, value, f"must name {function.rank} dimensions for this function")
        return dims

    def _spread(self, name: str, value: Any) -> dict[Hashable, Any]:
        """Empty for an argument that is left at None."""
        if isinstance(value, Mapping):
            if not value.keys() <= set(self.dims) or (name == "kernel_size" and len(value) < len(self.dims)):
                raise self._complaint(name, value, f"does not fit the pooled dimensions, {self.dims}")
            return dict(value)
        items = value if _is_sequence(value) else [value]
        if value is None or len(items[:1]) == 0:
            return {}
        if len(items[: len(self.dims) + 1]) not in (1, len(self.dims)):
            raise self._complaint(name, value, f"needs one entry for each of the pooled dimensions, {self.dims}")
        return {dim: items[number % len(items)] for number, dim in enumerate(self.dims)}

    def _pair(self, dim: Hashable, padding: str) -> tuple[int, int]:
        windows = self.along(dim, padding=padding).windows
        assert isinstance(windows, Sliding)
        return windows.pads(0, self.sizes[dim])

    def along(self, dim: Hashable, **changes: Any) -> Any:
        """The call on that dimension alone."""
        return self.function.plan((self.sizes[dim],), self.plain([dim]) | changes)

    def plain(self, order: Sequence[Hashable]) -> dict[str, Any]:
        """For an array with those dimensions."""
        dims, arguments = [dim for dim in order if dim in self.dims], dict(self.others)
        for name, own in self.by_dim.items():
            defaults = self.by_dim.get("kernel_size", {}) if name == "stride" else {}
            items = [own.get(dim, defaults.get(dim, DEFAULTS.get(name))) for dim in dims]
            is_named = name == "padding" and all(isinstance(item, str) and item == items[0] for item in items)
            arguments[name] = items[0] if is_named else tuple(items) if own else None
        return arguments | {"axes": tuple(order.index(dim) for dim in dims)}
