"""The launches of kernels/pointwise.py."""

from collections.abc import Callable
from functools import lru_cache

from ndpool.model.geometry import UNIT, ceil_div

from ..compiling import Kernel
from ..kernels.pointwise import Flat
from ..settings import RunTime
from ..task import Launch, Task, common, launch_of, step_cost
from ..tuning import Tuning


@lru_cache(maxsize=256)
def flat(write: Callable[..., None], task: Task, dtypes: tuple[str, ...], elements: int, tuning: Tuning) -> Launch:
    piece, view = tuning.unit_bytes // 8, task.problem._replace(outer=1, axes=(UNIT,), inner=1)
    shared, steps = common(task, view, tuning, (ceil_div(elements, piece),)), elements * step_cost(task)
    settings = Flat(**shared, piece=RunTime(piece), lanes=tuning.flat_lanes, elements=RunTime(elements))
    return launch_of(Kernel(write, dtypes, settings), 0, max(steps, 4 * elements), steps)
