"""What the tuned strategies share."""

from math import prod
from typing import Any

from ndpool.model.dtypes import FLOATS
from ndpool.model.geometry import UNIT, Axis, ceil_div, round_up
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean, Norm, Quantile, Sum, Tally, Variance, looks_for_missing

from ..structs import struct
from ..task import INT32_LIMIT, VECTOR_BYTES, Device, Launch, Task, fits_int32, make_launch
from ..tuning import Tuning

WARP, SECTOR_BYTES = 32, 32


def tuned_view(task: Task) -> Problem | None:
    """The problem as depth, height and width, if tuned kernels can take it at all."""
    problem = task.problem.flattened()
    plain = all(axis.dilation == 1 and not axis.has_empty_window() for axis in problem.axes)
    plain &= problem.dtype in FLOATS
    return problem.in_3d() if task.aligned and plain and len(problem.axes) <= 3 and fits_int32(problem) else None


def first_axis(view: Problem) -> int:
    """The axes before this one have a single cell."""
    return next((a for a, axis in enumerate(view.axes) if axis != UNIT), 2)


def with_height(view: Problem) -> Problem:
    """Gives a 1-D problem rows for strips to run down: its lines, or its own axis when channels come last."""
    if first_axis(view) < 2:
        return view
    if view.inner > 1:
        return view._replace(axes=(UNIT, view.axes[2], UNIT))
    return view._replace(outer=1, axes=(UNIT, Axis(view.outer, view.outer), view.axes[2]))


def window_constants(view: Problem) -> dict[str, Any]:
    constants: dict[str, int] = {
        "CLIPPED": any(axis.pad_lo or axis.window(axis.count - 1).stop > axis.size for axis in view.axes)
    }
    for name, axis in zip("DHW", view.axes, strict=True):
        constants |= {f"WINDOW_{name}": axis.taps, f"STRIDE_{name}": axis.step}
    return constants


def state_constants(task: Task) -> dict[str, bool]:
    """Those that choose a State in states.cuh."""
    reduction, looks = task.problem.reduction, looks_for_missing(task.problem.reduction)
    return {
        "BACKWARD": task.backward,
        "NORM": isinstance(reduction, Norm),
        "SUM": isinstance(reduction, Sum),
        "VARIANCE": isinstance(reduction, Variance),
        "ROOT": isinstance(reduction, Variance) and reduction.root,
        "TALLY": isinstance(reduction, Tally),
        "FRACTION": isinstance(reduction, Tally) and reduction.q is not None,
        "AMONG_PRESENT": looks,
        "OMIT_NAN": not isinstance(reduction, Norm) and reduction.omit_nan and not looks,
        "OWN_DIVISOR": isinstance(reduction, Tally) or (isinstance(reduction, Mean) and reduction.divisor is None),
        "SUMMARISE": task.summarise,
    }


def rank_constants(task: Task) -> dict[str, bool]:
    method = task.problem.reduction.method if isinstance(task.problem.reduction, Quantile) else None
    return {"MODE": method is None, "LINEAR": method == "linear", "HIGHER": method == "higher"}


def slab_packs(view: Problem, lanes: int, slab_bytes: int) -> int:
    """How many packs of channels make a slab: a divisor of their number, and not a uselessly small one."""
    packs, wanted = view.inner // lanes, max(1, slab_bytes // (lanes * view.itemsize))
    return next((n for n in range(wanted, min(packs, 2 * wanted)) if packs % n == 0), packs)


def strip_launch(
    name: str,
    task: Task,
    view: Problem,
    tuning: Tuning,
    lanes: int,
    columns: int,
    strips: int,
    *more: Any,
    **constants: Any,
) -> Launch | None:
    """One thread per strip, numbered as in kernels/strip_grid.cuh; `lanes` is the channels per thread."""
    packs = slab_packs(view, lanes, tuning.slab_bytes)
    slabs = view.inner // (lanes * packs)
    slices = view.axes[0].size if task.backward else view.axes[0].count
    threads = view.outer * slices * slabs * strips * columns * packs
    if threads >= INT32_LIMIT:
        return None
    grid = struct("StripGrid", packs=packs, columns=columns, strips=strips, slabs=slabs, slices=slices)
    return make_launch(name, task, view, ceil_div(threads, tuning.threads), tuning.threads, grid, *more, **constants)


def even_threads(items: int, most: int) -> int:
    """A block size that leaves few threads idle in the last round over `items`."""
    return max(2 * WARP, round_up(ceil_div(items, ceil_div(items, most)), WARP))


def planes_per_block(view: Problem, device: Device, tuning: Tuning, fitting: int, lanes: int) -> int:
    """As many as fit, in whole sets of lanes, but not so many that multiprocessors go without work."""
    spread = ceil_div(view.outer, tuning.blocks_per_multiprocessor * device.multiprocessors)
    return min(fitting // lanes * lanes, round_up(spread, lanes))


def plane_lanes(fitting: int, tuning: Tuning) -> int:
    """The planes that share a thread: all that the table wants, two, or one."""
    return next(lanes for lanes in (tuning.plane_lanes, 2, 1) if lanes <= max(fitting, 1))


def staged_bytes(size: int) -> int:
    """Room for a run that keeps the alignment it has in global memory."""
    return round_up(size, VECTOR_BYTES) + VECTOR_BYTES if size else 0


def leaves_idle(task: Task, launch: Launch, device: Device, tuning: Tuning) -> bool:
    """Whether some multiprocessors get no block, although the input is large."""
    is_large = prod(task.problem.input_shape) >= tuning.idle_elements * device.resident_threads
    return is_large and max(own.blocks for own in launch.launches) < device.multiprocessors
