"""Keeps messages short, whatever was passed."""

import reprlib
from typing import Any


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxtuple, self.maxlist, self.maxstring, self.maxother = 2, 8, 8, 60, 60

    def repr_int(self, x: int, level: int) -> str:
        """Python refuses to spell out a very long one."""
        return super().repr_int(x, level) if x.bit_length() < 1000 else f"<an integer of {x.bit_length()} bits>"


def brief(value: Any) -> str:
    return _Brief().repr(value)
