"""Builds kernels and the runtime into shared libraries, cached by everything that goes into them."""

import hashlib
import subprocess
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "emulator"
COMMON = ["g++", "-std=c++17", "-fPIC", "-pipe"]
FAULTS = "alignment,bounds,signed-integer-overflow,integer-divide-by-zero"
INSTRUMENT = [
    "-Og",  # most of a test's time is this compile
    "-fno-exceptions",
    "-fno-asynchronous-unwind-tables",
    f"-fno-sanitize-recover={FAULTS}",
    f"-fsanitize=thread,{FAULTS}",
    "--param=tsan-instrument-func-entry-exit=0",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-fno-gnu-unique",
    # Barriers are told apart by their address, so none may be duplicated.
    "-fno-thread-jumps",
    "-fno-tree-ch",
]


@cache
def _toolchain():
    sources = [path.read_text() for path in sorted(HERE.iterdir()) if path.suffix in (".h", ".cpp")]
    return [subprocess.check_output(["g++", "--version"], text=True), *sources]


def _build(source, flags, libraries=()):
    key = hashlib.sha256(repr((_toolchain(), source, COMMON, flags, libraries)).encode()).hexdigest()[:32]
    library = CACHE / f"{key}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            compile_step = [*COMMON, *flags, f"-I{HERE}", "-c", "-x", "c++", "-", "-o", "code.o"]
            subprocess.run(compile_step, input=source, text=True, cwd=folder, check=True)
            # A separate step, so that the real sanitizer libraries stay out.
            subprocess.run([*COMMON, "-shared", "code.o", *libraries, "-o", "code.so"], cwd=folder, check=True)
            Path(folder, "code.so").replace(library)
    return str(library)


@cache
def runtime_library():
    return _build('#include "runtime.cpp"', ["-O2"])


def kernel_library(source, name):
    libraries = runtime_library(), "-nostdlib", "-lm", "-lgcc"  # C++'s own would make linking several times slower
    return _build(f'#include "cuda_shim.h"\n{source}\nEXPORT_KERNEL({name})\n', INSTRUMENT, libraries)
