"""Fills the structs that kernels take by value. Their fields, and the order of those, are read from kernels/."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ndpool.model.borders import Border
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import counted_cells
from ndpool.model.repeats import Repeat

from .source import KERNELS


@cache
def _declarations() -> dict[str, list[tuple[str, str, bool]]]:
    """Of each struct, the type and name of every field before its first method, and whether it has one per axis."""
    text = re.sub("//.*", "", "".join(path.read_text(encoding="utf-8") for path in KERNELS.glob("*/*.cu*")))
    return {
        struct: [
            (kind, name, bool(per_axis))
            for kind, names in re.findall(r"(\w+) ([^;]+);", body)
            for name, per_axis in re.findall(r"(\w+)(\[\w+\])?", names)
        ]
        for struct, body in re.findall(r"^struct (\w+) \{((?:\s*\w+ [\w, \[\]]+;)+)", text, re.MULTILINE)
    }


@cache
def _dtype(kind: str, index: str, accumulator: str, rank: int) -> np.dtype[Any]:
    if scalar := {
        "int": "int32",
        "Index": index,
        "Accumulator": accumulator,
        "Word64": "uint64",
        "double": "float64",
    }.get(kind):
        return np.dtype(scalar)
    members = [
        (name, _dtype(part, index, accumulator, rank), (rank,) * many) for part, name, many in _declarations()[kind]
    ]
    return np.dtype(members, align=True)


def _divisor(value: int) -> tuple[int, int, int]:
    """Granlund and Montgomery: n // d == (n + (n * multiplier >> 32)) >> shift for n < 2**31."""
    shift = (value - 1).bit_length()
    multiplier = 2**32 * (2**shift - value) // value + 1
    return value, multiplier - (multiplier >> 31 << 32), shift  # it is unsigned, in a signed field


def _ordered(kind: str, value: Any) -> Any:
    if kind == "Divisor":
        return _divisor(value)
    if not isinstance(value, dict):
        return value
    members = _declarations()[kind]
    if len(value) != len(members):
        raise KeyError(f"{kind} has the fields {[name for _, name, _ in members]}, not {list(value)}")
    return tuple(
        [_ordered(part, item) for item in value[name]] if many else _ordered(part, value[name])
        for part, name, many in members
    )


def _packed(kind: str, value: Any, index: str = "int32", accumulator: str = "float32", rank: int = 3) -> Any:
    packed = np.zeros(1, _dtype(kind, index, accumulator, rank))  # so that equal values have equal padding too
    packed[0] = _ordered(kind, value)
    return packed


def struct(kind: str, index: str = "int32", /, **fields: Any) -> Any:
    """Most tuned kernels have three axes and 32-bit indices. A Divisor is given as its value."""
    return _packed(kind, fields, index)


def with_arrays(kind: str, index: str, length: int, /, **fields: Any) -> Any:
    return _packed(kind, fields, index, rank=length)


def divisor(value: int) -> Any:
    return _packed("Divisor", value)


def axis_fields(problem: Problem, axis: Axis) -> dict[str, Any]:
    counted = counted_cells(problem.reduction, axis)
    same = {name: getattr(axis, name) for name in ("size", "count", "taps", "step", "den", "dilation", "span", "phase")}
    return same | {"pad": axis.pad_lo, "counted": {"begin": counted.start, "end": counted.stop}}


def border_fields(border: Border) -> dict[str, int]:
    cycles, mirror = border.mode != "edge", border.period - (border.mode == "symmetric")
    lead = -border.low % border.period if cycles else -border.low
    return {"period": border.period, "size": border.size, "lead": lead, "mirror": mirror, "cycles": cycles}


def repeats_fields(repeats: Sequence[Repeat], dilation: int) -> dict[str, Any]:
    def fields(own: Repeat) -> dict[str, Any]:
        positions = {"begin": own.positions.start, "end": own.positions.stop}
        return {"positions": positions, "times": own.times, "spared_taps": own.spared // dilation}

    return dict(zip(("first", "second"), map(fields, [*repeats, *[Repeat(range(0), 1)] * 2]), strict=False))


def geometry(problem: Problem, index: str, accumulator: str) -> Any:
    axes = [axis_fields(problem, axis) for axis in problem.axes]
    fixed = np.array(problem.fixed_divisor or 1, accumulator)
    scale = {"divisor": fixed, "inverse": 1 / fixed}
    fields = {"fixed_scale": scale, "outer": problem.outer, "inner": problem.inner, "axis": axes}
    return _packed("Geometry", fields, index, accumulator, len(axes))
