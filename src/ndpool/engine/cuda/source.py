"""The source of a kernel: a prelude of named constants, then its file from kernels/."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[2]
# In a wheel the kernels are inside the package; in a checkout they are beside src/.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parents[1] / "kernels"

FILES = {path.stem: f"{path.parent.name}/{path.name}" for path in KERNELS.glob("*/*.cu")}

C_TYPES = {
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "bool": "unsigned char",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
}


class Kernel(NamedTuple):
    """kernels/<family>/<name>.cu, with constants that are numbers, flags or keys of C_TYPES."""

    name: str
    constants: tuple[tuple[str, int | str], ...]

    def source(self) -> str:
        numbers = "".join(_constant(name, value) for name, value in self.constants if not isinstance(value, str))
        types = "".join(
            f"using {name} = {C_TYPES[value]};\n" for name, value in self.constants if isinstance(value, str)
        )
        return _join_includes(f'{numbers}#include "support/scalars.cuh"\n{types}#include "{FILES[self.name]}"\n', set())


def _constant(name: str, value: int) -> str:
    return f"constexpr {'bool' if isinstance(value, bool) else 'int'} {name} = {value:d};\n"


@cache
def read(filename: str) -> str:
    return (KERNELS / filename).read_text(encoding="utf-8")


def _join_includes(text: str, seen: set[str]) -> str:
    """CuPy's disk cache does not notice a changed header, so the headers go into the text that it hashes."""

    def include(match: re.Match[str]) -> str:
        filename = match[1]
        if filename in seen:
            return ""
        seen.add(filename)
        return _join_includes(read(filename).replace("#pragma once\n", ""), seen)

    return re.sub(r'^#include "(.+)"\n', include, text, flags=re.MULTILINE)
