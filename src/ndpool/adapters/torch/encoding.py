"""A Call as the text and numbers that a PyTorch operator can take. Exported programs store this form.

The text is JSON, by type and field name, so a field that is added later takes its default. Its numbers stand
apart, since they may be symbolic: each 0 is the next of the integers, and each 0.0 the next of the reals.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch

from ndpool.model.call import Call, Move
from ndpool.model.missing import Missing
from ndpool.model.reductions import Extreme, Mean, Mode, Norm, Quantile, Sum, Tally, Variance
from ndpool.model.regions import Align
from ndpool.model.windows import Adaptive, Sliding

SCHEMA = "str call, SymInt[] integers, float[] reals"
TYPES = {
    "Call": Call,
    "Sliding": Sliding,
    "Adaptive": Adaptive,
    "Extreme": Extreme,
    "Mean": Mean,
    "Norm": Norm,
    "Move": Move,
    "Align": Align,
    "Missing": Missing,
    "Sum": Sum,
    "Variance": Variance,
    "Quantile": Quantile,
    "Mode": Mode,
    "Tally": Tally,
}

Encoded = tuple[str, list[int], list[float]]


def encode(call: Call) -> Encoded:
    """torch.compile traces this."""
    integers: list[int] = []
    reals: list[float] = []
    return _text(call, integers, reals), integers, reals


def _text(value: Any, integers: list[int], reals: list[float]) -> str:
    if value is None or isinstance(value, bool):
        return "null" if value is None else "true" if value else "false"
    if isinstance(value, str):
        return '"' + value + '"'
    if type(value) is int and value >= 2**63:  # as the nodata of uint64 can be
        return '{"type":"Unsigned","wrapped":' + _text(value - 2**64, integers, reals) + "}"
    if isinstance(value, (int, torch.SymInt)):
        integers.append(value)
        return "0"
    if isinstance(value, float):
        reals.append(value)
        return "0.0"
    if isinstance(value, tuple):
        return "[" + ",".join([_text(item, integers, reals) for item in value]) + "]"
    for name, kind in TYPES.items():
        if type(value) is kind:
            parts = [
                '"' + field + '":' + _text(getattr(value, field), integers, reals) for field in kind.__match_args__
            ]
            return '{"type":"' + name + '",' + ",".join(parts) + "}"
    raise NotImplementedError(f"{value} cannot be passed to an operator")


def decode(text: str, integers: Sequence[int], reals: Sequence[float]) -> Call:
    is_fixed = all(type(number) is int for number in integers)
    return (_remembered if is_fixed else _decode)(text, tuple(integers), tuple(reals))


def _decode(text: str, integers: tuple[int, ...], reals: tuple[float, ...]) -> Call:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    def record(fields: dict[str, Any]) -> Any:
        if fields["type"] == "Unsigned":
            return fields["wrapped"] + 2**64
        return TYPES[fields.pop("type")](**{name: frozen(value) for name, value in fields.items()})

    whole, real = iter(integers), iter(reals)
    return json.loads(text, object_hook=record, parse_int=lambda _: next(whole), parse_float=lambda _: next(real))


_remembered = lru_cache(maxsize=1024)(_decode)
