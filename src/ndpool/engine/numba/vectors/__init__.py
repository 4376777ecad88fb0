"""The language that the CPU kernels are written in: Python that writes vector code as it runs.

A `Value` is a number, or several lanes of numbers, that exists only when the kernel runs. Its
operators, `loop` and `when` emit LLVM instructions. Plain Python numbers, `for` and `if` are resolved
at compile time. Vectors are explicit because an auto-vectoriser gives up on the rules for NaN and
ties; LLVM still fits them to the CPU at hand. docs/architecture.md has a worked example.
"""

from .flow import Variable, loop, section, when, while_
from .llvm import MASK, fuses, writing_into
from .memory import Pointer
from .shuffles import folded, interleave, moved, transpose
from .values import (
    Fixed,
    Number,
    Value,
    constant,
    divide_up,
    is_nan,
    joined,
    larger,
    math,
    select,
    smaller,
    splat,
    split,
)

__all__ = [
    "MASK",
    "Fixed",
    "Number",
    "Pointer",
    "Value",
    "Variable",
    "constant",
    "divide_up",
    "folded",
    "fuses",
    "interleave",
    "is_nan",
    "joined",
    "larger",
    "loop",
    "math",
    "moved",
    "section",
    "select",
    "smaller",
    "splat",
    "split",
    "transpose",
    "when",
    "while_",
    "writing_into",
]
