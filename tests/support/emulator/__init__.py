"""Runs the unmodified CUDA kernels on the host, to find their bugs without a GPU.

It reports out-of-bounds and misaligned accesses, races, missing and divergent barriers, reads of
unwritten memory, unwritten outputs, signed overflow and mismatched arguments. It does not model
inline PTX (the plain C++ beside it runs instead), flush-to-zero, warps, streams or speed.
"""

from .backend import emulated_cuda
from .kernel import HostKernel, KernelError

__all__ = ["HostKernel", "KernelError", "emulated_cuda"]
