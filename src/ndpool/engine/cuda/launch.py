"""The CUDA backend on CuPy, which only this module and sharing.py import."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import cupy

from ndpool.engine.arrays import Array
from ndpool.engine.backend import Shortcut
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, is_classic

from . import plan
from .backend import CudaBackend
from .sharing import external_stream
from .source import Kernel
from .task import VECTOR_BYTES, Device, Launch, Task

ALREADY_CURRENT = nullcontext()


@cache
def raw_kernel(kernel: Kernel) -> Any:
    return cupy.RawKernel(kernel.source(), kernel.name)


def _too_old(device_id: int) -> str | None:
    """Older GPUs have no float16 comparisons or no float64 atomicAdd."""
    capability = cupy.cuda.Device(device_id).compute_capability
    if int(capability) >= 60:
        return None
    return f"GPU {device_id} has compute capability {int(capability) / 10}, and 6.0 or later is needed"


@cache
def properties(device_id: int) -> Device:
    runtime = cupy.cuda.runtime
    if reason := _too_old(device_id):
        raise RuntimeError(reason)
    attributes = (
        runtime.cudaDevAttrMultiProcessorCount,
        runtime.cudaDevAttrMaxThreadsPerMultiProcessor,
        runtime.cudaDevAttrMaxSharedMemoryPerBlock,
    )
    return Device(*(runtime.deviceGetAttribute(attribute, device_id) for attribute in attributes))


class CupyBackend(CudaBackend):
    def check_usable(self) -> None:
        if int(cupy.__version__.split(".")[0]) < 14:
            raise RuntimeError(f"CuPy {cupy.__version__} packs kernel arguments differently; 14 or later is needed")
        try:
            reasons = [_too_old(device_id) for device_id in range(cupy.cuda.runtime.getDeviceCount())]
        except RuntimeError as error:
            raise RuntimeError(f"CuPy is installed but finds no GPU: {error}") from error
        if all(reasons):
            raise RuntimeError(reasons[0] if reasons else "CuPy is installed but finds no GPU")

    def devices(self) -> str:
        gpus = map(cupy.cuda.runtime.getDeviceProperties, range(cupy.cuda.runtime.getDeviceCount()))
        return ", ".join(f"{gpu['name'].decode()} ({gpu['totalGlobalMem'] / 2**30:.0f} GiB)" for gpu in gpus)

    def device_of(self, array: Array) -> AbstractContextManager[Any]:
        if array.data.device_id == cupy.cuda.runtime.getDevice():
            return ALREADY_CURRENT
        # A Device remembers what to restore, so threads must not share one.
        return cupy.cuda.Device(array.data.device_id)  # type: ignore[no-any-return]

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return cupy.ndarray(shape, dtype)

    def clear(self, array: Array) -> None:
        array.data.memset_async(0, array.nbytes)

    def dense(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else array.copy()

    def address(self, array: Array) -> int:
        return array.data.ptr  # type: ignore[no-any-return]

    def device(self) -> Device:
        return properties(cupy.cuda.runtime.getDevice())

    def shortcut(self, problem: Problem, backward: bool, with_taps: bool, deterministic: bool) -> Shortcut | None:
        if not is_classic(problem.reduction) or (backward and problem.reduction.keeps is Keeps.INPUT):
            return None
        task = Task(problem, backward, with_taps and not backward, False, deterministic)

        @cache
        def launch_on(device: int) -> Launch | None:
            launch = self.planner.plan(task, properties(device)).launch
            return None if launch.adds_to_sums or launch.steps else launch

        def run(device: int, stream: int, source: int, target: int, taps: int) -> bool:
            launch = launch_on(device)
            if launch is None or (source | target | taps) % VECTOR_BYTES or device != cupy.cuda.runtime.getDevice():
                return False
            addresses: tuple[int, ...] = (source, taps, target) if backward else (source, target, taps)
            addresses += (0, 0) * launch.takes_operands
            options = {"shared_mem": launch.shared_bytes, "stream": external_stream(device, stream)}
            raw_kernel(launch.kernel)((launch.blocks,), (launch.threads,), addresses + launch.arguments, **options)
            return True

        return run

    def run(self, launch: Launch, *arrays: Array | None) -> None:
        kernel = raw_kernel(launch.kernel)
        kernel((launch.blocks,), (launch.threads,), arrays + launch.arguments, shared_mem=launch.shared_bytes)


TUNED = CupyBackend("cuda", plan.Planner())
DIRECT = CupyBackend("cuda-direct", plan.Planner(plan.DIRECT))
