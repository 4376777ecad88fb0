"""Compiles a kernel the way CuPy would on a given GPU, with none present, and reads the machine code."""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from ndpool.engine.cuda.task import Device

H100 = Device(multiprocessors=132, threads_per_multiprocessor=2048, shared_bytes_per_block=48 * 1024)


class Compiled(NamedTuple):
    code: bytes
    log: str

    @property
    def registers(self):
        return int(re.search(r"Used (\d+) registers", self.log)[1])

    @property
    def local_bytes(self):
        """Stack frame and spills, both of which live in slow local memory."""
        return sum(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill)", self.log)))

    def instructions(self):
        """The disassembly, one string each, without the padding at the end."""
        return [line for line in re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?) *;", _disassemble(self.code)) if line != "NOP"]

    def has_loop(self):
        """Whether any conditional branch goes to a label above it."""
        return bool(re.search(r"(\.L_x_\d+):.*@!?U?P\d +BRA[^;]*\(\1\)", _disassemble(self.code), re.DOTALL))


@cache
def _disassemble(code):
    wheels = (tool for folder in sys.path for tool in Path(folder).glob("nvidia/*/bin/nvdisasm"))
    tool = shutil.which("nvdisasm") or next(wheels, "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        file.write(code + b"\0")  # CuPy drops a cubin's last byte
        file.flush()
        return subprocess.check_output([tool, "--print-code", file.name], text=True, stderr=subprocess.PIPE)


def widest(instructions, pattern):
    """The bytes in the widest access among the opcodes that match, or 0."""
    widths = [
        re.search(r"\.[US]?(8|16|64|128)\b", opcode)
        for opcode in re.findall(rf"\b(?:{pattern})\.\S*", " ".join(instructions))
    ]
    return max((int(width[1]) // 8 if width else 4 for width in widths), default=0)


def compile_kernel(kernel, arch, output="cubin"):
    """`output` is "cubin" or "ptx". Only the two steps that ask the driver are replaced."""
    import cupy
    from cupy.cuda import compiler, function

    loaded = []

    class Module(function.Module):
        def load(self, code):
            loaded.append(code)

    target = f"-arch={'sm' if output == 'cubin' else 'compute'}_{arch}"
    log = io.StringIO()
    with (
        mock.patch.object(compiler, "_get_arch_for_options_for_nvrtc", lambda arch=None: (target, output)),
        mock.patch.object(function, "Module", Module),
        # A cached kernel comes without its log, and NVRTC has a cache of its own.
        mock.patch.dict(os.environ, CUPY_CACHE_IN_MEMORY="1", CUDA_CACHE_DISABLE="1"),
    ):
        cupy._core.core.compile_with_cache(
            kernel.source(), ("--ptxas-options=-v",), arch=str(arch), prepend_cupy_headers=False, log_stream=log
        )
    return Compiled(loaded[0], log.getvalue())
