"""Builds and loads gate.cpp, which hands calls back to PyTorch without entering Python."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import torch
from torch._appdirs import user_cache_dir

from ndpool.engine import dispatch

SOURCE = Path(__file__).with_suffix(".cpp")


class Counts(ctypes.Structure):
    _fields_ = (("served", ctypes.c_uint64), ("handed_back", ctypes.c_uint64))


COUNTS = Counts()


def _built(compiler: str) -> Path:
    """Not by torch.utils.cpp_extension, which needs ninja and waits for ever on the lock of a build that was killed."""
    root, abi = Path(torch.__file__).parent, int(torch.compiled_with_cxx11_abi())
    command = [compiler, str(SOURCE), "-std=c++20", "-O1", "-shared", "-fPIC", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]
    command += [f"-I{root / 'include'}", f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10"]
    made_of = SOURCE.read_bytes(), command, torch.__version__, torch.version.git_version, os.uname().machine
    path = Path(user_cache_dir("ndpool"), f"gate-{hashlib.sha256(repr(made_of).encode()).hexdigest()[:16]}.so")
    failure = path.with_suffix(".log")
    if not (path.exists() or failure.exists()):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            result = subprocess.run([*command, "-o", draft], capture_output=True)
            if result.returncode == 0:
                draft.replace(path)
            else:
                failure.write_bytes(result.stderr)
    return path


@cache
def library() -> ctypes.PyDLL | None:
    """None where it cannot be built, which costs time and nothing else."""
    compiler = sys.platform == "linux" and shutil.which(os.environ.get("CXX", "c++"))
    if not compiler:
        return None
    try:
        loaded = ctypes.PyDLL(str(_built(compiler)))
    except OSError:
        return None
    loaded.prepare.restype = ctypes.c_void_p
    return loaded


@contextmanager
def in_front_of(operators: Iterable[tuple[str, str]], ending: ExitStack) -> Iterator[None]:
    """Of the kernels that the block registers, until `ending` closes."""
    if not (loaded := library()):
        yield
        return
    shared = ctypes.byref(COUNTS), ctypes.byref(dispatch.FORCING_BLOCKS)
    gates = [loaded.prepare(f"aten::{name}".encode(), key.encode(), *shared) for name, key in operators]
    yield
    for gate in map(ctypes.c_void_p, gates):
        loaded.install(gate)
        ending.callback(loaded.uninstall, gate)


def remember() -> None:
    """Calls like the one that this thread's kernel was given are handed back from now on."""
    if loaded := library():
        loaded.remember()
